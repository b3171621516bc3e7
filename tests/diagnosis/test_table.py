"""A new detector needs nothing but its row."""

from mldiag_server.diagnosis.detectors.base import Detector
from mldiag_server.diagnosis.findings import Finding, Text
from mldiag_server.diagnosis.table import Row
from mldiag_server.diagnosis.tracker import IncidentTracker
from tests.support.simulation import STUCK, blamed, training


class NapDetector(Detector):
    def find(self, context):
        culprits = [rank.culprit_at(None) for rank in context.snapshot.ranks if rank.location == STUCK]
        return [Finding(kind="Slowdown", started=context.snapshot.now, culprits=culprits)] if culprits else []

    def ended(self, context, incident, findings):
        return None if findings else context.snapshot.now


def wording(finding, run):
    return Text(f"Rank {finding.culprits[0].rank} of {run.name} naps.", "Wake it.")


async def test_a_detector_with_a_row_gets_the_whole_life_cycle_of_an_incident():
    job = await training()
    job.run.tracker = IncidentTracker([Row(["Slowdown"], NapDetector, wording)])
    job.stop({2: (STUCK, "work")})
    incident, _ = await job.until_incident()
    assert (incident.summary, blamed(incident), job.run.record.health) == (
        "Rank 2 of job-1 naps.",
        [(2, STUCK)],
        "Slowdown",
    )
    job.resume()
    await job.pass_time(10)
    assert (len(job.incidents), job.events) == (1, ["Slowdown", "SlowdownResolved"])
