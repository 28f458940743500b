"""A Quix Streams application. Values stay bytes, so it parses no more than the others do."""

from job import is_large, librdkafka_consumer, librdkafka_producer, read_job, with_tax
from quixstreams import Application


def count(value, state):
    n = state.get("count", 0) + 1
    state.set("count", n)
    return b"%d" % n


job = read_job()
in_transactions = {
    "processing_guarantee": "exactly-once",
    "commit_interval": job.transaction_seconds,
}
app = Application(
    broker_address=job.brokers,
    consumer_group=job.group,
    auto_offset_reset="earliest",
    # For the changelog.
    auto_create_topics=job.work == "count",
    consumer_extra_config=librdkafka_consumer(),
    producer_extra_config=librdkafka_producer(job),
    consumer_poll_timeout=0.1,
    loglevel="WARNING",
    **(in_transactions if job.transaction_seconds else {}),
)
topics = {port: app.topic(name, value_serializer="bytes") for port, name in job.outputs.items()}
frame = app.dataframe(app.topic(job.input, value_deserializer="bytes"))
if job.work == "route":
    frame.to_topic(lambda value, *_: topics["large" if is_large(value) else "out"])
elif job.work == "transform":
    frame.apply(with_tax).to_topic(topics["out"])
elif job.work == "count":
    frame.apply(count, stateful=True).to_topic(topics["out"])
else:
    frame.to_topic(topics["out"])
app.run()
