import contextlib
from datetime import UTC, datetime

import pytest
from confluent_kafka import Consumer, TopicPartition
from kio.schema.errors import ErrorCode

from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError
from sidecar.ops.groups import Group
from sidecar.ops.target import connection_to
from tests.support.kafka import Record, unique
from tests.support.proxy import Api, offset_fetch_error
from tests.support.wait import wait_until

NOON = int(datetime(2020, 6, 1, 12, tzinfo=UTC).timestamp() * 1000)


@pytest.fixture
def topic(kafka):
    """Ten records a minute apart from noon, and four in a second partition."""
    name = kafka.create_topic(partitions=2, config={"retention.ms": -1})
    places = [(p, n) for p, count in enumerate((10, 4)) for n in range(count)]
    kafka.produce(name, [Record("x", partition=p, timestamp=NOON + n * 60_000) for p, n in places])
    return name


@pytest.fixture
def group(kafka, topic):
    name = unique("group")
    kafka.commit(name, topic, {0: 5, 1: 2})
    return name


@pytest.fixture
def reset(flow, kafka):
    return lambda *words: flow("reset", *words, "--kafka", kafka.bootstrap_servers)


def test_each_kind_of_move_is_shown_first_and_made_only_with_execute(kafka, reset, group, topic):
    before = {0: 5, 1: 2}
    for words, after, effect in [
        (["--to-start"], {0: 0, 1: 0}, "2 partitions: 7 offsets to replay, 0 passed over"),
        (["--to-end", "--partition", 0], {0: 10, 1: 0}, "0 offsets to replay, 10 passed over"),
        (["--to-time", "2020-06-01T14:06:30+02:00"], {0: 7, 1: 4}, "3 offsets to replay, 4 passed"),
        (["--to-offset", 3, "--partition", 1], {0: 7, 1: 3}, "1 partition: 1 offset to replay"),
        (["--to-end"], {0: 10, 1: 4}, "0 offsets to replay, 4 passed over"),
        (["--to-time", "1969-12-31T23:59:59.999Z"], {0: 0, 1: 0}, "14 offsets to replay"),
    ]:
        shown = reset(group, *words)
        assert shown.exit_code == 0 and effect in shown.stdout and "--execute" in shown.stdout
        assert kafka.committed(group, topic) == before
        made = reset(group, *words, "--execute")
        assert made.exit_code == 0 and effect in made.stdout
        assert kafka.committed(group, topic) == (before := after)
    assert "nothing to move" in reset(group, "--to-start", "--execute").stdout


def test_what_is_unclear_or_out_of_range_moves_nothing(kafka, reset, group, topic):
    for words, code, cause in [
        ([group], 2, "--to-start"),
        ([group, "--to-start", "--to-offset", 0], 2, "--to-start"),
        ([group, "--to-time", "2020-06-01 12:00"], 2, "2020-06-01T12:00:00Z"),
        ([group, "--to-offset", 3], 1, "choose with --partition"),
        ([group, "--to-offset", 7, "--partition", 0, "--partition", 1], 1, "0 to 4, and not 7"),
        ([group, "--to-end", "--partition", 2], 1, "has partitions 0 to 1"),
        ([group[:-1], "--to-end"], 1, f"did you mean {group}?"),
        ([group, "--to-end", "--topic", f"{topic}x"], 1, "there is no topic"),
    ]:
        result = reset(*words, "--execute")
        assert result.exit_code == code and cause in result.stderr, words
    assert kafka.committed(group, topic) == {0: 5, 1: 2}


def test_a_new_group_or_one_with_two_topics_needs_the_topic_named(kafka, reset, group, topic):
    new = unique("new")
    assert "no offsets" in reset(new, "--to-end", "--topic", topic, "--execute").stderr
    assert kafka.committed(new, topic) == {0: 10, 1: 4}
    kafka.commit(group, kafka.create_topic(), {0: 0})
    assert "choose with --topic" in reset(group, "--to-end").stderr


def test_the_sidecars_note_is_kept_and_a_member_that_joins_late_stops_the_move(
    kafka, reset, group, topic
):
    config = {**kafka.config, "group.id": group, "enable.auto.commit": False}
    with contextlib.closing(Consumer(config)) as consumer:
        noted = TopicPartition(topic, 0, 5, "flow-initial-partitions=2")
        consumer.commit(offsets=[noted], asynchronous=False)
        assert reset(group, "--to-start", "--execute").exit_code == 0
        (stored,) = consumer.committed([TopicPartition(topic, 0)], 60)
        assert (stored.offset, stored.metadata.split()[0]) == (0, noted.metadata)

        consumer.subscribe([topic])
        wait_until(lambda: consumer.poll(0.05), "the consumer to join")
        with Client(connection_to(kafka.bootstrap_servers)) as client:
            opened = client.open(topic)
            with pytest.raises(CommandError, match="a member has just joined"):
                Group(client, group).commit(opened, {0: 9})
    assert kafka.committed(group, topic) == {0: 0, 1: 0}


def test_a_reset_is_not_undone_by_an_earlier_topic_s_id(kafka, reset, new_stage, scripted):
    stage = new_stage({"in": 2})
    group, topic = stage.group(), stage.topics["in"]
    scripted(stage.port)
    stage.send(["old"] * 2, partition=0)
    sidecar = stage.start_sidecar()
    stage.wait_until_committed()
    assert sidecar.child.stop() == 0
    config = {**kafka.config, "group.id": group, "enable.auto.commit": False}
    with contextlib.closing(Consumer(config)) as consumer:
        stale = consumer.committed([TopicPartition(topic, 0)], 60)
        kafka.delete_topic(topic)
        kafka.create_topic(name=topic, partitions=2)
        # As a commit that was on its way would.
        consumer.commit(offsets=stale, asynchronous=False)

    stage.send(["passed over", "passed over", "new"], partition=0)
    assert reset(group, "--partition", "0", "--to-offset", "2", "--execute").exit_code == 0
    stage.start_sidecar()
    stage.wait_until_committed()
    assert [record.value for record in stage.read()] == [b"old", b"old", b"new"]


def test_waiting_for_a_coordinator_that_is_loading_takes_one_connection(group, topic, proxy):
    errors = [ErrorCode.coordinator_load_in_progress] * 5

    def loading(exchange):
        return offset_fetch_error(errors.pop())(exchange) if errors else exchange.forward()

    with Client(connection_to(proxy.bootstrap_servers)) as client:
        opened, waiting = client.open(topic), Group(client, group)
        assert waiting.committed(opened)
        connections = proxy.requests[Api.API_VERSIONS]
        proxy.intercept(Api.OFFSET_FETCH, loading)
        assert waiting.committed(opened)
        assert (errors, proxy.requests[Api.API_VERSIONS]) == ([], connections)
