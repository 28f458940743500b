"""A hand-written loop on confluent-kafka: the one to beat."""

import signal
import threading
import time
from functools import partial

from confluent_kafka import Consumer, KafkaException, Producer
from job import (
    COMMIT_INTERVAL,
    is_large,
    librdkafka_consumer,
    librdkafka_producer,
    read_job,
    with_tax,
)

# Small enough to stay in the cache: 2,000 took more CPU, and `produce_batch` took no less.
BATCH = 500
# Below librdkafka's limits by more than a batch, so that `produce` never finds the queue full.
MAX_QUEUED = 90_000


def fail(error, _message):
    raise KafkaException(error)


def batch_handler(job, produce):
    """A loop for each kind of work, so that no record pays for a choice or a call."""
    out, large = job.outputs["out"], job.outputs.get("large")

    def forward(messages):
        for message in messages:
            produce(out, message.value(), message.key())

    def forward_with_headers(messages):
        for message in messages:
            produce(out, message.value(), message.key(), headers=message.headers())

    def route(messages):
        for message in messages:
            value = message.value()
            produce(large if is_large(value) else out, value, message.key())

    def transform(messages):
        for message in messages:
            produce(out, with_tax(message.value()), message.key())

    handlers = {"forward": forward, "route": route, "transform": transform}
    return forward_with_headers if job.headers else handlers[job.work]


def in_transactions(consumer, producer):
    """Gives what commits. A rebalance would need more care, and there is none here."""

    def commit():
        offsets = [each for each in consumer.position(consumer.assignment()) if each.offset >= 0]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        producer.commit_transaction()
        producer.begin_transaction()

    producer.init_transactions()
    producer.begin_transaction()
    return commit


def main(job):
    def commit(*, asynchronous=True):
        # One flush a second keeps commits behind writes, and is cheaper than a callback a record.
        producer.flush()
        consumer.commit(asynchronous=asynchronous)

    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    brokers = {"bootstrap.servers": job.brokers}
    group = {"group.id": job.group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer(brokers | group | librdkafka_consumer())
    settings = {"on_delivery": fail, "delivery.report.only.error": True}
    if job.transaction_seconds:
        # It waits this long for the last transaction's markers, and by default 100 ms.
        settings |= {"transactional.id": job.group, "retry.backoff.ms": 2}
    producer = Producer(brokers | settings | librdkafka_producer(job))
    handle = batch_handler(job, producer.produce)
    interval, last_commit = COMMIT_INTERVAL, partial(commit, asynchronous=False)
    if job.transaction_seconds:
        interval = job.transaction_seconds
        commit = last_commit = in_transactions(consumer, producer)
    consumer.subscribe([job.input])

    uncommitted, commit_at = False, time.monotonic() + interval
    while not stopping.is_set():
        # `consume` with a timeout would wait for a full batch, so `poll` does the waiting.
        messages = consumer.consume(BATCH, 0)
        if not messages and (first := consumer.poll(0.1)) is not None:
            messages = [first]
        if messages:
            # An error event has no value, and the output check would show it.
            handle(messages)
            uncommitted = True
        producer.poll(0)
        while len(producer) > MAX_QUEUED:
            producer.poll(0.005)
        if uncommitted and time.monotonic() > commit_at:
            commit()
            uncommitted, commit_at = False, time.monotonic() + interval
    if uncommitted:
        last_commit()
    consumer.close()


main(read_job())
