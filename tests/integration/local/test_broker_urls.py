"""Brokers given as test containers give them."""

from pathlib import Path

from tests.support.blueprints import BLUEPRINT, Project
from tests.support.kafka import unique


def test_the_daemon_and_the_kafka_flags_take_a_url(flow, kafka, new_stage, scripted, tmp_path):
    url, stage = f"plaintext://{kafka.bootstrap_servers}/", new_stage()
    source, target = stage.topics["in"], stage.topics["out"]

    def run(*arguments):
        result = flow(*arguments, "--kafka", f"{url},{url.upper()}")
        assert result.exit_code == 0, result.output
        return result.stdout

    Path("in.jsonl").write_text('"hello"\n')
    run("send", source, "in.jsonl")
    scripted(stage.port)
    sidecar = stage.start_sidecar(FLOW_BOOTSTRAP_SERVERS=url)
    stage.wait_until_committed({0: 1})
    assert sidecar.child.stop() == 0
    assert "hello" in run("tail", target, "--count", 1)
    assert "hello" in run("inspect", "--topic", source, "--partition", 0, "--offsets", 0)
    run("reset", stage.group(), "--to-start", "--execute")
    assert stage.committed() == {0: 0}
    name = unique()
    run("topics", "apply", Project(tmp_path, text=BLUEPRINT.replace("shop", name)).blueprint)
    kafka.wait_until_served(f"{name}.valid", 6)
