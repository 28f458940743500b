"""Exactly once on the fake cluster, one case at a time."""

import asyncio
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from sidecar.config.settings import Inlet, Outlet
from sidecar.delivery.commands import Send
from sidecar.delivery.events import StallBegan, TransactionEnded
from sidecar.delivery.types import Reason
from sidecar.records import Columns, Row
from sidecar.runtime.log import LogRefused
from tests.fake_kafka.cluster import Weather
from tests.fake_kafka.stage import Stage, now, simulated, until, values
from tests.support.batches import marker

ONCE = {"guarantee": "exactly-once"}
_OF_TRANSACTIONS = ("add_partitions_to_txn", "add_offsets_to_txn", "txn_offset_commit", "end_txn")


class Script(Weather):
    """Each of these is a list by API name, of which every request takes the first."""

    def __init__(self):
        self.errors, self.detours, self.lost_answers = {}, {}, {}

    def error(self, api, topic=None, number=None, batch=None):
        return _next(self.errors, api)

    def detour(self, call):
        return _next(self.detours, call.api)

    def loses_answer(self, call):
        return _next(self.lost_answers, call.api)


class SlowMarkers(Weather):
    def __init__(self, seconds):
        self._seconds = seconds

    def marker_time(self):
        return self._seconds


def _next(lists, api):
    return lists[api].pop(0) if lists.get(api) else 0


def aborts(sidecar):
    return [each.failure for each in sidecar.heard(TransactionEnded) if each.failure]


async def started(stage, **settings):
    sidecar = stage.start(**ONCE, **settings)
    await until(lambda: sidecar.lanes)
    return sidecar


def two_inlets(stage):
    stage.cluster.create_topic("more")
    common = {"connection": stage.connection, "heartbeat_interval": 0.01}
    groups = {"in": "group", "more": "other"}
    return tuple(Inlet(name=x, topic=x, group=group, **common) for x, group in groups.items())


async def settle(stage):
    await until(lambda: stage.is_caught_up() and not stage.cluster.transactions.open, 200)


async def trickle(stage, number, prefix, count, every=0.05):
    for value in values(prefix, count):
        stage.send([value], number)
        await asyncio.sleep(every)


@simulated
async def test_at_least_once_sends_nothing_of_transactions():
    stage = Stage()
    stage.send(values("a", 30))
    stage.start()
    await until(stage.is_caught_up)
    assert not any(map(stage.requests, _OF_TRANSACTIONS))
    assert len(stage.requests("offset_fetch")) == 1


@simulated
async def test_an_idle_sidecar_opens_no_transaction():
    stage = Stage(partitions=3)
    stage.send(values("a", 30))
    await started(stage)
    await settle(stage)
    stage.calls.clear()
    await asyncio.sleep(600)
    assert not any(map(stage.requests, (*_OF_TRANSACTIONS, "init_producer_id")))


@simulated
async def test_a_steady_flow_is_committed_about_every_100_ms():
    stage = Stage(partitions=2)
    await started(stage)
    await trickle(stage, 0, "a", 1000, every=0.01)
    assert 80 <= len(stage.requests("end_txn")) <= 100


@simulated
async def test_a_marker_in_the_input_is_committed_and_makes_none_in_the_output():
    stage = Stage()
    sidecar = await started(stage)
    stage.cluster.partition("in").log.append([marker(7, 0, commit=True)])
    await settle(stage)
    assert sidecar.lanes[0].lag == 0
    assert stage.cluster.partition("out").log.end == 0


@simulated
async def test_a_slow_batch_keeps_no_transaction_open():
    stage = Stage(partitions=2)
    sidecar = await started(stage)
    sidecar.held.add(0)
    stage.send(values("slow", 3), 0)
    stage.send(values("quick", 3), 1)
    await asyncio.sleep(1)
    assert stage.written() == values("quick", 3)
    assert not stage.cluster.transactions.open


@simulated
async def test_a_commit_whose_answer_is_lost_is_not_repeated_and_counts_as_committed():
    stage = Stage(weather=(script := Script()))
    sidecar = await started(stage)
    script.lost_answers["end_txn"] = [True]
    stage.send(values("a", 5))
    await until(lambda: sidecar.heard(TransactionEnded))
    await settle(stage)
    assert stage.written() == values("a", 5)
    assert (len(sidecar.heard(Send)), aborts(sidecar)) == (1, [])


@pytest.mark.parametrize("api", [*_OF_TRANSACTIONS, "produce"])
@pytest.mark.parametrize("verifies", [True, False])
@simulated
async def test_a_late_request_cannot_touch_a_later_transaction(api, verifies):
    stage = Stage(weather=(script := Script()))
    stage.cluster.verifies_transactions = verifies
    await started(stage)
    script.detours[api] = [0.5]
    await trickle(stage, 0, "a", 100, every=0.01)
    await settle(stage)
    assert stage.written() == values("a", 100)


@simulated
async def test_a_late_first_commit_cannot_take_the_group_back():
    stage = Stage(weather=(script := Script()))
    stage.cluster.may_give_old_offsets = True
    script.detours["offset_commit"] = [5]
    stage.send(values("a", 5))
    await started(stage)
    await asyncio.sleep(10)
    assert stage.is_caught_up()


@simulated
async def test_the_offsets_of_a_deposed_coordinator_are_not_believed():
    stage = Stage(brokers=3, weather=(script := Script()))
    cluster = stage.cluster
    cluster.may_give_old_offsets = True
    cluster.elect(cluster.partition("in"), 2)
    cluster.elect(cluster.partition("out"), 2)
    sidecar = await started(stage)
    # It stays listed, and goes on saying that it is the coordinator.
    cluster.brokers[1].cut_off()
    cluster.move_coordinator(2)
    for turn in range(12):
        script.errors["txn_offset_commit"] = [ErrorCode.unknown_server_error]
        stage.send(values(f"turn {turn}", 2))
        await settle(stage)
    assert stage.written() == [x for turn in range(12) for x in values(f"turn {turn}", 2)]
    assert any(call.broker.node == 1 for call in stage.requests("offset_fetch")[1:])
    assert len(aborts(sidecar)) >= 12


@simulated
async def test_the_emits_of_a_lost_partition_are_aborted_though_another_inlet_is_kept():
    stage = Stage()
    sidecar = await started(stage, inlets=two_inlets(stage))
    await asyncio.sleep(1)
    stage.send([b"first"])
    await until(lambda: sidecar.heard(TransactionEnded))
    stage.send([b"lost"])
    stage.send([b"kept"], topic="more")
    await until(lambda: len(sidecar.heard(Send)) == 3 and stage.cluster.transactions.open)
    stage.group.remove(next(iter(stage.group.members)))
    await settle(stage)
    await asyncio.sleep(1)
    assert sorted(stage.written()) == [b"first", b"kept", b"lost"]
    assert [each.reason for each in aborts(sidecar)] == [Reason.REBALANCING]


@simulated
async def test_a_refused_emit_stalls_its_partition_alone_at_the_record():
    class Unknown(Weather):
        def error(self, api, *_):
            return ErrorCode.topic_authorization_failed if api == "describe_configs" else 0

    stage = Stage(partitions=2, weather=Unknown())
    stage.cluster.state.topics["out"].max_message_bytes = 2000
    sidecar = await started(stage)
    stage.send([*values("a", 6), b"x" * 3000, *values("b", 3)], 0)
    await trickle(stage, 1, "healthy", 400)

    stall = sidecar.lanes[0].stall
    assert (stall.failure.reason, stall.offset) == (Reason.LIMIT_EXCEEDED, 6)
    assert {each.partition.number for each in sidecar.heard(StallBegan)} == {0}
    sent = sum(len(each.records) for each in sidecar.heard(Send) if each.partition.number == 1)
    assert sent < 420

    stage.cluster.state.topics["out"].max_message_bytes = 4000
    await settle(stage)
    written = stage.written()
    assert [x for x in written if x.startswith(b"healthy")] == values("healthy", 400)
    assert len(written) == 410


@simulated
async def test_a_missing_topic_stalls_only_the_partitions_that_write_to_it():
    stage = Stage(partitions=2)
    stage.cluster.create_topic("side")
    outlets = tuple(Outlet(name=x, topic=x, connection=stage.connection) for x in ("out", "side"))
    sidecar = await started(stage, outlets=outlets)
    sidecar.emit = lambda number, records: {"out" if number else "side": records}
    stage.cluster.delete_topic("side")
    stage.send(values("a", 3), 0)
    await trickle(stage, 1, "healthy", 400)
    assert sidecar.stall(0).reason is Reason.TOPIC_MISSING
    assert {each.partition.number for each in sidecar.heard(StallBegan)} == {0}

    stage.cluster.create_topic("side")
    await settle(stage)
    assert (stage.written(), stage.written("side")) == (values("healthy", 400), values("a", 3))


@pytest.mark.parametrize("outage", ["no leader", "too few replicas", "refused connections"])
@simulated
async def test_an_outlet_that_cannot_be_written_holds_up_no_partition_but_its_writers(outage):
    class Outage(Weather):
        is_on = False

        def error(self, api, topic=None, *_):
            is_short = self.is_on and (topic, outage) == ("side", "too few replicas")
            return ErrorCode.not_enough_replicas if is_short and api in ("produce", "marker") else 0

    stage = Stage(partitions=2, brokers=3, weather=(weather := Outage()))
    cluster = stage.cluster
    cluster.create_topic("side")
    cluster.elect(cluster.partition("in", 1), 1)
    cluster.elect(side := cluster.partition("side"), 2)
    outlets = tuple(Outlet(name=x, topic=x, connection=stage.connection) for x in ("out", "side"))
    sidecar = await started(stage, outlets=outlets)
    sidecar.emit = lambda number, records: {"out" if number else "side": records}
    weather.is_on = True
    if outage == "no leader":
        cluster.elect(side, -1)
    elif outage == "refused connections":
        cluster.brokers[2].crash()
    stage.send(values("a", 3), 0)
    await trickle(stage, 1, "healthy", 600, every=0.2)
    assert {each.partition.number for each in sidecar.heard(StallBegan)} == {0}
    assert sidecar.stall(0).reason is not Reason.TRANSACTION_TIMEOUT
    assert len(stage.written()) > 580
    assert len(cluster.transactions.by_id) <= 2

    weather.is_on = False
    cluster.brokers[2].recover()
    cluster.elect(side, 2)
    await settle(stage)
    assert (stage.written(), stage.written("side")) == (values("healthy", 600), values("a", 3))


@simulated
async def test_after_an_outage_many_partitions_recover_together():
    stage = Stage(partitions=100)
    sidecar = await started(stage)
    stage.cluster.elect(out := stage.cluster.partition("out"), -1)
    for number in range(100):
        stage.send(values(f"p{number}", 3), number)
    await asyncio.sleep(20)
    before = len(sidecar.heard(TransactionEnded))
    stage.cluster.elect(out, 1)
    await until(stage.is_caught_up)
    assert len(stage.written()) == 300
    assert sum(not each.failure for each in sidecar.heard(TransactionEnded)[before:]) < 5


@simulated
async def test_a_cluster_whose_markers_are_slow_aborts_nothing():
    stage = Stage(weather=SlowMarkers(2))
    sidecar = await started(stage)
    await trickle(stage, 0, "a", 100, every=0.2)
    await settle(stage)
    assert (stage.written(), aborts(sidecar)) == (values("a", 100), [])


@simulated
async def test_a_short_election_is_no_stall():
    stage = Stage()
    sidecar = await started(
        stage, inlet={"connection": replace(stage.connection, metadata_max_age=60)}
    )
    stage.cluster.elect(out := stage.cluster.partition("out"), -1)
    stage.send(values("a", 3))
    await asyncio.sleep(1)
    stage.cluster.elect(out, 1)
    assert await until(stage.is_caught_up) < 3
    assert not sidecar.heard(StallBegan)


@simulated
async def test_a_group_that_is_forbidden_does_not_hold_up_another_inlet():
    class Forbidden(Weather):
        is_on = False

        def error(self, api, *_):
            is_theirs = getattr(stage.calls[-1].request, "group_id", None) == "other"
            is_refused = self.is_on and is_theirs and api in ("txn_offset_commit", "offset_fetch")
            return ErrorCode.group_authorization_failed if is_refused else 0

    stage = Stage(weather=(weather := Forbidden()))
    sidecar = await started(stage, inlets=two_inlets(stage))
    await asyncio.sleep(1)
    weather.is_on = True
    stage.send([b"forbidden"], topic="more")
    await trickle(stage, 0, "healthy", 100, every=0.2)
    await settle(stage)
    assert stage.written() == values("healthy", 100)
    assert not sidecar.heard(StallBegan)
    assert [each.reason for each in sidecar.runtime.not_ready()] == [Reason.NOT_AUTHORIZED]


@simulated
async def test_an_outlet_that_is_replaced_while_idle_aborts_nothing():
    stage = Stage()
    sidecar = await started(stage)
    await trickle(stage, 0, "old", 3)
    await settle(stage)
    stage.cluster.delete_topic("out")
    stage.cluster.create_topic("out")
    await asyncio.sleep(30)
    await trickle(stage, 0, "new", 3)
    await settle(stage)
    assert (stage.written(), aborts(sidecar)) == (values("new", 3), [])


@simulated
async def test_two_outlets_on_one_topic_share_their_sequence_numbers():
    stage = Stage()
    outlet = Outlet(name="out", topic="out", connection=stage.connection)
    await started(stage, outlets=(outlet, replace(outlet, name="again")))
    await trickle(stage, 0, "a", 20)
    await settle(stage)
    assert sorted(stage.written()) == sorted(values("a", 20) * 2)


@simulated
async def test_a_streamlet_without_outlets_commits():
    stage = Stage()
    await started(stage, outlets=())
    stage.send(values("a", 20))
    await settle(stage)


@simulated
async def test_a_tight_quota_slows_transactions_and_does_not_time_them_out_for_ever():
    class Quota(Weather):
        def throttle(self, quota):
            is_produce = quota == "produce"
            return stage.requests("produce")[-1].nbytes / 100_000 if is_produce else 0

    stage = Stage(partitions=8, weather=Quota())
    for number in range(8):
        stage.send(values(f"p{number}", 3000, size=1000), number, per_batch=500)
    sidecar = await started(stage)
    since = now()
    await until(stage.is_caught_up, 1000)
    assert len(stage.written()) == 24_000
    assert now() - since < 1.5 * 24_000 * 1000 / 100_000
    assert len(aborts(sidecar)) <= 2


@pytest.mark.parametrize("cause", ["quota", "slow link"])
@simulated
async def test_one_batch_whose_emits_outlast_the_timeout_is_made_smaller(cause):
    class Slow(Weather):
        def throttle(self, quota):
            return 3 * ((cause, quota) == ("quota", "produce"))

        def latency(self, connection):
            is_writing = any(x._connection is connection for x in stage.requests("produce")[-1:])
            return 2 if cause == "slow link" and is_writing else 0.001

    stage = Stage(weather=Slow())
    stage.cluster.state.topics["out"].max_message_bytes = 2000
    sidecar = await started(stage)
    sidecar.emit = lambda _, records: {
        "out": Columns.from_rows([Row(-1, 1, b"", bytes(1500))] * len(records))
    }
    stage.send(values("a", 100), per_batch=100)
    await until(stage.is_caught_up, 3000)
    assert len(stage.written()) == 100
    assert {each.reason for each in aborts(sidecar)} == {Reason.TRANSACTION_TIMEOUT}


@simulated
async def test_aborts_that_go_on_are_a_stall_with_their_cause_and_back_off():
    stage = Stage(weather=(script := Script()))
    sidecar = await started(stage)
    script.errors["end_txn"] = [ErrorCode.producer_fenced] * 1000
    stage.send(values("a", 3))
    await asyncio.sleep(120)
    assert sidecar.stall().reason is Reason.PRODUCER_FENCED
    assert len(aborts(sidecar)) < 60
    script.errors.clear()
    await settle(stage)
    assert stage.written() == values("a", 3)


@simulated
async def test_a_stop_that_cannot_commit_leaves_no_transaction_open():
    stage = Stage(weather=(script := Script()))
    sidecar = await started(stage, shutdown_timeout=2)
    script.errors["txn_offset_commit"] = [ErrorCode.coordinator_load_in_progress] * 1000
    stage.send(values("a", 3))
    await until(lambda: stage.cluster.transactions.open)
    await sidecar.terminate()
    assert (stage.cluster.transactions.open, stage.written()) == ([], [])


@simulated
async def test_a_static_member_ends_what_its_last_process_left_open():
    stage = Stage(weather=(script := Script()))
    static = {"inlet": {"group_instance_id": "pod-0"}, "transaction_timeout": 600}
    first = await started(stage, **static)
    script.errors["end_txn"] = [ErrorCode.coordinator_load_in_progress] * 1000
    stage.send(values("a", 3))
    await until(lambda: stage.requests("end_txn"))
    first.network.is_dead = True
    first.task.cancel()
    await asyncio.sleep(1)
    script.errors.clear()
    await started(stage, **static)
    assert await until(stage.is_caught_up) < 1
    assert stage.written() == values("a", 3)
    assert list(stage.cluster.transactions.by_id) == ["p.s.pod-0"]


@simulated
async def test_at_least_once_waits_for_the_transaction_of_the_last_owner():
    stage = Stage(weather=SlowMarkers(5))
    stage.send(values("a", 3))
    first = await started(stage)
    await until(lambda: first.heard(TransactionEnded))
    await first.terminate()
    second = stage.start()
    await until(lambda: second.lanes)
    assert (second.lanes[0].committed, second.heard(Send)) == (3, [])


@pytest.mark.parametrize(
    ("newest", "settings", "cause"),
    [
        ({"txn_offset_commit": 2}, {}, "needs Kafka 2.5 or later: we need TxnOffsetCommit v3"),
        ({"offset_fetch": 6}, {}, "needs Kafka 2.5 or later: we need OffsetFetch v7"),
        ({"find_coordinator": 0}, {}, "needs Kafka 2.5 or later"),
        ({}, {"transaction_timeout": 1000}, "transaction.max.timeout.ms.*FLOW_TRANSACTION_TIMEOUT"),
    ],
)
@simulated
async def test_a_cluster_that_cannot_is_refused_before_the_group_is_joined(newest, settings, cause):
    stage = Stage(newest=newest)
    with pytest.raises(LogRefused, match=cause):
        await stage.start(**ONCE, **settings).task
    assert not stage.requests("join_group")


@simulated
async def test_a_coordinator_that_never_comes_is_named_with_its_likely_cause():
    stage = Stage(weather=(script := Script()))
    script.errors["init_producer_id"] = [ErrorCode.coordinator_not_available] * 20
    sidecar = stage.start(**ONCE)
    await asyncio.sleep(5)
    [why] = sidecar.runtime.not_ready()
    assert why.reason is Reason.NO_COORDINATOR
    assert "transaction.state.log.replication.factor" in why.message
    await until(lambda: not sidecar.runtime.not_ready())


@simulated
async def test_a_write_that_crosses_the_adding_of_a_partition_is_tried_again_at_once():
    stage = Stage(weather=(script := Script()))
    sidecar = await started(stage)
    for turn in range(20):
        script.errors["produce"] = [ErrorCode.not_enough_replicas] * 2
        stage.send(values(str(turn), 1))
        assert await until(stage.is_caught_up) < 0.2
    assert len(stage.written()) == 20 and not aborts(sidecar)
    await sidecar.terminate()
