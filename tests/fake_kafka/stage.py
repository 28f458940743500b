"""Real runtimes and Kafka clients on a fake cluster and a virtual clock, steered by a test."""

import asyncio
import functools
from dataclasses import replace
from random import Random

from sidecar.config.settings import Connection, Inlet, Outlet, Settings
from sidecar.kafka.client.client import Environment
from sidecar.kafka.transactional_log import open_log
from sidecar.records import Row
from sidecar.runtime.supervisor import Runtime
from tests.fake_kafka.cluster import Cluster
from tests.fake_kafka.server import Network
from tests.simulation import clock
from tests.support.batches import PLENTY, batch_of, queue_of, take_all


def simulated(test):
    """Run a coroutine test on the virtual clock."""

    @functools.wraps(test)
    def run(*arguments, **keywords):
        clock.run(test(*arguments, **keywords))

    return run


def now():
    return asyncio.get_running_loop().time()


async def until(condition, within=60):
    """Gives how many virtual seconds that took."""
    started = now()
    while not condition():
        assert now() - started < within, f"not within {within} s"
        await asyncio.sleep(0.01)
    return now() - started


class Sidecar:
    """With a streamlet that forwards every batch, unless its partition is in `held`."""

    protocol = "test"
    is_by_record = False

    def __init__(self, settings, cluster, open_stores=lambda log: None):
        self.network = Network(cluster)
        self.events, self.held, self._waiting = [], set(), []
        self.outlets = [outlet.name for outlet in settings.outlets]
        # Gives a batch's emits.
        self.emit = lambda number, records: dict.fromkeys(self.outlets, records)
        environment = Environment(
            self.network.connector, now, Random(len(cluster.transactions.by_id))
        )
        log = open_log(settings, environment)
        self.runtime = Runtime(settings, log, self, now, open_stores(log))
        self._stopped = asyncio.Event()
        self.task = asyncio.create_task(self.runtime.run(self.events.append))

    async def converse(self, listener):
        self._listener = listener
        listener.conversation_started(self)
        await self._stopped.wait()

    def send(self, batch_id, partition, records, entries, timer):
        self._waiting.append((partition.number, batch_id, records))
        asyncio.get_running_loop().call_soon(self.answer)

    def answer(self):
        for each in [each for each in self._waiting if each[0] not in self.held]:
            self._waiting.remove(each)
            self._listener.acknowledged(each[1], self.emit(each[0], each[2]))

    def drop_answer(self, batch_id):
        pass

    def drain(self, partition, seconds):
        pass

    def stop(self, reason):
        self._stopped.set()

    async def terminate(self):
        self.runtime.stop()
        await self.task

    @property
    def lanes(self):
        assert not self.task.done(), self.task.exception()
        return {lane.partition.number: lane for lane in self.runtime.snapshot().lanes}

    def stall(self, number=0):
        lane = self.lanes.get(number)
        return lane and lane.stall and lane.stall.failure

    def heard(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


class Stage:
    """The topics `in` and `out`, and the group `group`. Keywords go to the `Cluster`."""

    def __init__(self, partitions=1, out_partitions=1, brokers=1, **cluster):
        self.cluster = Cluster(brokers, **cluster)
        self.cluster.create_topic("in", partitions)
        self.cluster.create_topic("out", out_partitions)
        self.group = self.cluster.group("group")
        self.calls = []
        self.cluster.on_request = self.calls.append
        servers = tuple(broker.address for broker in self.cluster.brokers.values())
        self.connection = Connection(bootstrap_servers=servers, client_id="test")

    def start(self, inlet=None, outlet=None, **settings):
        """`inlet` and `outlet` replace fields of those."""
        reader = Inlet(name="in", topic="in", group="group", connection=self.connection)
        writer = Outlet(name="out", topic="out", connection=self.connection)
        ports = {
            "inlets": (replace(reader, **inlet or {}),),
            "outlets": (replace(writer, **outlet or {}),),
        }
        return Sidecar(Settings(pipeline="p", streamlet="s", **ports | settings), self.cluster)

    def send(self, values, number=0, topic="in", *, per_batch=10):
        """Each value is its own key."""
        log, values = self.cluster.partition(topic, number).log, list(values)
        for at in range(0, len(values), per_batch):
            some = enumerate(values[at : at + per_batch], log.end)
            log.append([batch_of([Row(offset, 1, value[:20], value) for offset, value in some])])

    def written(self, topic="out"):
        """As `read_committed` sees it."""
        logs = (each.log for each in self.cluster.state.topics[topic].partitions)
        fetches = (log.read(0, PLENTY, before=log.stable_end) for log in logs)
        queues = (queue_of(data, aborted=aborted) for data, aborted in fetches)
        return [row.value for queue in queues for row in take_all(queue)]

    def is_caught_up(self, topic="in"):
        ends = enumerate(each.log.end for each in self.cluster.state.topics[topic].partitions)
        return self.group.committed(topic) == dict(ends)

    def requests(self, api):
        return [call for call in self.calls if call.api == api]


def values(prefix, count, size=0):
    return [(b"%s %d " % (prefix.encode(), n)).ljust(size) for n in range(count)]
