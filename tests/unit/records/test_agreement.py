"""The kernel and its twin each agree with aiokafka, and so with each other."""

import random

import pytest
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.record.util import calc_crc32c
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.records import Columns, Row, _twin, encode_batch, split_by_partition
from sidecar.records.layout import CODEC_MASK, CODECS, BatchHeader
from tests.support.batches import batch_of, queue_of, read_by_aiokafka

pytestmark = pytest.mark.usefixtures("loops")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=20)

# The runs make lengths of two and three varint bytes, and give the codecs something to shrink.
blobs = st.none() | st.binary(max_size=12) | st.sampled_from([b"a" * 63, b"b" * 64, b"c" * 8192])
headers = st.lists(st.tuples(st.text(max_size=4), blobs), max_size=3).map(tuple)
contents = st.tuples(st.integers(0, 2**62), blobs, blobs, headers)
rows = st.lists(contents, min_size=1, max_size=8).map(
    lambda drawn: [Row(offset, *parts) for offset, parts in enumerate(drawn)]
)


def encode(parts, codec="none"):
    return encode_batch(
        parts, compression=codec, producer_id=7, producer_epoch=3, base_sequence=11, now_ms=99
    )


@pytest.mark.parametrize("codec", CODECS)
@seeded
@given(rows, st.integers(1, 8), st.integers(1, 8), st.integers(0, 20_000))
def test_we_read_what_aiokafka_writes(codec, rows, per_batch, max_records, max_bytes):
    groups = [rows[at : at + per_batch] for at in range(0, len(rows), per_batch)]
    queue = queue_of(*(batch_of(group, codec) for group in groups))
    taken = []
    while queue:
        records = queue.take(max_records, max_bytes)
        assert 1 <= len(records) <= max_records
        assert records.nbytes <= max_bytes or len(records) == 1
        taken += records.rows()
    assert taken == rows
    assert (queue.position, queue.held_bytes, queue.opened_bytes) == (len(rows), 0, 0)


@pytest.mark.parametrize("codec", CODECS)
@seeded
@given(rows, st.integers(0, 8))
def test_aiokafka_reads_what_we_write(codec, rows, cut):
    batch = encode([Columns.from_rows(rows[:cut]), Columns.from_rows(rows[cut:])], codec)
    assert read_by_aiokafka(batch) == rows
    assert len(batch) <= Columns.from_rows(rows).nbytes


@seeded
@given(rows)
def test_a_plain_batch_is_the_same_bytes_as_aiokafkas(rows):
    theirs = batch_of(rows, producer_id=7, producer_epoch=3, base_sequence=11)
    assert encode([Columns.from_rows(rows)]) == theirs


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_is_compressed_only_when_that_shrinks_it(codec):
    def codec_used(value):
        rows = [Row(0, 5, None, value)]
        batch = encode([Columns.from_rows(rows)], codec)
        assert read_by_aiokafka(batch) == rows
        return CODECS[BatchHeader.read(batch).attributes & CODEC_MASK]

    assert codec_used(b"several blocks " * 10_000) == codec
    assert codec_used(random.Random(0).randbytes(500)) == "none"


def test_a_record_without_a_timestamp_is_written_with_the_present_time():
    records = Columns.from_rows([Row(0, 500, None, b"a"), Row(1, -1, None, b"b")])
    assert [row.timestamp for row in read_by_aiokafka(encode([records]))] == [500, 99]


def test_encoding_refuses_nothing_to_write_and_an_unknown_codec():
    with pytest.raises(ValueError, match="at least one record"):
        encode([Columns()])
    with pytest.raises(ValueError, match="unknown compression 'brotli'"):
        encode([Columns()], "brotli")


@seeded
@given(rows, st.integers(1, 200))
def test_keys_land_where_aiokafka_puts_them(rows, partitions):
    every = list(range(partitions))
    expected = {}
    for row in rows:
        number = every[-1] if row.key is None else DefaultPartitioner()(row.key, every, every)
        expected.setdefault(number, []).append(row)
    groups = split_by_partition(Columns.from_rows(rows), partitions, every[-1])
    assert {number: group.rows() for number, group in groups.items()} == expected


@pytest.mark.parametrize(
    ("key", "java_hash"),
    [
        (b"21", -973932308),
        (b"foobar", -790332482),
        (b"a-little-bit-long-string", -985981536),
        (b"a-little-bit-longer-string", -1486304829),
        (b"abc", 479470107),
        (b"", 275646681),
    ],
)
def test_murmur2_gives_the_java_clients_answers(loops, key, java_hash):
    assert loops.murmur2(key) == java_hash % 2**32


def test_crc32c_at_every_kind_of_length(loops):
    ways = [loops.crc32c] if loops is _twin else [loops.crc32c, loops.portable_crc32c]
    data = random.Random(0).randbytes(40_000)
    for crc32c in ways:
        assert crc32c(b"123456789") == 0xE3069283
        for size in [*range(17), 1535, 1536, 1537, 3072, 4096, 4097, 8192, 40_000]:
            assert crc32c(data[:size]) == calc_crc32c(data[:size])
            assert crc32c(data[size:], crc32c(data[:size])) == calc_crc32c(data)
