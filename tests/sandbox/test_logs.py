import json

import pytest


@pytest.mark.parametrize("component", ["operator", "webhook"])
def test_all_that_it_has_written_is_json_with_a_severity(cluster, component):
    """The file holds standard error too, and whatever the libraries and kopf's thread have said."""
    *lines, _unfinished = (cluster.directory / "logs" / f"{component}.log").read_text().split("\n")
    assert [line for line in lines if not line.startswith('{"severity": ')] == []
    assert "INFO" in {json.loads(line)["severity"] for line in lines}
