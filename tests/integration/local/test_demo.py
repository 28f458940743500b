import shutil

import pytest

from sidecar.local import project
from tests.support.kafka import require_real_kafka
from tests.support.processes import FLOW


@pytest.mark.long
def test_the_demo_runs_to_its_end(processes, tmp_path):
    require_real_kafka()
    demo = processes.run([*FLOW, "demo"], cwd=tmp_path, timeout=170)

    assert demo.returncode == 0
    told = [
        "'router.valid' (json cart-events.v1) is not compatible with 'invoicer.in' (json cart-ev",
        "Starting Apache Kafka",
        "is stalled at offset",
        "The stall has cleared",
        "None lost, none repeated",
    ]
    places = [demo.output.index(text) for text in told]
    assert places == sorted(places)
    assert "\x1b" not in demo.output


def test_the_demo_fails_when_a_record_is_lost_on_the_in_memory_broker(flow, tmp_path, monkeypatch):
    templates = shutil.copytree(project.TEMPLATES, tmp_path / "templates")
    invoicer = templates / "demo/invoicer/invoicer.py"
    invoicer.write_text(invoicer.read_text().replace("yield ", "if record.offset: yield "))
    monkeypatch.setattr(project, "TEMPLATES", templates)

    result = flow("demo", "--in-memory")

    assert result.exit_code == 1
    assert "in-memory broker" in result.stdout
    assert "The stall has cleared" in result.stdout
    assert result.stderr.splitlines()[-1] == "invoices lacks 4 records"
    assert "None lost" not in result.stdout
