"""Our batch reader against what librdkafka and the broker's Java codecs really write."""

import pytest

from sidecar.records import Columns, RecordQueue, Row, encode_batch
from sidecar.records.layout import CODEC_MASK, CODECS, BatchHeader
from tests.support.batches import PLENTY, take_all
from tests.support.kafka import Record, unique
from tests.support.raw_kafka import fetch, produce
from tests.support.wait import wait_until

# Enough for several blocks in every codec.
ROWS = [
    Row(n, 1_700_000_000_000 + n, b"key %d" % n, b"value %d " % n * 300, (("é", None),))
    for n in range(60)
]


@pytest.mark.parametrize("codec", CODECS[1:])
@pytest.mark.parametrize("writer", ["librdkafka", "java"])
def test_we_read_each_codec_as_others_write_it(kafka, writer, codec):
    # A topic with a codec of its own makes the broker compress, with the Java client's code.
    topic = kafka.create_topic(config={"compression.type": codec} if writer == "java" else None)
    kafka.produce(
        topic,
        [Record(row.value, row.key, list(row.headers), timestamp=row.timestamp) for row in ROWS],
        config={"compression.type": "none" if writer == "java" else codec},
    )
    data, aborted = fetch(kafka, topic, 0)
    assert CODECS[BatchHeader.read(data).attributes & CODEC_MASK] == codec
    queue = RecordQueue(0, PLENTY)
    queue.append(data, aborted)
    assert take_all(queue) == ROWS


def test_the_broker_and_librdkafka_read_each_codec_as_we_write_it(kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, [b"so that the partition has its leader"])
    for codec in CODECS:
        batch = encode_batch(
            [Columns.from_rows(ROWS)],
            compression=codec,
            producer_id=-1,
            producer_epoch=-1,
            base_sequence=-1,
            now_ms=0,
        )
        produce(kafka, topic, batch)
    read = [(r.timestamp, r.key, r.value, tuple(r.headers)) for r in kafka.read(topic)[1:]]
    assert read == [row[1:] for row in ROWS] * len(CODECS)


def test_real_transactions_fetched_one_batch_at_a_time(kafka):
    topic = kafka.create_topic()
    producer = kafka.producer({"transactional.id": unique()})
    producer.init_transactions(60)
    for name in ("kept", "aborted", "kept again", "aborted"):
        producer.begin_transaction()
        for _ in range(2):
            producer.produce(topic, name)
            producer.flush(60)
        (producer.abort_transaction if name == "aborted" else producer.commit_transaction)(60)
    queue = RecordQueue(0, PLENTY)

    def fetched_everything():
        queue.append(*fetch(kafka, topic, queue.fetch_offset, max_bytes=1))
        return queue.fetch_offset == 12

    wait_until(fetched_everything, "eight records and four markers")
    assert [row.value for row in take_all(queue)] == [b"kept"] * 2 + [b"kept again"] * 2
    assert queue.position == 12
