"""One behaviour of the client, on Apache Kafka and on the simulation's fake cluster."""

import asyncio
import contextlib

from sidecar.config.settings import MIB, Inlet, Outlet, Settings
from sidecar.delivery.types import Fault, Partition
from sidecar.kafka.log import KafkaLog
from sidecar.records import Columns, Row
from tests.fake_kafka.either import TOPIC_MAX_BYTES, on_either_cluster
from tests.support.batches import queue_of, take_all

FIRST = Partition("in", 0)


class Member:
    """A log's listener, which queues up what it hears."""

    def __init__(self, log):
        self.log = log
        self.ends = {}
        self.may_let_go = asyncio.Event()
        self._heard = asyncio.Queue()

    async def write(self, *pairs):
        ended = asyncio.get_running_loop().create_future()
        self.log.write(emits(*pairs), print, ended.set_result)
        return await ended

    async def hears(self, what):
        name, *details = await self._heard.get()
        assert name == what, details
        return details

    async def fetch(self, offset, max_bytes=MIB):
        """The offsets of the readable records that one fetch brings, and where the next starts."""
        self.log.fetch(FIRST, offset, max_bytes)
        return await self.records(offset)

    async def records(self, offset):
        partition, asked, data, aborted = await self.hears("fetched")
        assert (partition, asked) == (FIRST, offset)
        queue = queue_of(data, position=offset, aborted=aborted)
        return [row.offset for row in take_all(queue)], queue.position

    async def drain(self, inlet, numbers, release):
        self._heard.put_nowait(("drain", numbers))
        await self.may_let_go.wait()
        release(numbers)

    def rebalanced(self, inlet):
        pass

    def end_seen(self, partition, end_offset):
        self.ends[partition] = end_offset

    def read_troubled(self, partition, failure):
        pass

    def __getattr__(self, name):
        return lambda *details, **_: self._heard.put_nowait((name, *details))


@contextlib.asynccontextmanager
async def joined(cluster):
    connection = cluster.connection
    inlet = Inlet(
        name="in",
        topic=cluster.input,
        group=cluster.group,
        connection=connection,
        heartbeat_interval=0.1,
    )
    outlet = Outlet(name="out", topic=cluster.output, connection=connection)
    settings = Settings(pipeline="p", streamlet="s", inlets=(inlet,), outlets=(outlet,))
    member = Member(KafkaLog(settings))
    async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        running = tasks.create_task(member.log.run(member))
        yield member
        running.cancel()
    await member.log.leave()


def emits(*pairs):
    return {"out": Columns.from_rows([Row(-1, -1, key, value) for key, value in pairs])}


@on_either_cluster
async def test_reading(cluster):
    cluster.produce(3)
    cluster.produce(2)
    async with joined(cluster) as member:
        await member.hears("assigned")
        # The first Kafka batch comes whole, however little is asked for and wherever in it.
        assert await member.fetch(0, max_bytes=1) == ([0, 1, 2], 3)
        assert await member.fetch(1) == ([1, 2, 3, 4], 5)
        assert member.ends[FIRST] == 5

        # A later request replaces an earlier one, and stands until there is something to read.
        member.log.fetch(FIRST, 0, MIB)
        member.log.fetch(FIRST, 5, MIB)
        cluster.produce(2, aborted=True)
        assert await member.records(5) == ([], 8)

        cluster.delete_before(3)
        member.log.fetch(FIRST, 2, MIB)
        assert await member.hears("data_lost") == [FIRST, 2, 3]
        member.log.fetch(FIRST, 100, MIB)
        assert await member.hears("data_lost") == [FIRST, 100, 3]


@on_either_cluster
async def test_the_group(cluster):
    cluster.produce(3)
    cluster.delete_before(1)
    async with joined(cluster) as first:
        _, epoch, starts, _ = await first.hears("assigned")
        epochs = dict.fromkeys(starts, epoch)
        assert starts == cluster.committed() == {0: 1, 1: 0}
        async with joined(cluster) as second:
            # Only the partition that moves is drained, and a commit still counts meanwhile.
            assert await first.hears("drain") == [[1]]
            await first.log.commit("in", {1: 7}, epochs, {})
            first.may_let_go.set()
            assert await first.hears("revoked") == ["in", [1]]
            assert (await second.hears("assigned"))[2] == {1: 7}
            await first.log.commit("in", {0: 2, 1: 9}, epochs, {})
            assert cluster.committed() == {0: 2, 1: 7}
        assert (await first.hears("assigned"))[2] == {1: 7}
        # It is ours again, but not without a break.
        await first.log.commit("in", {1: 9}, epochs, {})
        assert cluster.committed() == {0: 2, 1: 7}


@on_either_cluster
async def test_writing(cluster):
    # Of two partitions, the Java client puts the key "a" in the first and "d" in the second.
    keyed = [(b"a", b"1"), (b"d", b"2"), (b"a", b"3")]
    mixed = [(b"a", b"4"), (None, b"5"), (b"d", b"6")]
    async with joined(cluster) as member:
        await member.hears("assigned")
        log = member.log
        assert log.check(emits(*keyed)) is None
        assert log.check(emits(*mixed)).fault is Fault.STREAMLET
        assert log.check(emits((b"a", b"v" * TOPIC_MAX_BYTES))).fault is Fault.LIMIT
        assert await member.write(*keyed) is None
        assert cluster.written() == {0: [keyed[0], keyed[2]], 1: [keyed[1]]}

        # A refusal hands back exactly what was not written.
        refusal = await member.write(*mixed)
        handed_back = [row.value for row in refusal.unconfirmed["out"].rows()]
        assert (len(handed_back), b"5" in handed_back) == (2, True)
        # And the partition that refused takes the next write.
        assert await member.write((b"a", b"7"), (b"d", b"8")) is None
        written = [value for pairs in cluster.written().values() for _, value in pairs]
        assert sorted(handed_back + written) == [b"%d" % n for n in range(1, 9)]
