"""Damaged and malicious batches stop their partition at the right offset, and say why."""

import gzip

import cramjam
import pytest
from aiokafka.codec import snappy_encode
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder

from sidecar.records import BatchTooLarge, CorruptBatch, UnreadableBatch
from sidecar.records.layout import CODECS
from tests.support.batches import altered, batch_of, numbered, queue_of, take_all

pytestmark = pytest.mark.usefixtures("loops")

GOOD = batch_of(numbered(0, 1))
NEXT = batch_of(numbered(2))


def streamed(compressor, data):
    compressor.compress(data)
    return bytes(compressor.finish())


def in_two_members(data):
    return gzip.compress(data[:9], 1) + gzip.compress(data[9:], 1)


FRAMINGS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "gzip in two members": in_two_members,
    "snappy as Java frames it": snappy_encode,
    "snappy bare": cramjam.snappy.compress_raw,
    "lz4": lambda data: streamed(cramjam.lz4.Compressor(0, False, False), data),
    "lz4 linked and checksummed": lambda data: streamed(cramjam.lz4.Compressor(0, True), data),
    "zstd": cramjam.zstd.compress,
    "zstd without its size": lambda data: streamed(cramjam.zstd.Compressor(), data),
}


def compressed(batch, framing, keep=None):
    body = bytes(FRAMINGS[framing](batch[61:]))[:keep]
    return altered(batch, body, attributes=CODECS.index(framing.split()[0]))


def problem_after_good(bad, kind=CorruptBatch, **options):
    queue = queue_of(GOOD, bad, **options)
    assert take_all(queue) == numbered(0, 1)
    assert take_all(queue, before=2) == []
    for _ in range(2):
        with pytest.raises(kind) as caught:
            take_all(queue)
    assert (caught.value.offset, queue.position, queue.held_bytes) == (2, 2, 0)
    assert queue.broken
    assert queue
    return str(caught.value)


def test_any_damaged_byte_under_the_crc_is_noticed():
    for at in range(17, len(NEXT)):
        damaged = NEXT[:at] + bytes([NEXT[at] ^ 0x21]) + NEXT[at + 1 :]
        assert "offset 2 is corrupt" in problem_after_good(damaged)


@pytest.mark.parametrize(
    "bad",
    [
        bytes(100),
        NEXT[:8] + b"\xff\xff\xff\xf4" + NEXT[12:],
        NEXT[:8] + (48).to_bytes(4) + NEXT[12:],
        altered(NEXT, magic=3),
        altered(NEXT, base_offset=-5),
        altered(NEXT, base_offset=2**63 - 1),
        altered(NEXT, last_offset_delta=-1),
    ],
    ids=["zeros", "length -12", "length 48", "magic", "offset -5", "offset 2^63", "delta -1"],
)
def test_a_bad_header_stops_fetching_at_once(bad):
    queue = queue_of(GOOD, bad)
    queue.append(batch_of(numbered(3)))
    assert (queue.broken, queue.fetch_offset) == (True, 2)
    assert "impossible" in problem_after_good(bad)


def test_a_base_offset_damaged_upward_cannot_carry_the_position_past_later_records():
    problem_after_good(altered(NEXT, base_offset=1000) + batch_of(numbered(3)))


def record(*fields):
    body = b"\0" + b"".join(fields)
    return bytes([len(body) * 2]) + body


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\x00",
        b"\x01",
        b"\x7e\x00",
        b"\xff" * 11,
        record(b"\0\0\x01\x01\0") + b"\0",
        record(b"\0\0\x01\x01\0\0"),
        record(b"\0\x02\x01\x01\0"),
        record(b"\0\x01\x01\x01\0"),
        record(b"\0\0\x7e\x01\0"),
        record(b"\0\0\x01", b"\xfe" + b"\xff" * 8 + b"\x01", b"\0"),
        record(b"\0\0\x01\x01\x01"),
        record(b"\0\0\x01\x01\xfe\xff\xff\xff\x0f"),
        record(b"\0\0\x01\x01\x02\x02a\x7e"),
    ],
    ids=bytes.hex,
)
def test_a_malformed_record_behind_a_good_crc(body):
    sound = altered(NEXT, record(b"\0\0\x01\x01\0"))
    assert len(take_all(queue_of(sound))) == 1
    assert "a record has" in problem_after_good(altered(NEXT, body))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"record_count": -1}, "count is negative"), ({"attributes": 5}, "unknown codec")],
)
def test_an_impossible_field_behind_a_good_crc(fields, cause):
    assert cause in problem_after_good(altered(NEXT, **fields))


def test_a_repeated_offset_is_not_silently_dropped():
    queue = queue_of(batch_of(numbered(0, 1, 1, 2)))
    assert take_all(queue) == numbered(0, 1)
    with pytest.raises(CorruptBatch):
        take_all(queue)


@pytest.mark.parametrize("magic", [0, 1])
def test_an_old_message_format_is_named(magic):
    builder = LegacyRecordBatchBuilder(magic, 0, 1000)
    builder.append(2, 0, None, b"")
    assert f"message format v{magic}" in problem_after_good(bytes(builder.build()), UnreadableBatch)


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("size", [100_000, 2_200_000], ids=["reused buffer", "own buffer"])
def test_decompression_stops_exactly_at_its_cap(framing, size):
    rows = numbered(2, size=size)
    plain = batch_of(rows)
    batch, cap = compressed(plain, framing), len(plain) - 61
    assert take_all(queue_of(batch, decompress_max_bytes=cap)) == rows
    message = problem_after_good(batch, BatchTooLarge, decompress_max_bytes=cap - 1)
    assert f"more than {cap - 1} bytes" in message


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("keep", [0, 3, 18, -13])
def test_compressed_data_that_is_cut_short(framing, keep):
    problem_after_good(compressed(batch_of(numbered(2, size=500)), framing, keep))


def test_a_declared_size_of_four_gigabytes_is_refused_unread():
    problem_after_good(altered(NEXT, b"\xff\xff\xff\xff\x0f\0a", attributes=2), BatchTooLarge)


def test_batches_do_not_overwrite_each_other_in_the_reused_buffer():
    first = queue_of(batch_of(numbered(0, 1, size=500), "lz4"))
    first.take(1, 1)
    take_all(queue_of(batch_of(numbered(7, 8, size=900), "lz4")))
    assert take_all(first) == numbered(1, size=500)
