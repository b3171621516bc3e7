"""Cloud Logging takes standard error for errors, so our processes write JSON to standard output."""

import json
import os
import subprocess
import sys

PROGRAM = """
import logging, threading, warnings
from mldiag_schema.logs import log_as_json

class Careless:
    def __del__(self):
        raise OSError("in a finalizer")

log_as_json()
logging.getLogger("ours").info("two\\nlines and %s", "\\udcff")
warnings.warn("a library's warning")
(thread := threading.Thread(target=lambda: {}["in a thread"], name="kopf")).start()
thread.join()
Careless()
raise ValueError("the end")
"""


def test_logs_warnings_and_tracebacks_are_one_entry_each_with_their_own_severity():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    entries = map(json.loads, done.stdout.splitlines())
    assert [(entry["severity"], entry["message"].splitlines()[-1].split(": ")[-1]) for entry in entries] == [
        ("INFO", "lines and \udcff"),
        ("WARNING", "a library's warning"),
        ("ERROR", "'in a thread'"),
        ("WARNING", "in a finalizer"),
        ("CRITICAL", "the end"),
    ]


def test_the_operator_says_that_it_cannot_read_the_databases_url_without_quoting_it(tmp_path):
    settings = {"NAMESPACE": "ours", "DATA": str(tmp_path), "DATABASE_URL": "mysql://me:hunter2@127.0.0.1/db"}
    environment = os.environ | {f"MLDIAG_{name}": value for name, value in settings.items()}
    done = subprocess.run(
        [sys.executable, "-m", "mldiag_operator"], env=environment, capture_output=True, text=True
    )
    entry = json.loads(done.stdout)
    assert (done.returncode, done.stderr, entry["severity"]) == (1, "", "CRITICAL")
    assert entry["message"] == "cannot read the database's URL: it must start with postgresql:// or sqlite://"


def test_the_supervisor_reports_a_restart_as_a_warning():
    pipe = subprocess.PIPE
    # Without its settings, the agent ends at once.
    with subprocess.Popen(
        [sys.executable, "-m", "mldiag_sidecar"], stdout=pipe, stderr=subprocess.DEVNULL
    ) as supervisor:
        entry = json.loads(supervisor.stdout.readline())
        supervisor.kill()
    assert (entry["severity"], entry["message"]) == ("WARNING", "the agent ended with 1; starting another")
