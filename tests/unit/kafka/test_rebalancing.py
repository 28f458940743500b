"""Partitions that stay keep working, and those that move go as soon as they have drained."""

import asyncio
import itertools
from dataclasses import replace
from random import Random

import pytest
from kio.schema.errors import ErrorCode

from sidecar.delivery.events import DrainTimedOut
from sidecar.kafka.client.metadata import TopicId
from sidecar.kafka.consumer import assignors
from sidecar.kafka.consumer.assignors import COOPERATIVE_STICKY, RANGE, Subscription
from sidecar.kafka.consumer.commit_metadata import CommitMetadata
from sidecar.runtime.events import Revoked
from tests.fake_kafka.stage import Stage, now, simulated, until, values


async def keep_sending(stage, partitions, sent):
    for turn in itertools.count():
        for number in range(partitions):
            sent.append(b"%d to %d" % (turn, number))
            stage.send(sent[-1:], number)
        await asyncio.sleep(0.1)


@pytest.mark.parametrize("slow", [0, 7], ids=["stays", "moves"])
@simulated
async def test_a_slow_batch_holds_up_only_its_own_partition(slow):
    stage, sent, commits = Stage(8), [], {number: [] for number in range(8)}
    stage.cluster.on_commit = lambda *details: commits[details[3]].append(now())
    load = asyncio.create_task(keep_sending(stage, 8, sent))
    first = stage.start()
    await until(lambda: len(first.lanes) == 8)
    first.held.add(slow)
    await asyncio.sleep(1)
    second = stage.start()
    await asyncio.sleep(14)
    first.held.clear()
    first.answer()
    await until(lambda: len(second.lanes) == 4)
    load.cancel()
    await until(stage.is_caught_up)

    assert sorted(stage.written()) == sorted(sent)
    pauses = {n: max(b - a for a, b in itertools.pairwise(at)) for n, at in commits.items()}
    assert pauses.pop(slow) > 14
    assert all(pause < (0.3 if number in first.lanes else 1.6) for number, pause in pauses.items())


@simulated
async def test_a_write_that_a_rebalance_gave_up_is_not_sent_later():
    stage = Stage(2)
    stage.cluster.weather.error = lambda api, *_: api == "produce" and ErrorCode.not_enough_replicas
    stage.send([b"once"], 1)
    first = stage.start(shutdown_timeout=1)
    await until(lambda: stage.requests("produce"))
    second = stage.start()
    await until(lambda: second.lanes)
    assert first.heard(DrainTimedOut)
    del stage.cluster.weather.error
    await until(stage.is_caught_up)
    await asyncio.sleep(10)
    assert stage.written() == [b"once"]


@simulated
async def test_under_range_no_drain_waits_for_a_commit_that_the_rebalance_forbids():
    stage = Stage()
    stage.group.only_assignor = RANGE
    sidecar = stage.start()
    await until(lambda: sidecar.lanes)
    forbidden = ErrorCode.rebalance_in_progress
    stage.cluster.weather.error = lambda api, *_: api == "offset_commit" and forbidden
    stage.send([b"record"])
    assert await until(lambda: sidecar.heard(Revoked)) < 1
    del stage.cluster.weather.error
    await until(stage.is_caught_up)


@simulated
async def test_a_broker_that_takes_no_commit_in_a_rebalance_costs_no_repeat():
    """librdkafka's in-memory broker is one."""
    stage, sent = Stage(2), []

    def error(api, *_):
        is_rebalancing = stage.group.phase.name != "STABLE"
        return api == "offset_commit" and is_rebalancing and ErrorCode.rebalance_in_progress

    stage.cluster.weather.error = error
    load = asyncio.create_task(keep_sending(stage, 2, sent))
    first = stage.start()
    await until(lambda: first.lanes)
    second = stage.start()
    await until(lambda: second.lanes)
    load.cancel()
    await until(stage.is_caught_up)
    assert sorted(stage.written()) == sorted(sent)


@pytest.mark.parametrize("had_partitions", [True, False])
@simulated
async def test_a_static_member_that_restarts_with_another_topic_reads_it(had_partitions):
    stage = Stage(2 if had_partitions else 1)
    stage.cluster.create_topic("other")
    stage.start({"group_instance_id": "a"})
    await asyncio.sleep(2)
    follower = stage.start({"group_instance_id": "b"})
    await asyncio.sleep(5)
    assert bool(follower.lanes) == had_partitions
    await follower.terminate()
    stage.send(values("other", 1), topic="other")
    stage.start({"group_instance_id": "b", "topic": "other"})
    assert await until(stage.written) < 3


@simulated
async def test_partitions_that_are_lost_while_a_join_claims_them_still_find_an_owner():
    stage = Stage(4)
    first = stage.start()
    await until(lambda: len(first.lanes) == 4)
    # A member that never joins again holds the rebalance up.
    stage.group.members["slow"] = replace(*stage.group.members.values(), id="slow")
    second = stage.start()
    await asyncio.sleep(3)
    stage.cluster.delete_topic("in")
    stage.cluster.create_topic("in", 4)
    await until(lambda: not first.lanes)
    stage.group.remove("slow")
    await until(lambda: len(first.lanes) == len(second.lanes) == 2)


@simulated
async def test_the_leader_notices_a_topic_that_only_another_member_reads():
    stage = Stage()
    stage.start()
    await asyncio.sleep(1)
    stage.cluster.create_topic("other")
    stage.send([b"other"], topic="other")
    broker = stage.cluster.brokers[1]

    def hide_it_from_the_leader(call):
        asked = [each.name for each in call.request.topics] if call.api == "metadata" else []
        if asked == ["other"]:
            broker.lag()
            del broker.described.topics["other"]
            stage.cluster.on_request = lambda call: setattr(broker, "described", broker.state)

    stage.cluster.on_request = hide_it_from_the_leader
    stage.start({"topic": "other"})
    assert 2 < await until(stage.written) < 15


def test_the_cooperative_assignor_moves_the_least_and_never_gives_away_what_is_claimed():
    random = Random(1)
    for _ in range(300):
        count = random.randint(0, 30)
        owned = {f"m{n}": [] for n in range(random.randint(1, 6))}
        for number in range(count):
            if random.random() < 0.8:
                owned[random.choice(list(owned))].append(number)

        def rebalance(claims, count=count):
            members = {x: Subscription(["t"], {"t": claims[x]}, 1) for x in claims}
            plan = assignors.assign(COOPERATIVE_STICKY, members, {"t": count})
            return {member: each.get("t", []) for member, each in plan.items()}

        first = rebalance(owned)
        for member, other in itertools.permutations(owned, 2):
            assert not {*first[member]} & {*owned[other]}
        second = rebalance(first)
        sizes = sorted(map(len, second.values()))
        assert sorted(itertools.chain(*second.values())) == list(range(count))
        assert sizes[-1] - sizes[0] <= 1
        assert all({*first[member]} <= {*second[member]} for member in owned)
        kept = sum(len({*owned[member]} & {*second[member]}) for member in owned)
        assert kept == sum(map(min, sorted(map(len, owned.values())), sizes))


def test_of_two_claims_the_later_generation_s_holds():
    members = {"old": Subscription(["t"], {"t": [0]}, 3), "new": Subscription(["t"], {"t": [0]}, 4)}
    plan = assignors.assign(COOPERATIVE_STICKY, members, {"t": 2})
    assert plan == {"old": {"t": [1]}, "new": {"t": [0]}}


def test_what_the_first_release_wrote_is_read():
    assignment = b"\0\0\0\0\0\1\0\1t\0\0\0\2\0\0\0\0\0\0\0\1\0\0\0\x11flow-partitions=4"
    assert assignors.decode_assignment(assignment) == {"t": [0, 1]}
    subscription = assignors.decode_subscription(b"\0\0\0\0\0\1\0\1t\0\0\0\x017")
    assert (subscription.topics, subscription.owned) == (("t",), {})
    text = (
        "flow-initial-partitions=2 "
        "flow-topic=kbc9HwCtTFCoFmQ6QknIeA/889a72c9eb7b4337a93d5e84c39f13a7"
    )
    topic_id = TopicId("kbc9HwCtTFCoFmQ6QknIeA", "889a72c9eb7b4337a93d5e84c39f13a7")
    assert (CommitMetadata.read(text), str(CommitMetadata(2, topic_id))) == (
        (2, topic_id, {}, None),
        text,
    )
