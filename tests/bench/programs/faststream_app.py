"""A FastStream application on its confluent-kafka broker, with a batch subscriber."""

import uvloop
from faststream import AckPolicy, FastStream
from faststream.confluent import KafkaBroker
from job import is_large, librdkafka_consumer, librdkafka_producer, read_job, with_tax

job = read_job()
# It waits for each batch's writes before it takes the next, so a long linger would idle it.
job.linger_ms = min(job.linger_ms, 5)
broker = KafkaBroker(
    job.brokers,
    config=librdkafka_consumer() | librdkafka_producer(job),
    acks="all",
    enable_idempotence=True,
    partitioner="murmur2_random",
    compression_type=job.compression,
    linger_ms=job.linger_ms,
    allow_auto_create_topics=False,
    # No log line, validation or dependency injection for each message.
    logger=None,
    apply_types=False,
)
out, large = job.outputs["out"], job.outputs.get("large")
routes, transforms = job.work == "route", job.work == "transform"


async def undecoded(batch):
    return batch.raw_message


@broker.subscriber(
    job.input,
    group_id=job.group,
    auto_offset_reset="earliest",
    ack_policy=AckPolicy.ACK,
    batch=True,
    max_records=2000,
    # How long it waits for a batch to fill.
    polling_interval=0.1 if job.linger_ms else 0.001,
    decoder=undecoded,
    no_reply=True,
)
async def handle(messages):
    writes = []
    for message in messages:
        value = with_tax(message.value()) if transforms else message.value()
        topic = large if routes and is_large(value) else out
        headers = {k: v.decode() for k, v in message.headers()} if job.headers else None
        writes.append(
            await broker.publish(
                value,
                topic,
                key=message.key(),
                headers=headers,
                # Or it would make a UUID for each.
                correlation_id="-",
                no_confirm=True,
            )
        )
    for write in writes:
        await write


uvloop.run(FastStream(broker, logger=None).run())
