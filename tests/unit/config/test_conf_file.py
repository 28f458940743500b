from pathlib import Path

import pytest

from sidecar.descriptor import to_json
from tests.unit.config.helpers import DESCRIPTOR, problem, problems, settings, warning

SAMPLE = Path(__file__).parents[4] / "shared/samples/ankka-flow/cart-router/flow"

CONF = """
flow.pipeline = shop
flow.streamlet = router
flow.config.max-total = 7
flow.inlets.in {
  topic = carts
  group = readers
  "bootstrap.servers" = ["a:1", "b:2"]
  connection-config { request.timeout.ms = 9000 }
  consumer-config { "auto.offset.reset" = latest, flow.batch.max-bytes = 2 KiB }
}
flow.outlets.out { topic = valid, bootstrap.servers = "c:3", producer-config.compression.type=lz4 }
"""


@pytest.fixture
def folder(tmp_path):
    def write(more=""):
        (tmp_path / "streamlet.conf").write_text(CONF + more)
        (tmp_path / "descriptor.json").write_text(to_json(DESCRIPTOR))
        return {"CONFIG_DIR": tmp_path}

    return write


def test_the_folder_alone_is_enough(folder):
    loaded = settings(base=folder())
    (inlet,), (outlet,) = loaded.inlets, loaded.outlets
    assert (loaded.pipeline, loaded.parameters) == ("shop", {"max-total": 7})
    assert loaded.descriptor == DESCRIPTOR and loaded.jvm_metrics
    assert (inlet.group, inlet.auto_offset_reset) == ("readers", "latest")
    assert (inlet.batch_max_records, inlet.batch_max_bytes) == (100, 2048)
    assert inlet.connection.bootstrap_servers == (("a", 1), ("b", 2))
    assert inlet.connection.request_timeout == 9
    assert (outlet.compression, outlet.connection.client_id) == ("lz4", "shop.router.out")


def test_variables_win_even_over_a_bad_value(folder):
    base = folder("flow.outlets.out.producer-config.acks = 1")
    assert "streamlet.conf: flow.outlets.out.producer-config.acks: must be all" in problem(
        base=base
    )
    loaded = settings(
        base=base,
        KAFKA_ACKS="all",
        PIPELINE="other",
        BOOTSTRAP_SERVERS="z:9",
        BATCH_MAX_RECORDS=9,
        PARAM_MAX_TOTAL=8,
    )
    assert (loaded.pipeline, loaded.parameters) == ("other", {"max-total": "8"})
    assert loaded.inlets[0].connection.bootstrap_servers == (("z", 9),)
    assert loaded.inlets[0].batch_max_records == 9


def test_problems_and_warnings_name_the_file_and_key(folder):
    found = problems(base=folder("flow.config.max-total = x, flow.inlets.in.batch.max-records = 0"))
    assert sorted(message.split(": ")[1] for message in found) == [
        "flow.config.max-total",
        "flow.inlets.in.batch.max-records",
    ]
    assert warning(base=folder("flow.inlets.in.grup = g")).endswith("did you mean group?")
    assert warning(base=folder("flow.inlet.b.topic = t")).endswith("did you mean flow.inlets?")


def test_a_file_that_does_not_parse_is_one_problem_and_is_not_quoted(folder):
    message = problem(base=folder("password = hunter2@{"))
    assert "streamlet.conf:13" in message and "hunter2" not in message


def test_built_in_stages_are_refused_by_name(folder):
    assert "flow.stage: built-in" in problem(base=folder("flow.stage { name = graph-sink }"))
    assert "builtin/graph-sink: built-in" in problem(DESCRIPTOR="builtin/graph-sink")


def test_files_that_are_not_there(tmp_path):
    assert "found no streamlet.conf" in warning(CONFIG_DIR=tmp_path)
    assert problem(DESCRIPTOR=tmp_path / "d") == f"FLOW_DESCRIPTOR: {tmp_path}/d: no such file"
    (tmp_path / "streamlet.conf").touch()
    assert warning(CONFIG_DIR=tmp_path).endswith("streamlet.conf: is empty")


@pytest.mark.skipif(not SAMPLE.is_dir(), reason="ankka-flow's samples are not beside the checkout")
def test_a_folder_rendered_for_the_jvm_sidecar():
    loaded = settings(base={"CONFIG_DIR": SAMPLE})
    assert [(i.name, i.group, i.batch_max_records) for i in loaded.inlets] == [
        ("in", "cart.router.in", 100)
    ]
    assert [outlet.topic for outlet in loaded.outlets] == ["cart.review-carts", "cart.valid-carts"]
