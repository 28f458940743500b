"""What a restore trusts and what it refuses, with the real client on a fake cluster."""

import asyncio
import struct

import pytest
from structlog.testing import capture_logs

from sidecar.delivery.types import Reason
from sidecar.kafka.consumer.commit_metadata import CommitMetadata
from sidecar.state import restore
from tests.fake_kafka.disk import Disk
from tests.fake_kafka.stage import simulated, until
from tests.fake_kafka.stateful import StatefulStage

FOR_EVER = struct.pack(">Bq", 1, 0)


async def run_through(stage, text, disk=None, **settings):
    sidecar = stage.start(disk, **settings)
    stage.ask(text)
    await until(stage.is_caught_up)
    await sidecar.terminate()
    return sidecar


async def stall_of(sidecar, reason, number=0):
    await until(lambda: sidecar.stall(number) and sidecar.stall(number).reason is reason)
    return sidecar.stall(number).message


@simulated
async def test_a_kept_disk_reads_only_the_tail_and_an_empty_one_everything():
    stage, disk = StatefulStage(), Disk()
    await run_through(stage, "a+ b+ c+", disk)
    await run_through(stage, "a+")
    kept = await run_through(stage, "a? b?", disk)
    empty = await run_through(stage, "a? b?")
    assert stage.told == "a=1 b=1 c=1 a=2 a=2 b=1 a=2 b=1"
    assert [each.store.records_read["changelog"] for each in (kept, empty)] == [1, 4]


@pytest.mark.parametrize("retention_since", [60_000, 86_400_000])
@pytest.mark.parametrize("topic", ["changelog", "rows"])
@simulated
async def test_a_disk_that_has_missed_a_deletion_which_is_now_gone_is_not_trusted(
    topic, retention_since
):
    stage, disk = StatefulStage(topic_settings={"delete.retention.ms": 60_000}), Disk()
    stage.put("rows", [(b"a", b"!")])
    await run_through(stage, "a+", disk)
    if topic == "rows":
        stage.put("rows", [(b"a", None)])
        stage.put("rows", [(b"b", b"!")])
    else:
        await run_through(stage, "a-")
    await asyncio.sleep(61)
    stage.cluster.partition(topic).log.compact(deletions_before_ms=10**9)
    stage.cluster.state.topics[topic].settings = {"delete.retention.ms": retention_since}
    await run_through(stage, "a?", disk)
    assert stage.told.split()[-1] == ("a=1" if topic == "rows" else "a=0!")


async def hold_up_a_restore(stage, topic, prefix, value):
    """It has read `a` when its deletion is compacted away, and then waits for the rest."""
    log = stage.cluster.partition(topic).log
    stage.put(topic, [(prefix + b"a", value), (prefix + b"old", value)])
    for number in range(3):
        stage.put(topic, [(prefix + b"%d" % number, value.ljust(600_000))])
    stage.put(topic, [(prefix + b"a", None), (prefix + b"old", value)])
    stage.put(topic, [(prefix + b"last", value)])
    stage.cluster.weather.read_time = lambda name, number: 0.9 if name == topic else 0
    stage.group.offsets["in", 0] = 0, -1, ""
    sidecar = stage.start()
    stage.ask("a?")
    await until(lambda: sidecar.store and sidecar.store.records_read.get(topic))
    log.compact(deletions_before_ms=10**9)
    return sidecar


CACHED = [("changelog", b"state/count/", FOR_EVER + b"7"), ("rows", b"", b"!")]


@pytest.mark.parametrize(("topic", "prefix", "value"), CACHED, ids=["changelog", "rows"])
@simulated
async def test_a_restore_that_compaction_overtakes_starts_again(topic, prefix, value):
    stage = StatefulStage(topic_settings={"delete.retention.ms": 1000})
    sidecar = await hold_up_a_restore(stage, topic, prefix, value)
    await asyncio.sleep(1)
    stage.cluster.weather.read_time = lambda *place: 0
    await until(stage.is_caught_up)
    assert stage.told == "a=0"
    await sidecar.terminate()


@simulated
async def test_a_changelog_that_is_never_read_while_deletions_last_stalls_until_they_do():
    stage = StatefulStage(topic_settings={"delete.retention.ms": 1000})
    sidecar = await hold_up_a_restore(stage, *CACHED[0])
    assert "delete.retention.ms" in await stall_of(sidecar, Reason.CHANGELOG_UNUSABLE)
    stage.cluster.state.topics["changelog"].settings = {"delete.retention.ms": 60_000}
    await until(stage.is_caught_up)
    assert stage.told == "a=0"
    await sidecar.terminate()


@simulated
async def test_a_table_that_keeps_no_deletions_is_read_all_the_same():
    stage = StatefulStage(topic_settings={"delete.retention.ms": 0})
    stage.put("rows", [(b"a", b"old")])
    stage.put("rows", [(b"a", b"!")])
    stage.put("rows", [(b"b", b"!")])
    stage.cluster.partition("rows").log.compact(deletions_before_ms=10**9)
    sidecar = stage.start()
    await until(sidecar.is_running)
    stage.put("rows", [(b"c", b"!")])
    await until(lambda: sidecar.store.records_read["rows"] == 3)
    stage.ask("a? c?")
    await until(stage.is_caught_up)
    assert (stage.told, sidecar.store.records_read["rows"]) == ("a=0! c=0!", 3)
    await sidecar.terminate()


@simulated
async def test_such_a_table_is_not_read_for_ever_though_it_is_busy():
    stage = StatefulStage(topic_settings={"delete.retention.ms": 0})
    stage.cluster.weather.read_time = lambda name, number: 0.9 if name == "rows" else 0

    def write_and_compact():
        for key in (b"a", b"a", b"b"):
            stage.put("rows", [(key, b"!")])
        stage.cluster.partition("rows").log.compact(deletions_before_ms=10**9)

    write_and_compact()
    sidecar = stage.start()
    for step in range(40):
        await asyncio.sleep(0.5)
        write_and_compact()
        assert step < 20 or sidecar.is_running()
    await sidecar.terminate()


@simulated
async def test_a_table_that_is_not_compacted_is_warned_of_once():
    stage = StatefulStage()
    stage.cluster.state.topics["rows"].is_compacted = False
    with capture_logs() as lines:
        sidecar = stage.start()
        await asyncio.sleep(60)
    assert sidecar.is_running()
    await sidecar.terminate()
    assert sum("a table is not compacted" in line["event"] for line in lines) == 1


@simulated
async def test_a_table_that_compaction_overtakes_while_it_is_followed_is_read_again():
    stage = StatefulStage(topic_settings={"delete.retention.ms": 3000})
    stage.put("rows", [(b"a", b"!")])
    sidecar = stage.start()
    await until(sidecar.is_running)
    stage.cluster.weather.read_time = lambda name, number: 60 if name == "rows" else 0
    stage.put("rows", [(b"a", None)])
    stage.put("rows", [(b"b", b"!")])
    await asyncio.sleep(4)
    stage.cluster.partition("rows").log.compact(deletions_before_ms=10**9)
    stage.cluster.weather.read_time = lambda *place: 0
    await until(lambda: sidecar.store.records_read["rows"] == 2 and sidecar.is_running())
    stage.ask("a? b?")
    await until(stage.is_caught_up)
    assert stage.told == "a=0 b=0!"
    await sidecar.terminate()


@simulated
async def test_a_disk_is_trusted_however_old_it_is_if_nothing_has_been_compacted_since():
    stage, disk = StatefulStage(topic_settings={"delete.retention.ms": 60_000}), Disk()
    sidecar = stage.start(disk)
    stage.ask("a+ b+")
    await asyncio.sleep(200)
    await sidecar.terminate()
    await run_through(stage, "a+")
    assert (await run_through(stage, "a?", disk)).store.records_read["changelog"] == 1


@simulated
async def test_a_deposed_leader_cannot_cut_a_restore_short():
    stage = StatefulStage(brokers=2)
    cluster, deposed = stage.cluster, stage.cluster.brokers[1]
    cluster.move_coordinator(2)
    for topic in ("in", "out", "rows"):
        cluster.elect(cluster.partition(topic), 2)
    await run_through(stage, "a+")
    deposed.cut_off()
    cluster.elect(cluster.partition("changelog"), 2)
    deposed.is_down = True
    await run_through(stage, "a+")

    deposed.is_down = False
    cluster.brokers[2].described = deposed.state
    sidecar = stage.start()
    stage.ask("a+")
    await asyncio.sleep(8)
    assert not sidecar.batches
    cluster.brokers[2].recover()
    await until(stage.is_caught_up)
    assert stage.told == "a=1 a=2 a=3"
    await sidecar.terminate()


@simulated
async def test_a_changelog_that_was_cut_short_stalls_until_the_loss_is_accepted():
    stage, disk = StatefulStage(), Disk()
    await run_through(stage, "a+", disk)
    end = stage.cluster.partition("changelog").log.end
    await run_through(stage, "a+", disk)
    stage.cluster.elect(stage.cluster.partition("changelog"), 1, truncate_to=end)
    stage.ask("a+")
    sidecar = stage.start(disk)
    assert f"ends at offset {end}" in await stall_of(sidecar, Reason.STATE_LOST)
    await sidecar.terminate()
    await run_through(stage, "a+", disk, on_data_loss="continue")
    await run_through(stage, "a+")
    assert stage.told == "a=1 a=2 a=2 a=3 a=4"


@simulated
async def test_a_new_changelog_and_a_reset_start_afresh_whatever_is_on_the_disk():
    stage, disk = StatefulStage(), Disk()
    await run_through(stage, "a+", disk)
    stage.cluster.delete_topic("changelog")
    stage.cluster.create_topic("changelog", is_compacted=True)
    stage.group.offsets["in", 0] = 0, -1, ""
    await run_through(stage, "a+", disk)
    assert stage.told == "a=1 a=1 a=2"


@simulated
async def test_state_with_a_group_that_had_no_offsets_stalls_until_they_are_given():
    stage = StatefulStage()
    await run_through(stage, "a+")
    offset = stage.group.offsets.pop(("in", 0))[0]
    for _ in range(2):
        sidecar = stage.start()
        assert "had no offsets" in await stall_of(sidecar, Reason.CHANGELOG_UNUSABLE)
        assert sidecar.runtime.not_ready()
        await sidecar.terminate()
    stage.group.offsets["in", 0] = offset, -1, ""
    await run_through(stage, "a+")
    assert stage.told == "a=1 a=2"


@pytest.mark.parametrize("topic", ["more", "rows", "changelog"])
@simulated
async def test_unequal_partition_counts_stall_until_they_are_equal(topic):
    stage = StatefulStage(2)
    stage.cluster.create_topic("more", 2)
    del stage.cluster.state.topics[topic].partitions[1]
    sidecar = stage.start(inlets=("in", "more"))
    stage.ask("a+", 0)
    stage.ask("b+", 1)
    await until(lambda: sidecar.stall(0) and sidecar.stall(1))
    assert f"{topic} has 1" in sidecar.failure(0).message
    assert Reason.PARTITION_COUNT in [each.reason for each in sidecar.runtime.not_ready()]
    stage.cluster.add_partitions(topic, 2)
    await until(stage.is_caught_up)
    assert sorted(stage.told.split()) == ["a=1", "b=1"]
    await sidecar.terminate()


@simulated
async def test_partitions_that_are_added_everywhere_stall_even_a_new_sidecar():
    stage = StatefulStage()
    running = stage.start()
    stage.ask("a+")
    await until(stage.is_caught_up)
    for topic in ("in", "rows", "changelog"):
        stage.cluster.add_partitions(topic, 2)
    stage.ask("a+", 1)
    assert "written for 1 partitions and now has 2" in await stall_of(
        running, Reason.PARTITION_COUNT, 1
    )
    assert running.failure(0).reason is Reason.PARTITION_COUNT
    await running.terminate()
    new = stage.start()
    await stall_of(new, Reason.PARTITION_COUNT, 1)
    assert stage.told == "a=1"
    await new.terminate()


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        (b"state/count/a", b"\x02" + FOR_EVER, "is in version 2 of the format"),
        (b"state/count/a", b"1", "was not written by a sidecar"),
        (b"cart-17", FOR_EVER, "was not written by a sidecar"),
        (b"cart-17", None, "was not written by a sidecar"),
    ],
)
@simulated
async def test_a_record_that_is_not_of_this_format_stalls_and_is_named(key, value, said):
    stage = StatefulStage()
    stage.put_state([(b"state/count/b", FOR_EVER + b"1"), (key, value)])
    stage.ask("a+")
    sidecar = stage.start()
    assert f"the record at offset 1 {said}" in await stall_of(sidecar, Reason.CHANGELOG_UNUSABLE)
    await sidecar.terminate()


@pytest.mark.parametrize(("retention", "is_fit"), [(-1, True), (604_800_000, False)])
@simulated
async def test_a_changelog_may_be_set_to_delete_only_if_it_never_does(retention, is_fit):
    stage = StatefulStage()
    sidecar = stage.start()
    await until(sidecar.is_running)
    settings = {"cleanup.policy": "compact,delete", "retention.ms": retention}
    stage.cluster.state.topics["changelog"].settings = settings
    await asyncio.sleep(15)
    assert sidecar.is_running() == is_fit
    await sidecar.terminate()


@simulated
async def test_a_partition_that_is_restoring_shows_its_progress_and_holds_up_no_other():
    stage = StatefulStage(2)
    stage.put_state([(b"state/count/%d" % n, FOR_EVER + b"7") for n in range(100_000)], 1)
    stage.cluster.weather.latency = lambda connection: 0.001
    stage.cluster.weather.read_time = lambda *place: 0.9 if place == ("changelog", 1) else 0
    sidecar = stage.start()
    stage.ask("99999+", 1)
    stage.ask("a+", 0)
    await until(lambda: stage.told == "a=1" and sidecar.store.records_read["changelog"])
    assert sidecar.is_running(0) and sidecar.lanes[1].is_restoring and not sidecar.stall(1)
    assert 0 < sidecar.store.tasks[1].remaining < 100_000
    await until(lambda: stage.told == "a=1 99999=8")
    await sidecar.terminate()


@simulated
async def test_many_partitions_with_large_batches_are_restored_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(restore, "_MAX_HELD_BYTES", 100_000)
    stage, held = StatefulStage(20), []
    for number in range(20):
        stage.put_state(
            [(b"state/count/%d" % n, FOR_EVER + bytes(90)) for n in range(1000)],
            number,
        )
    disk = Disk()
    sidecar = stage.start(disk)
    disk.write = lambda *_: held.append(sidecar.runtime._stores._restores.held_bytes)
    await until(lambda: sidecar.is_running(*range(20)))
    assert sidecar.store.records_read["changelog"] == 20_000
    assert 100_000 < max(held) < 200_000
    await sidecar.terminate()


@simulated
async def test_a_batch_is_cut_where_its_state_would_outgrow_a_message():
    stage = StatefulStage()
    sidecar = stage.start(message_max_bytes=65_536, record_max_bytes=64_000)
    sidecar.padding = 20_000
    for _ in range(2):
        stage.ask(" ".join(f"{n}+" for n in range(40)))
        await until(stage.is_caught_up)
    assert stage.told.split()[40:] == [f"{n}=2" for n in range(40)]
    sizes = [x.nbytes + sum(each.payload_bytes for _, each in xs) for x, xs in sidecar.batches]
    assert 60_000 < max(sizes) <= 64_000
    await sidecar.terminate()


@simulated
async def test_tables_alone_need_no_changelog_and_no_transactions():
    stage = StatefulStage()
    stage.cluster.delete_topic("changelog")
    stage.put("rows", [(b"a", b"!"), (b"b", b"!"), (b"b", None), (None, b"no key")])
    sidecar = stage.start(has_state=False)
    stage.ask("a? b?")
    await until(stage.is_caught_up)

    # A table that is replaced is read again from its start.
    stage.cluster.delete_topic("rows")
    stage.cluster.create_topic("rows", is_compacted=True)
    stage.put("rows", [(b"b", b"!!")])
    await until(lambda: sidecar.store.records_read["rows"] == 5 and sidecar.is_running())
    stage.ask("a? b?")
    await until(stage.is_caught_up)
    assert stage.told == "a=0! b=0 a=0 b=0!!"
    assert not stage.requests("end_txn")
    await sidecar.terminate()


@simulated
async def test_a_partition_that_has_left_is_dropped_from_the_disk_in_time():
    stage = StatefulStage(2)
    first = stage.start()
    stage.ask("a+", 0)
    stage.ask("b+", 1)
    await until(stage.is_caught_up)
    second = stage.start()
    await until(lambda: second.is_running(1))

    def keys():
        return sorted(key[-1:] for key in first.disk.contents if b"state/count" in key)

    await asyncio.sleep(300)
    assert keys() == [b"a", b"b"]
    await until(lambda: keys() == [b"a"], within=400)
    await asyncio.gather(first.terminate(), second.terminate())


@simulated
async def test_a_rollout_that_adds_an_inlet_gives_each_number_one_owner():
    stage = StatefulStage(4)
    stage.cluster.create_topic("added", 4)
    old = stage.start()
    await until(lambda: old.is_running(0, 1, 2, 3))
    new = stage.start(inlets=("added", "in"))
    for number in range(4):
        stage.ask(f"{number}+", number)
        stage.ask(f"{number}+", number, "added")
    await until(lambda: len(old.store.tasks) == len(new.store.tasks) == 2 and stage.is_caught_up())
    assert {x.number for x in old.store.tasks}.isdisjoint(x.number for x in new.store.tasks)
    await old.terminate()
    await until(lambda: len(stage.told.split()) == 8)
    assert sorted(stage.told.split()) == [f"{n}={count}" for n in range(4) for count in (1, 2)]
    await new.terminate()


def test_the_commits_word_for_state_is_read_back_and_left_out_without_one():
    for text in ("flow-state=cluster/0a1b/6/1234", "flow-state=//6/0", "flow-skip=3@4"):
        assert str(CommitMetadata.read(text)) == text
