"""A hand-written loop on aiokafka and uvloop."""

import asyncio
import signal
import time

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from job import COMMIT_INTERVAL, is_large, read_job, with_tax


async def main(job):
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    consumer = AIOKafkaConsumer(
        job.input,
        bootstrap_servers=job.brokers,
        group_id=job.group,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
    )
    producer = AIOKafkaProducer(
        bootstrap_servers=job.brokers,
        acks="all",
        enable_idempotence=True,
        compression_type=None if job.compression == "none" else job.compression,
        linger_ms=min(job.linger_ms, 5),
        max_batch_size=512 * 1024,
    )
    out, large = job.outputs["out"], job.outputs.get("large")
    routes, transforms = job.work == "route", job.work == "transform"
    writes = []

    async def commit():
        await producer.flush()
        for write in writes:
            await write
        writes.clear()
        await consumer.commit()

    async with consumer, producer:
        commit_at = time.monotonic() + COMMIT_INTERVAL
        while not stopping.is_set():
            for records in (await consumer.getmany(timeout_ms=100, max_records=2000)).values():
                for record in records:
                    value = with_tax(record.value) if transforms else record.value
                    topic = large if routes and is_large(value) else out
                    headers = list(record.headers) if job.headers else None
                    writes.append(await producer.send(topic, value, record.key, headers=headers))
            # Neither call yields while it has records or room, and the sender needs its turn.
            await asyncio.sleep(0)
            if writes and time.monotonic() > commit_at:
                await commit()
                commit_at = time.monotonic() + COMMIT_INTERVAL
        await commit()


uvloop.run(main(read_job()))
