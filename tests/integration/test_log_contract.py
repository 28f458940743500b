"""One behaviour for two logs: `KafkaLog` on a real broker, and the simulation's `MemoryLog`."""

import asyncio
import contextlib
from collections import defaultdict

import pytest
from confluent_kafka import TopicPartition

from sidecar.config.settings import MIB, Connection, Inlet, Outlet, Settings
from sidecar.delivery.terms import Fault, Partition
from sidecar.kafka.log import KafkaLog
from sidecar.records import Columns, Row
from sidecar.records.layout import TRANSACTIONAL
from sidecar.runtime.log import CommitFailed, WriteRefused
from tests.simulation.broker import Group, Shelf, Sink
from tests.simulation.log import MemoryLog, Weather
from tests.support.batches import batch_of, marker, numbered, queue_of, take_all
from tests.support.kafka import Record, unique

FIRST = Partition("in", 0)
TOPIC_MAX_BYTES = 5000


class InMemory:
    """An inlet and an outlet with two partitions each. The outlet is compacted."""

    def __init__(self):
        self._shelf = Shelf()
        self._group = Group([self._shelf, Shelf()], Weather())
        self._written = defaultdict(list)
        self._sink = Sink(2, TOPIC_MAX_BYTES, self._appended, is_compacted=True)

    def new_log(self):
        return MemoryLog(unique(), {"in": self._group}, {"out": self._sink}, Weather())

    def produce(self, count, *, aborted=False):
        base = self._shelf.end
        rows = numbered(*range(base, base + count))
        if aborted:
            batch = batch_of(rows, attributes=TRANSACTIONAL, producer_id=7)
            end = base + count
            self._shelf.append([batch, marker(7, end, commit=False)], [(7, base, end)])
        else:
            self._shelf.append([batch_of(rows)])

    def delete_before(self, offset):
        self._shelf.start = offset

    def committed(self):
        return self._group.committed

    def written(self):
        return self._written

    def _appended(self, number, records):
        self._written[number] += [(row.key, row.value) for row in records.rows()]


class OnKafka:
    def __init__(self, kafka):
        self._kafka = kafka
        self._in, self._group = kafka.create_topic("in", 2), unique("group")
        config = {"cleanup.policy": "compact", "max.message.bytes": TOPIC_MAX_BYTES}
        self._out = kafka.create_topic("out", 2, config)

    def new_log(self):
        host, port = self._kafka.bootstrap_servers.split(",")[0].rsplit(":", 1)
        connection = Connection(bootstrap_servers=((host, int(port)),), client_id=unique())
        inlet = Inlet(
            name="in",
            topic=self._in,
            group=self._group,
            connection=connection,
            heartbeat_interval=0.1,
        )
        outlet = Outlet(name="out", topic=self._out, connection=connection)
        return KafkaLog(Settings(pipeline="p", streamlet="s", inlets=(inlet,), outlets=(outlet,)))

    def produce(self, count, *, aborted=False):
        """As one Kafka batch."""
        if not aborted:
            records = [Record(b"v" * 10)] * count
            self._kafka.produce(self._in, records, partition=0, config={"linger.ms": 5000})
            return
        producer = self._kafka.producer({"transactional.id": unique()})
        producer.init_transactions(60)
        producer.list_topics(self._in, timeout=60)
        producer.begin_transaction()
        for _ in range(count):
            producer.produce(self._in, b"v", partition=0)
        producer.flush(60)
        producer.abort_transaction(60)

    def delete_before(self, offset):
        for deleted in self._kafka.admin.delete_records(
            [TopicPartition(self._in, 0, offset)]
        ).values():
            deleted.result(60)

    def committed(self):
        return self._kafka.committed(self._group, self._in)

    def written(self):
        written = defaultdict(list)
        for record in self._kafka.read(self._out):
            written[record.partition].append((record.key, record.value))
        return written


class Member:
    """A log's listener, which queues up what it hears."""

    def __init__(self, log):
        self.log = log
        self.ends = {}
        self.may_let_go = asyncio.Event()
        self._heard = asyncio.Queue()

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

    async def drain(self, inlet):
        self._heard.put_nowait(("drain",))
        await self.may_let_go.wait()

    def end_seen(self, partition, end_offset):
        self.ends[partition] = end_offset

    def read_troubled(self, partition, failure):
        pass

    def __getattr__(self, name):
        return lambda *details: self._heard.put_nowait((name, *details))


@contextlib.asynccontextmanager
async def joined(cluster):
    member = Member(cluster.new_log())
    async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        running = tasks.create_task(member.log.run(member))
        yield member
        running.cancel()
    await member.log.leave()


@pytest.fixture(params=["memory", "kafka"])
def cluster(request):
    return InMemory() if request.param == "memory" else OnKafka(request.getfixturevalue("kafka"))


def emits(*pairs):
    return {"out": Columns.from_rows([Row(-1, -1, key, value) for key, value in pairs])}


def test_reading(cluster):
    async def scenario():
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
            for offset in (2, 100):
                member.log.fetch(FIRST, offset, MIB)
                assert await member.hears("out_of_range") == [FIRST, offset, 3]

    cluster.produce(3)
    cluster.produce(2)
    asyncio.run(scenario())


def test_the_group(cluster):
    async def scenario():
        async with joined(cluster) as first:
            _, epoch, starts = await first.hears("assigned")
            assert starts == cluster.committed() == {0: 1, 1: 0}
            async with joined(cluster) as second:
                # The rebalance waits for the drain, during which a commit still counts.
                await first.hears("drain")
                await first.log.commit("in", epoch, {0: 2})
                first.may_let_go.set()
                await first.hears("revoked")
                _, _, mine = await first.hears("assigned")
                _, _, theirs = await second.hears("assigned")
                assert (len(mine), len(theirs), {**mine, **theirs}) == (1, 1, {0: 2, 1: 0})
                with pytest.raises(CommitFailed):
                    await first.log.commit("in", epoch, {0: 3})
            await first.hears("drain")
            await first.hears("revoked")
            assert (await first.hears("assigned"))[2] == cluster.committed() == {0: 2, 1: 0}

    cluster.produce(3)
    cluster.delete_before(1)
    asyncio.run(scenario())


def test_writing(cluster):
    # Of two partitions, the Java client puts the key "a" in the first and "d" in the second.
    keyed = [(b"a", b"1"), (b"d", b"2"), (b"a", b"3")]
    mixed = [(b"a", b"4"), (None, b"5"), (b"d", b"6")]

    async def scenario():
        async with joined(cluster) as member:
            await member.hears("assigned")
            log = member.log
            assert log.check(emits(*keyed)) is None
            assert log.check(emits(*mixed)).fault is Fault.STREAMLET
            assert log.check(emits((b"a", b"v" * TOPIC_MAX_BYTES))).fault is Fault.LIMIT
            await log.write(emits(*keyed), print)
            assert cluster.written() == {0: [keyed[0], keyed[2]], 1: [keyed[1]]}

            # A refusal hands back exactly what was not written.
            with pytest.raises(WriteRefused) as refusal:
                await log.write(emits(*mixed), print)
            handed_back = [row.value for row in refusal.value.unconfirmed["out"].rows()]
            written = [value for pairs in cluster.written().values() for _, value in pairs]
            assert (len(handed_back), b"5" in handed_back) == (2, True)
            assert sorted(handed_back + written) == [b"%d" % n for n in range(1, 7)]

    asyncio.run(scenario())
