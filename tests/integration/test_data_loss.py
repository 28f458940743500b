"""Records, topics and offsets that Kafka no longer has. None goes without a word."""

from tests.support.kafka import Record, values
from tests.support.proxy import Api, lose_the_answer, repeat_first_answers
from tests.support.scripted import choke_on_poison, forward
from tests.support.wait import wait_until

LONG_AGO, DAY = 1_700_000_000_000, 86_400_000
STARTING_AGAIN = "starting again from the beginning"


def test_retention_overtakes_a_stalled_partition(new_stage, scripted, kafka):
    topic = kafka.create_topic(partitions=2, config={"retention.ms": -1})
    stalling, continuing = new_stage({"in": topic}), new_stage({"in": topic})
    old = [Record(value, timestamp=LONG_AGO) for value in ("poison", "unread", "unread")]
    kafka.produce(topic, old, partition=0)
    # So much later that it starts a new segment.
    kafka.produce(topic, ["kept"], partition=0)
    for stage in (stalling, continuing):
        scripted(stage.port, choke_on_poison)
    stalled = stalling.start_sidecar()
    going_on = continuing.start_sidecar(FLOW_ON_DATA_LOSS="continue")
    for sidecar in (stalled, going_on):
        sidecar.wait_for_stall(error="cannot digest this")
    kafka.configure(topic, {"retention.ms": DAY})

    stall = stalled.wait_for_stall(error="offsets 0 to 2 were deleted")
    assert "FLOW_ON_DATA_LOSS=continue" in stall["error"]
    assert (stall["reason"], stall["resume_offset"]) == ("offset_out_of_range", 3)
    assert stalled.metric("flow_partition_stall_reason", partition=0, reason=stall["reason"]) == 1
    stalled.child.wait_for_output("offsets 0 to 2 were deleted")
    kafka.produce(topic, ["healthy"], partition=1)
    stalling.wait_until_committed({0: 0, 1: 1})
    assert values(stalling.read()) == [b"healthy"]
    assert not stalled.metric("flow_lost_offsets_total")

    continuing.wait_until_committed()
    assert sorted(values(continuing.read())) == [b"healthy", b"kept"]
    assert going_on.metric("flow_lost_offsets_total") == 3
    (line,) = going_on.events("data lost: going on, as FLOW_ON_DATA_LOSS says")
    assert (line["topic"], line["partition"], line["offset"], line["resumed_at"]) == (
        topic,
        0,
        0,
        3,
    )


def test_deleted_topics_are_named_and_their_successors_are_used_from_the_start(
    new_stage, scripted, kafka
):
    stage = new_stage({"in": 3}, {"out": 3})
    inlet, outlet = stage.topics["in"], stage.topics["out"]
    scripted(stage.port)
    sidecar = stage.start_sidecar(FLOW_KAFKA_AUTO_OFFSET_RESET="latest")
    sidecar.wait_until_ready()
    stage.send(["old"] * 2, partition=0)
    stage.wait_until_committed()

    kafka.delete_topic(inlet)
    sidecar.wait_until_not_ready(f"inlet in: the topic {inlet} does not exist")
    kafka.create_topic(name=inlet, partitions=2)
    stage.send(["new"] * 5, partition=0)
    stage.wait_until_committed({0: 5, 1: 0})
    assert sorted(values(stage.read())) == [b"new"] * 5 + [b"old"] * 2
    (line,) = sidecar.events(STARTING_AGAIN)
    assert line["reason"] == f"{inlet} was deleted and created again"
    assert sidecar.metric("flow_offset_resets_total") == 1
    assert set(sidecar.partitions()) == {0, 1}

    kafka.delete_topic(outlet)
    held = [Record(b"%d" % n, b"%d" % n) for n in range(9)]
    stage.send(held, partition=0)
    sidecar.wait_until_not_ready(f"outlet out: the topic {outlet} does not exist")
    assert stage.committed()[0] == 5
    kafka.create_topic(name=outlet)
    stage.wait_until_committed()
    assert sorted(values(stage.read())) == values(held)
    (line,) = sidecar.events("the topic was deleted and created again: earlier emits are gone")
    assert (line["outlet"], line["topic"]) == ("out", outlet)


def test_an_old_topic_s_offset_that_is_committed_to_the_new_one_skips_nothing(
    new_stage, scripted, kafka, proxy, gate
):
    stage = new_stage()
    topic = stage.topics["in"]

    # The sidecar commits and stops before it has learnt of the new topic.
    proxy.intercept(Api.METADATA, repeat_first_answers())
    stage.send(["old"] * 2, config={"linger.ms": 1000})
    streamlet = scripted(stage.port, lambda streamlet, batch: gate.wait() and None)
    unaware = stage.start_sidecar(FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers)
    wait_until(lambda: streamlet.batches, "the batch")
    kafka.delete_topic(topic)
    kafka.create_topic(name=topic)
    gate.set()
    stage.wait_until_committed({0: 2})
    assert unaware.child.stop() == 0

    stage.send(["a", "b", "c"])
    scripted(stage.port, forward)
    sidecar = stage.start_sidecar(FLOW_KAFKA_AUTO_OFFSET_RESET="latest")
    stage.wait_until_committed()
    assert values(stage.read()) == [b"a", b"b", b"c"]
    assert sidecar.events(STARTING_AGAIN)


def test_offsets_that_are_deleted_are_never_passed_in_silence(new_stage, scripted, kafka, proxy):
    stage = new_stage()
    latest = {"FLOW_KAFKA_AUTO_OFFSET_RESET": "latest"}
    scripted(stage.port)
    sidecar = stage.start_sidecar(
        FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers, FLOW_KAFKA_SESSION_TIMEOUT_MS=2000, **latest
    )
    sidecar.wait_until_ready()
    stage.send(["before"])
    stage.wait_until_committed()

    # Kafka drops a group's offsets, by age or on request, only once it has no members.
    proxy.go_away()
    kafka.delete_group(stage.group())
    stage.send(["meanwhile"])
    # The new start is stored, and the sidecar is not told so.
    proxy.intercept(Api.OFFSET_COMMIT, lose_the_answer)
    proxy.restore()
    stage.wait_until_committed({0: 0})
    proxy.intercept(Api.OFFSET_COMMIT, None)
    stage.wait_until_committed()
    assert values(stage.read()) == [b"before", b"before", b"meanwhile"]
    (line,) = sidecar.events(STARTING_AGAIN)
    assert "expired or were deleted" in line["reason"]
    assert sidecar.metric("flow_offset_resets_total") == 1

    # With no sidecar running, it looks like a new group. What is passed over is still said.
    assert sidecar.child.stop() == 0
    kafka.delete_group(stage.group())
    sidecar = stage.start_sidecar(**latest)
    sidecar.wait_until_ready()
    (line,) = sidecar.events("no committed offset: the group is new, or its offsets expired")
    assert (line["level"], line["starting_at"]) == ("warning", {"0": 2})


def test_a_commit_past_the_end_of_the_log_stalls(new_stage, scripted, kafka):
    stage = new_stage()
    stage.send(["unread"])
    kafka.commit(stage.group(), stage.topics["in"], {0: 7})
    scripted(stage.port)
    stage.start_sidecar().wait_for_stall(error="offset 7 is past the end of the log")
    assert stage.committed() == {0: 7}
