"""A crash on the history page."""

from playwright.sync_api import expect

from mldiag_schema import records
from tests.support.seeded import Seeded

MESSAGE = "no fit:\n  saved: <b>8</b>"


def test_a_crash_shows_its_whole_exception_and_how_often_it_happened(tmp_path, page):
    with Seeded(tmp_path) as server:
        run = server.add_run("job")
        start = run.record.created
        server.add_attempt(run, 1, start + 100)
        run.put_attempt(run.record.attempts[0].replace(unseen=True))
        raised = records.Raised(type="ValueError", message=MESSAGE, traceback="Traceback:\n  File <a>")
        twice = [records.Occurrence(attempt=number, started=start + 50 + 100 * number) for number in (0, 1)]
        facts = {"summary": "It failed.", "advice": "", "exception": raised, "count": 2, "occurrences": twice}
        stack = ["jax.py:1 in call", "a.py:2 in step", "a.py:3 in main"]
        facts["culprits"] = [
            records.Culprit(pod="a", node=None, rank=0, location=stack[1], stack=stack, owners="fuu")
        ]
        run.hold(
            records.Incident(
                number=0, attempt=0, kind="Crash", started=start + 50, detected=start + 52, **facts
            )
        )

        page.goto(f"{server.url}#/team/runs/job/history")
        card = page.locator("h2 ~ .incident")
        expect(card).to_contain_text("2 times")
        expect(card.locator(".stack .here, .stack .own")).to_have_text(stack[1:])
        card.get_by_text("Traceback", exact=True).click()
        assert card.locator("pre").all_inner_texts() == [f"ValueError: {MESSAGE}", raised.traceback]
        rows = page.locator("tbody tr")
        expect(rows.filter(has_text="Crash")).to_have_count(2)
        expect(rows.last).to_contain_text("Not seen")
