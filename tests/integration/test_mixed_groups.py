"""A sidecar in one group with other clients that rebalance a few partitions at a time."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, KafkaException

from tests.support.java_client import CLASSIC, JavaClient, printed_records
from tests.support.kafka import Record, values
from tests.support.wait import wait_until

pytestmark = pytest.mark.heavy

ASSIGNOR = "partition.assignment.strategy"
JAVA_STICKY = CLASSIC | {ASSIGNOR: "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"}
LIBRDKAFKA_STICKY = CLASSIC | {ASSIGNOR: "cooperative-sticky"}
NEW_PROTOCOL = {"group.protocol": "consumer"}


@contextlib.contextmanager
def java(stage, settings):
    """Both kinds of peer give a function that fails if they have died, or else their values."""
    client, topic = JavaClient(stage.kafka, stage.processes, stage.folder), stage.topics["in"]
    child = client.start_consumer(stage.group(), topic, settings)

    def consumed():
        assert child.running, f"the Java consumer died: {child.output[-1000:]}"
        return values(printed_records(child)[topic])

    yield consumed
    child.stop()


@contextlib.contextmanager
def librdkafka(stage, settings):
    own = {"group.id": stage.group(), "auto.offset.reset": "earliest"}
    config = {**stage.kafka.config, **own, "auto.commit.interval.ms": 100, **settings}
    seen, stopping = [], threading.Event()

    def consume():
        with contextlib.closing(Consumer(config)) as consumer:
            consumer.subscribe([stage.topics["in"]])
            while not stopping.is_set():
                for message in consumer.consume(100, 0.05):
                    if message.error():
                        raise KafkaException(message.error())
                    seen.append(message.value())

    def consumed():
        assert not running.done(), f"the librdkafka consumer died: {running.exception()}"
        return list(seen)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(consume)
        try:
            yield consumed
        finally:
            stopping.set()


class Traffic:
    """Rounds of ten records for each of four partitions."""

    def __init__(self, stage):
        self._stage, self._numbers = stage, itertools.count()

    def send_and_finish(self):
        self._stage.send([Record(b"%d" % next(self._numbers), partition=n % 4) for n in range(40)])
        self._stage.wait_until_committed()

    def assert_each_once(self, theirs, *, our_share):
        ours = values(self._stage.read())
        assert sorted(map(int, ours + theirs)) == list(range(120))
        assert len(ours) == our_share


def wait_for_half(sidecar, consumed):
    def has_half():
        consumed()
        return len(sidecar.partitions()) == 2

    wait_until(has_half, lambda: f"two partitions in {sidecar.status()}")


@pytest.mark.parametrize(
    ("peer", "settings"),
    [(java, NEW_PROTOCOL), (java, JAVA_STICKY), (librdkafka, LIBRDKAFKA_STICKY)],
    ids=["java-consumer-protocol", "java-sticky", "librdkafka-sticky"],
)
def test_a_consumer_joins_a_sidecar_takes_half_and_gives_it_back(
    new_stage, scripted, peer, settings
):
    stage = new_stage({"in": 4})
    traffic = Traffic(stage)
    scripted(stage.port)
    # The first member of a classic group leads it, and so assigns for both.
    sidecar = stage.start_sidecar()
    traffic.send_and_finish()

    with peer(stage, settings) as consumed:
        wait_for_half(sidecar, consumed)
        traffic.send_and_finish()
        theirs = consumed()

    wait_until(lambda: len(sidecar.partitions()) == 4, "all four partitions")
    traffic.send_and_finish()
    traffic.assert_each_once(theirs, our_share=100)


@pytest.mark.parametrize(
    ("peer", "settings"),
    [(java, JAVA_STICKY), (librdkafka, LIBRDKAFKA_STICKY)],
    ids=["java-sticky", "librdkafka-sticky"],
)
def test_a_sidecar_joins_a_consumer_takes_half_and_gives_it_back(
    new_stage, scripted, peer, settings
):
    stage = new_stage({"in": 4})
    traffic = Traffic(stage)
    scripted(stage.port)

    with peer(stage, settings) as consumed:
        traffic.send_and_finish()
        sidecar = stage.start_sidecar()
        wait_for_half(sidecar, consumed)
        traffic.send_and_finish()
        assert sidecar.child.stop() == 0
        traffic.send_and_finish()
        traffic.assert_each_once(consumed(), our_share=20)
