"""Columns, and the answers that are resolved into them."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from sidecar.records import (
    SAME,
    Columns,
    EmitsTooLarge,
    MalformedColumns,
    Row,
    resolve_emits,
    split_by_partition,
    split_by_size,
)
from sidecar.records.layout import pack_int32s, pack_int64s
from tests.support.batches import PLENTY, numbered

ROWS = [
    Row(10, 100, b"k0", b"secret", (("a", b"1"), ("é", None))),
    Row(11, 101, None, None),
    Row(15, 102, b"", b"", (("", b""),)),
    Row(16, 103, b"k3", b"v" * 255),
]
BATCH = Columns.from_rows(ROWS)
IN_ORDER = pack_int32s(range(4))


def ints(*numbers):
    return pack_int32s(numbers)


def test_slices_and_joins_are_those_of_the_rows(loops):
    for start in range(-5, 6):
        for stop in range(-5, 6):
            assert BATCH.slice(start, stop) == Columns.from_rows(ROWS[start:stop])
        assert Columns.concat([BATCH.slice(0, start), BATCH.slice(start, 4)]).rows() == ROWS
    assert Columns.concat([]) == Columns()


def test_what_columns_say_of_themselves(loops):
    assert (len(BATCH), BATCH.offset_at(0), BATCH.offset_at(-1)) == (4, 10, 16)
    assert (BATCH.null_values(), BATCH.has_null_key()) == (2, True)
    assert not BATCH.slice(2, 4).has_null_key()
    assert repr(BATCH) == "<Columns: 4 records, 269 bytes>"
    with pytest.raises(IndexError):
        BATCH.offset_at(4)


def test_lengths_with_0xff_bytes_are_not_taken_for_nulls():
    lengths = ints(0x7FFFFFFF, 0xFF, -1, 0x00FFFFFF, -1, -1, 0xFFFF)
    assert Columns(7, value_lengths=lengths).null_values() == 3


def test_only_empty_values_become_tombstones(loops):
    expected = [*ROWS[:2], ROWS[2]._replace(value=None), ROWS[3]]
    assert BATCH.with_empty_values_null().rows() == expected


def test_a_column_packs_and_splits(loops):
    lengths, data = loops.pack_column([b"ab", None, bytearray(b"c"), memoryview(b"dxe")[::2], b""])
    assert loops.split_column(lengths, data) == [b"ab", None, b"c", b"de", b""]
    assert loops.pack_column(iter([SAME])) == (ints(SAME), b"")
    for wrong in ("text", 3, -2.0):
        with pytest.raises(TypeError, match="expected bytes or None"):
            loops.pack_column([wrong])
    with pytest.raises(MalformedColumns):
        loops.split_column(lengths, data[:-1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"count": -1}, "count is negative"),
        ({"count": 2**61 + 4}, "offsets should hold"),
        ({"timestamps": b""}, "timestamps should hold 4"),
        ({"key_lengths": BATCH.key_lengths + b"\0"}, "key_lengths should hold 4"),
        ({"key_lengths": ints(2, SAME, 0, 2)}, "key_lengths holds -2"),
        ({"values": BATCH.values[:-1]}, "values has 260 bytes"),
        ({"value_lengths": ints(2**31 - 1, 2**31 - 1, 2, 261)}, "values has 261 bytes"),
        ({"header_counts": ints(2, -1, 1, 0)}, "header_counts holds -1"),
        ({"header_counts": ints(2, 2**31 - 1, 1, 0)}, "header_key_lengths should hold"),
        ({"header_key_lengths": ints(1, 2, -1)}, "header_key_lengths holds -1"),
        ({"header_key_lengths": ints(1, 1, 1)}, "not UTF-8"),
        ({"header_values": b"12"}, "header_values has 2 bytes"),
    ],
)
def test_columns_that_contradict_themselves(loops, change, cause):
    BATCH.validate()
    with pytest.raises(MalformedColumns, match=cause):
        replace(BATCH, **change).validate()


def test_what_is_unchanged_is_not_copied(loops):
    assert resolve_emits(BATCH, IN_ORDER, Columns(4), PLENTY) is BATCH
    spelled_out = Columns(4, value_lengths=ints(SAME, SAME, SAME, SAME))
    assert resolve_emits(BATCH, IN_ORDER, spelled_out, PLENTY) is BATCH
    assert split_by_size(BATCH, BATCH.nbytes)[0] is BATCH
    one_key = Columns.from_rows(numbered(1, 1))
    assert [group is one_key for group in split_by_partition(one_key, 8, 0).values()] == [True]


def test_each_part_comes_from_the_answer_or_from_its_source(loops):
    parts = Columns(
        4,
        timestamps=pack_int64s([SAME, 5, -1, SAME]),
        key_lengths=ints(SAME, 3, -1, SAME),
        keys=b"new",
        value_lengths=ints(-1, SAME, SAME, 3),
        values=b"own",
        header_counts=ints(SAME, 1, 0, SAME),
        header_key_lengths=ints(1),
        header_keys=b"h",
        header_value_lengths=ints(-1),
    )
    assert resolve_emits(BATCH, ints(0, 3, 0, -1), parts, PLENTY).rows() == [
        ROWS[0]._replace(value=None),
        Row(16, 5, b"new", ROWS[3].value, (("h", None),)),
        Row(10, -1, None, b"secret"),
        Row(-1, -1, None, b"own"),
    ]


def test_new_values_keep_the_rest_of_their_records(loops):
    parts = Columns(4, value_lengths=ints(1, 1, 1, 1), values=b"xxxx")
    expected = [row._replace(value=b"x") for row in ROWS]
    assert resolve_emits(BATCH, IN_ORDER, parts, PLENTY).rows() == expected
    assert resolve_emits(BATCH, b"", Columns(), PLENTY) == Columns()


@pytest.mark.parametrize(
    ("sources", "parts", "cause"),
    [
        (ints(4), Columns(1), "names record 4 of a batch of 4"),
        (ints(-2), Columns(1), "sources holds -2"),
        (ints(0, 1), Columns(1), "sources should hold 1"),
        (b"", Columns(1), "neither a value nor a source"),
        (ints(0), Columns(1, offsets=bytes(8)), "cannot set offsets"),
        (ints(0), Columns(1, timestamps=pack_int64s([-3])), "negative timestamp"),
        (ints(0), Columns(1, values=b"stray"), "values has 5 bytes"),
        (ints(0), Columns(1, header_counts=ints(-1)), "header_counts holds -1"),
        (ints(0), replace(BATCH.slice(0, 1), offsets=b"", header_keys=b"a\xff\xff"), "not UTF-8"),
    ],
)
def test_a_bad_answer_is_refused(loops, sources, parts, cause):
    with pytest.raises(MalformedColumns, match=cause):
        resolve_emits(BATCH, sources, parts, PLENTY)


def test_a_small_answer_cannot_ask_for_unbounded_memory(loops):
    resolve_emits(BATCH, IN_ORDER, Columns(4), BATCH.nbytes)
    with pytest.raises(EmitsTooLarge):
        resolve_emits(BATCH, IN_ORDER, Columns(4), BATCH.nbytes - 1)
    with pytest.raises(EmitsTooLarge):
        resolve_emits(BATCH, b"", Columns(2**32 - 1), PLENTY)
    large = Columns.from_rows(numbered(0, size=10_000_000))
    with pytest.raises(EmitsTooLarge):
        resolve_emits(large, bytes(4 * 10_000), Columns(10_000), PLENTY)


def test_runs_are_as_long_as_fits_and_an_oversized_record_is_alone(loops):
    rows = numbered(0, size=999) + numbered(1, 2, 3) + numbered(4, size=999) + numbered(5)
    runs = split_by_size(Columns.from_rows(rows), Columns.from_rows(rows[1:3]).nbytes)
    assert [len(run) for run in runs] == [1, 2, 1, 1, 1]
    assert Columns.concat(runs).rows() == rows


def test_the_twin_can_be_forced_and_a_streamlet_loads_no_kafka_library():
    script = """
import sys, sidecar.records
print(sidecar.records.KERNEL, {"aiokafka", "cramjam"} & set(sys.modules))
"""
    environment = {**os.environ, "FLOW_KERNEL": "python"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "python set()\n"
