"""`flow topics`, `flow state` and `flow reset` for a streamlet with a store, without a sidecar."""

import contextlib
import json
import struct
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.integration.ops.test_topics import setting
from tests.support.blueprints import STATEFUL, stateful
from tests.support.kafka import TIMEOUT, Record, unique
from tests.support.kubernetes import containers, find, generate

IN_2100 = 4_102_444_800_000


@pytest.fixture
def name():
    return unique("kept")


@pytest.fixture
def project(name):
    return lambda *extra: stateful(Path(), *extra, text=STATEFUL.replace("shop", name))


@pytest.fixture
def run(flow, kafka, name):
    def invoke(*words, **variables):
        result = flow(*words, env={"FLOW_BOOTSTRAP_SERVERS": kafka.bootstrap_servers, **variables})
        return result.exit_code, (result.stdout + result.stderr).replace(f"{name}.", "")

    return invoke


def stored(data=b"", time=0, version=1):
    return struct.pack(">Bq", version, time) + data


def unmanaged(name):
    theirs = f"managed = false, cluster = default, topic.name = {name}.theirs"
    return f"topics.orders.partitions = null, topics.refunds {{ {theirs} }}"


def test_the_changelog_and_tables_follow_the_partitions_of_an_unmanaged_inlet(
    project, run, kafka, name
):
    apply = "topics", "apply", "blueprint.conf"
    project(unmanaged(name))
    code, printed = run(*apply)
    assert code == 1
    assert "totals.changelog: cannot be created: it needs as many partitions as 'theirs'" in printed

    kafka.create_topic(name=f"{name}.theirs", partitions=3)
    project(f"{unmanaged(name)}, topics.orders.partitions = 2")
    assert "but the blueprint says 2 and 'theirs' has 3" in run(*apply)[1]
    project(unmanaged(name))
    assert "totals.changelog: would be created" in run(*apply, "--dry-run")[1]
    assert run(*apply)[0] == 0
    for topic in ("customers", "totals.changelog"):
        kafka.wait_until_served(f"{name}.{topic}", 3)
        assert setting(kafka, f"{name}.{topic}", "cleanup.policy") == "compact"
    assert "totals.changelog: up to date" in run(*apply)[1]

    project(f"{unmanaged(name)}, topics.orders.partitions = 4")
    assert "orders: drifted: adding partitions would part keys from their state" in run(*apply)[1]
    kafka.add_partitions(f"{name}.theirs", 4)
    code, printed = run(*apply)
    assert code == 1 and "'orders' has 3 and 'theirs' has 4" in printed
    assert kafka.partitions(f"{name}.totals.changelog") == [0, 1, 2]


def test_the_job_prefers_an_existing_count_to_the_clusters_default(project, run, kafka, name):
    job = find(generate(project("topics.orders.partitions = null"), streamlets=["totals"]), "Job")
    kafka.create_topic(name=f"{name}.refunds", partitions=3)
    documents = containers(job)["create-topics"]["args"]
    assert run("topics", "create", *documents, DEFAULT_PARTITIONS="2")[0] == 0
    for topic, count in {"orders": 3, "totals.changelog": 3, "sums": 2}.items():
        assert len(kafka.partitions(f"{name}.{topic}")) == count


def test_a_tables_topic_is_compacted_when_flow_send_creates_it(project, run, kafka, name):
    project()
    Path("rows").write_text("row")
    assert run("send", "customers", "rows", "--key", "k", "--create")[0] == 0
    assert setting(kafka, f"{name}.customers", "cleanup.policy") == "compact"


def test_a_key_has_what_was_last_committed_for_it_and_nothing_else(project, run, kafka, name):
    project()
    assert run("topics", "apply", "blueprint.conf")[0] == 0
    changelog = f"{name}.totals.changelog"
    writer = kafka.producer({"transactional.id": unique()})
    writer.init_transactions(TIMEOUT)
    committed = [
        (b"state/total/k", stored(b"old")),
        (b"state/total/k", stored(b"12\x1b[2J")),
        (b"state/total/kk", stored(b"another key's")),
        (b"state/total/a/k", stored(b"another key's")),
        (b"state/seen/k", stored(b"\xff", IN_2100)),
        (b"state/expired/k", stored(b"x", 1)),
        (b"state/deleted/k", stored(b"x")),
        (b"state/deleted/k", None),
        (b"timer/quiet/k", stored(time=1000)),
        (b"state/total/\xff/\x00", stored(b"binary")),
        (b"state/total/new", stored(version=2)),
    ]
    aborted = [(b"state/total/k", stored(b"aborted"))]
    for records, end in (committed, writer.commit_transaction), (aborted, writer.abort_transaction):
        writer.begin_transaction()
        for key, value in records:
            writer.produce(changelog, value, key, partition=4)
        writer.flush(TIMEOUT)
        end(TIMEOUT)
    kafka.read(changelog, at_least=len(committed))
    rows = [Record("old", "k"), Record("Ada", "k"), Record("Bo", "kk"), Record(None, "kk")]
    kafka.produce(f"{name}.customers", rows, partition=4)

    code, printed = run("state", "totals", "k")
    assert (code, printed.splitlines()[1:]) == (
        0,
        [
            r"state seen  partition 4  expires 2100-01-01T00:00:00.000Z  \xff",
            r"state total  partition 4  never expires  12\x1b[2J",
            "timer quiet  partition 4  fires 1970-01-01T00:00:01.000Z",
            "table customers  partition 4  Ada",
        ],
    )
    document = json.loads(run("state", "totals", "k", "--json", "--partition", 4)[1])
    seen = {"name": "seen", "partition": 4, "offset": 4, "expires": IN_2100, "value_base64": "/w=="}
    assert document["states"][0] == seen
    assert (document["timers"][0]["fires"], document["tables"][0]["value"]) == (1000, "Ada")
    assert "never expires  binary" in run("state", "totals", "/y8A", "--base64")[1]
    assert "table" not in run("state", "totals", "kk")[1]
    assert (
        "no state, timer or row in partition 0" in run("state", "totals", "k", "--partition", 0)[1]
    )
    code, problem = run("state", "totals", "new")
    assert code == 1 and "offset 10 of partition 4" in problem and "version 2" in problem

    Path("blueprint.conf").unlink()
    table = {"FLOW_TABLE_CUSTOMERS_TOPIC": f"{name}.customers"}
    assert run("state", "totals", "k", FLOW_PIPELINE=name, **table) == (0, printed)
    assert "Ada" not in run("state", f"{name}.totals", "k", FLOW_STREAMLET="other", **table)[1]
    assert "Ada" in run("state", f"{name}.lookup", "k", **table)[1]


def test_what_flow_state_cannot_read_is_said_in_one_line(project, run, name):
    def problem(*words):
        code, printed = run("state", *words, "k")
        assert (code, printed.count("\n")) == (1, 1)
        return printed

    assert "give --blueprint FILE, or write PIPELINE.totals" in problem("totals")
    assert "has no state, or FLOW_CHANGELOG_TOPIC names another" in problem(f"{name}.totals")
    project("streamlets.sink = sink, topics.sums.consumers = [sink.in]")
    assert "did you mean totals?" in problem("total")
    assert "'sink' has no state, timer or table" in problem("sink")
    assert "which flow topics apply creates" in problem("totals")
    assert run("state", "totals", "k!", "--base64")[0] == 2


def test_a_reset_moves_every_inlet_and_accepts_the_changelog_where_nothing_moves(run, kafka):
    group, topics = unique("group"), [kafka.create_topic(), kafka.create_topic()]
    for topic in topics:
        kafka.produce(topic, ["a", "b"])
    with contextlib.closing(Consumer({**kafka.config, "group.id": group})) as consumer:

        def commits():
            found = consumer.committed([TopicPartition(each, 0) for each in topics], TIMEOUT)
            return [(each.offset, "flow-state" in each.metadata) for each in found]

        places = zip(topics, (1, 2), strict=True)
        noted = [TopicPartition(topic, 0, at, "flow-state=c/t/1/9") for topic, at in places]
        consumer.commit(offsets=noted, asynchronous=False)

        assert "choose with --topic" in run("reset", group, "--to-offset", 1)[1]
        printed = run("reset", group, "--to-end", "--topic", topics[1])[1]
        assert "would move nothing, and accept the changelog" in printed
        assert f"commits on {topics[0]} stay as they are" in printed
        assert "so it counts twice" in run("reset", group, "--to-end")[1]
        assert commits() == [(1, True), (2, True)]
        assert "moved 1 partition" in run("reset", group, "--to-end", "--execute")[1]
        assert commits() == [(2, False), (2, False)]
