"""What `flow verify` accepts and prints, and the pipeline that it resolves."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from sidecar.blueprint import (
    BlueprintError,
    PortPath,
    SecretKey,
    cluster_variables,
    load_pipeline,
    load_topics,
    sidecar_environment,
)
from sidecar.blueprint.spelling import Names
from sidecar.cli.main import app
from sidecar.config import load_settings
from sidecar.manifests import checks, render
from sidecar.manifests.parts import Options
from tests.support.blueprints import BLUEPRINT, ROUTER, SINK, Project, port

SAMPLES = Path(__file__).parents[4] / "shared/samples/ankka-flow"


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="ankka-flow's samples are not beside the checkout")
@pytest.mark.parametrize(
    ("folder", "descriptors", "conf", "streamlets"),
    [
        ("cart", "descriptors", "overrides.conf", 2),
        ("cart-router", "flow", "k8s/in-cluster.conf", 1),
    ],
)
def test_the_public_samples_verify_unchanged(monkeypatch, folder, descriptors, conf, streamlets):
    monkeypatch.chdir(SAMPLES / folder)
    words = ["verify", "blueprint.conf", "--descriptors", descriptors]
    for extra in ([], ["--conf", conf]):
        result = CliRunner().invoke(app, words + extra)
        assert (result.exit_code, result.stderr) == (0, "")
        assert result.stdout == f"verified: {streamlets} streamlets, 3 topics\n"


def test_notes_go_to_stderr_and_do_not_refuse(tmp_path):
    router = replace(ROUTER, outlets=(port("valid"), port("spare")))
    extra = "topics.idle {}, topics.valid { producer-config.linger.ms = 5, topic.vendor.tier = a }"
    project = Project(tmp_path, extra, "shared = 1", descriptors=(router, SINK))
    result = project.flow("verify")
    assert (result.exit_code, result.stdout) == (0, "verified: 2 streamlets, 2 topics\n")
    for note in ("'router.spare' is on no", "idle", "linger.ms", "tier", "shared:", "no flow {"):
        assert note in result.stderr
    report = json.loads(project.flow("verify", "--json").stdout)
    assert (report["verified"], report["streamlets"], len(report["notes"])) == (True, 2, 6)


def test_every_problem_is_reported_in_one_pass(tmp_path):
    project = Project(tmp_path, "name = X, topics.valid.partitons = 1", "a = [", "flow.x = 1")
    (project.descriptors / "bad.json").write_text("{")
    result = project.flow("verify", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["verified"]) == (1, False)
    assert {(Path(problem["file"]).name, problem["key"]) for problem in report["problems"]} == {
        ("0.conf", None),
        ("1.conf", "flow.x"),
        ("bad.json", None),
        ("blueprint.conf", "blueprint.name"),
        ("blueprint.conf", "blueprint.topics.valid.partitons"),
    }


def test_a_key_cannot_steer_the_terminal(tmp_path):
    [line] = Project(tmp_path, r'"\u001b[2J\n[bold]" = 1').refusal()
    assert r"\x1b[2J\n[bold]" in line


def test_every_spelling_means_the_same(tmp_path):
    expected = Project(tmp_path, "topics.valid.topic.retention.ms = 60000").load()
    (tmp_path / "more.conf").write_text('"valid" { "topic.retention.ms": 1 minute }')
    text = """// 注文 ✓
        six = "6"
        "blueprint": { "name": \"""shop\""", streamlets { router: router, sink: sink, } }
        blueprint.topics.orders { managed: off, cluster: main, consumers.0: "router.in" }
        blueprint.topics.valid { producers += router.valid, partitions = ${six} }
        blueprint.topics { valid.consumers = [sink.in, sink.in], include "more" }
    """
    project = Project(tmp_path)
    project.blueprint.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert replace(project.load(), notes=()) == expected


def test_defaults_come_from_the_files_name_and_folder(tmp_path):
    project = Project(tmp_path, text=BLUEPRINT.replace("name = shop", ""))
    file = project.blueprint.rename(tmp_path / "mart.prod.conf")
    assert [topic.name for topic in load_pipeline(file).topics.values()] == ["orders", "mart.valid"]
    assert load_topics(file)["valid"].cluster == "default"
    with pytest.raises(BlueprintError, match="no name is set"):
        load_pipeline(file.rename(tmp_path / "My Shop.conf"))


def test_later_overrides_win_and_null_unsets(tmp_path):
    pipeline = Project(
        tmp_path,
        'topics.valid { bootstrap.servers = "a:1", topic { retention.ms = 1, segment.ms = 2 } }',
        "flow.topics.valid.partitions = 7, flow.streamlets.router { replicas = 2, directory = d }",
        "flow.topics.valid { partitions = 8, bootstrap = null, topic.retention.ms = 3 }\n"
        """flow.streamlets.router { replicas = 0, command = "run 'a b'" }""",
    ).load()
    topic, router = pipeline.topics["valid"], pipeline.streamlets["router"]
    assert (topic.partitions, topic.bootstrap_servers, topic.cluster) == (8, None, "default")
    assert topic.settings == {"retention.ms": "3", "segment.ms": "2"}
    assert (router.replicas, router.command, router.directory) == (
        0,
        ("run", "a b"),
        tmp_path / "d",
    )


def test_the_sidecar_reads_its_environment_as_it_was_meant(tmp_path):
    pipeline = Project(
        tmp_path,
        """formats = [json, avro]
        topics.orders.consumer-config { auto.offset.reset = latest, flow.batch.max-records = 7 }
        topics.orders.consumer-config.group.id = old
        topics.valid { bootstrap.servers = "far:1", connection-config.security.protocol = SSL }
        topics.valid.producer-config.compression.type = zstd""",
        "flow.streamlets.router { config { limit = 9, label = 1.10 }, sidecar.batch-timeout = 1m }",
    ).load()
    from_secrets = cluster_variables(pipeline, "router")
    assert from_secrets["FLOW_INLET_IN_BOOTSTRAP_SERVERS"] == SecretKey(
        "kafka-cluster-main", "bootstrap.servers"
    )
    variables = sidecar_environment(pipeline, "router") | {"FLOW_INLET_IN_BOOTSTRAP_SERVERS": "m:2"}
    read, warnings = load_settings(variables, descriptor=ROUTER)
    [inlet], [outlet] = read.inlets, read.outlets
    assert warnings == []
    assert (inlet.topic, inlet.auto_offset_reset, inlet.batch_max_records) == (
        "orders",
        "latest",
        7,
    )
    assert inlet.group == pipeline.group(PortPath("router", "in")) == "old"
    assert (outlet.topic, outlet.compression) == ("shop.valid", "zstd")
    assert outlet.connection.bootstrap_servers == (("far", 1),)
    assert outlet.connection.security.tls
    assert (read.batch_timeout, read.contract_formats) == (60, {"json", "avro"})
    assert read.parameters == {"limit": "9", "label": "1.10"}

    local, _ = load_settings(sidecar_environment(pipeline, "router", brokers="here:3"))
    assert local.outlets[0].connection.bootstrap_servers == (("here", 3),)
    assert not local.outlets[0].connection.security.tls


def test_among_many_names_the_nearest_is_still_found():
    names = Names([f"{word}-{number}" for word in ("enrich", "route") for number in range(500)])
    for typed in ("oute-321", "ruote-321", "Route-321", "routee-321", "rxute-321"):
        assert names.hint(typed) == "; did you mean route-321?"
    assert names.hint("zzzzzzzz") == ""


def test_a_long_pipeline_with_one_wide_topic(tmp_path):
    count = 500
    lines = [
        f"streamlets.s{n} = router, topics.t{n}.producers = [s{n}.valid]" for n in range(count)
    ]
    readers = ", ".join(f"s{n}.in" for n in range(count))
    project = Project(tmp_path, "\n".join([*lines, f"topics.wide.consumers = [{readers}]"]))
    assert (
        project.flow("verify").stdout == f"verified: {count + 2} streamlets, {count + 3} topics\n"
    )


_WORDS = (
    "name topics streamlets valid router producers consumers managed topic partitions replicas "
    "bootstrap.servers cluster consumer-config flow batch max-bytes retention.ms config limit "
    "sidecar inlets in kafka env secrets resources limits cpu command router.in 0 . off"
)
_words = st.sampled_from(_WORDS.split())
_trees = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.just(1.5) | st.just("") | _words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_words, inner, max_size=3),
    max_leaves=5,
)
_places = st.sampled_from(
    ["blueprint", "blueprint.topics.valid", "flow", "flow.topics.valid", "flow.streamlets.router"]
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(place=_places, key=_words, tree=_trees)
def test_any_value_anywhere_is_refused_or_deployable(tmp_path_factory, place, key, tree):
    folder = tmp_path_factory.getbasetemp() / "any-value"
    folder.mkdir(exist_ok=True)
    line = f'{place} {{ "{key}" = {json.dumps(tree)} }}'
    conf, text = (line, BLUEPRINT) if place.startswith("flow") else ("", BLUEPRINT + line)
    try:
        pipeline = Project(folder, "", conf, text=text).load()
    except BlueprintError as error:
        assert all(str(folder) in problem for problem in error.problems)
        return
    options = Options(images=dict.fromkeys(pipeline.streamlets, "a"), sidecar_image="b", keda=True)
    assert checks.problems(pipeline, options) or render.to_yaml(render.objects(pipeline, options))
