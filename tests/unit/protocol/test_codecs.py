"""Our codecs against protobuf's own reader and writer."""

import struct
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.protocol import MalformedMessage, ankka, packed
from sidecar.protocol.generated import ankka_pb2, packed_pb2
from sidecar.records import SAME, Columns, Row, resolve_emits

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)

contents = st.none() | st.binary(max_size=200)
headers = st.lists(st.tuples(st.text(max_size=5), contents), max_size=3).map(tuple)
int64s = st.integers(0, 2**63 - 1)
row_lists = st.lists(st.builds(Row, int64s, int64s, contents, contents, headers), max_size=12)

# The example in packed.proto.
EXAMPLE_ROWS = [Row(5, 50, b"a", b"xy", (("h", b"1"),)), Row(6, 60, None, b"z", ())]
EXAMPLE = packed_pb2.Columns(
    count=2,
    offsets=[5, 6],
    timestamps=[50, 60],
    key_lengths=[1, -1],
    keys=b"a",
    value_lengths=[2, 1],
    values=b"xyz",
    header_counts=[1, 0],
    header_key_lengths=[1],
    header_keys=b"h",
    header_value_lengths=[1],
    header_values=b"1",
)


def int32s(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)


def delimited(number, data):
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data


def fixed32(number, value):
    return bytes([number << 3 | 5]) + int32s(value)


def test_a_batch_is_plain_protobuf():
    data = packed.encode_batch(7, "in", 3, Columns.from_rows(EXAMPLE_ROWS))
    batch = packed_pb2.Batch(batch_id=7, inlet="in", partition=3, records=EXAMPLE)
    assert packed_pb2.ToProcess.FromString(data) == packed_pb2.ToProcess(batch=batch)


@quick
@given(row_lists, st.integers(1, 2**64 - 1))
def test_a_batch_comes_back_whole_and_is_written_as_protobuf_would(rows, batch_id):
    records = Columns.from_rows(rows)
    data = packed.encode_batch(batch_id, "in", 0, records)
    assert packed_pb2.ToProcess.FromString(data).SerializeToString() == data
    assert packed.decode_to_process(data) == packed.Batch(batch_id, "in", 0, records)


@quick
@given(row_lists)
def test_the_older_protocol_keeps_all_but_null_values(rows):
    data = ankka.encode_batch(1, "in", 2, Columns.from_rows(rows))
    batch = ankka_pb2.ToProcess.FromString(data).batch
    assert (batch.batch_id, batch.inlet, batch.partition) == (1, "in", 2)
    for row, sent in zip(rows, batch.records, strict=True):
        assert (sent.offset, sent.timestamp_ms) == (row.offset, row.timestamp)
        assert sent.HasField("record")
        flat_headers = [(name, value or b"") for name, value in row.headers]
        assert ankka.emitted_row(sent.record)[2:] == (row.key, row.value or b"", flat_headers)


def test_the_small_messages_come_back_whole():
    start, stop = ankka_pb2.Start(pipeline="p"), ankka_pb2.Stop()
    assert packed.decode_to_process(packed.encode_start(start)) == start
    assert packed.decode_to_process(packed.encode_stop(stop)) == stop
    assert isinstance(packed.decode_from_process(packed.encode_ready()), packed.Ready)
    for fail in (packed.Fail(1, "no"), packed.Fail(2, "", 0, "at line 3")):
        assert packed.decode_from_process(packed.encode_fail(*fail)) == fail


def test_error_text_that_is_not_unicode_is_escaped():
    assert packed.decode_from_process(packed.encode_fail(1, "a\udcffb")).message == "a\\udcffb"


COUNT_2 = b"\x08\x02"
OUTLET = delimited(1, b"out")
SOURCES = delimited(2, int32s(1, 0))
LENGTHS = delimited(5, int32s(3, SAME))
VALUES = delimited(10, b"new")
PARTS = delimited(3, COUNT_2 + LENGTHS + VALUES)
UNKNOWN = delimited(15, b"later")
ENCODINGS = {
    "usual": OUTLET + SOURCES + PARTS,
    "fields out of order": delimited(3, VALUES + LENGTHS + COUNT_2) + SOURCES + OUTLET,
    "sources one by one": OUTLET + fixed32(2, 1) + fixed32(2, 0) + PARTS,
    "sources in two runs": OUTLET + delimited(2, int32s(1)) + PARTS + delimited(2, int32s(0)),
    "a run and a single": OUTLET + fixed32(2, 1) + delimited(2, int32s(0)) + PARTS,
    "lengths one by one": OUTLET
    + SOURCES
    + delimited(3, COUNT_2 + fixed32(5, 3) + VALUES + fixed32(5, SAME)),
    "parts in two halves": OUTLET
    + delimited(3, COUNT_2 + VALUES)
    + SOURCES
    + delimited(3, LENGTHS),
    "the last bytes win": OUTLET + SOURCES + delimited(3, delimited(10, b"old")) + PARTS,
    "unknown fields": OUTLET + UNKNOWN + SOURCES + PARTS + delimited(3, UNKNOWN),
}


@pytest.mark.parametrize("emits", ENCODINGS.values(), ids=ENCODINGS)
def test_every_valid_encoding_is_read(emits):
    data = delimited(2, b"\x08\x09" + delimited(2, emits) + b"\x18\x01")
    parts = Columns(count=2, value_lengths=int32s(3, SAME), values=b"new")
    expected = packed.Answer(9, [packed.Emits("out", int32s(1, 0), parts)], ack=True)
    assert packed.decode_from_process(data) == expected


@pytest.mark.parametrize(
    "decode", [packed.decode_from_process, packed.decode_to_process, ankka.decode_from_process]
)
@pytest.mark.parametrize(
    ("data", "complaint"),
    [(b"", "empty"), (UNKNOWN, "empty"), (b"\x12\x05ab", "parsed"), (b"\xff", "parsed")],
)
def test_empty_and_broken_messages_are_refused(decode, data, complaint):
    with pytest.raises(MalformedMessage, match=complaint):
        decode(data)


def test_an_answer_cannot_hold_entries_without_end():
    entries = [packed_pb2.Emits()] * (packed.MAX_EMITS_ENTRIES + 1)
    data = packed_pb2.FromProcess(answer=packed_pb2.Answer(emits=entries)).SerializeToString()
    with pytest.raises(MalformedMessage, match="entries"):
        packed.decode_from_process(data)


def test_an_answer_that_fits_is_one_message():
    emits = [packed.Emits(name, int32s(0, 1), Columns(count=2)) for name in ("out", "other")]
    for sent in (emits, []):
        (data,) = packed.encode_answers(4, sent, 1024)
        assert packed.decode_from_process(data) == packed.Answer(4, sent, ack=True)


@quick
@given(row_lists, st.integers(150, 1500), st.booleans())
def test_a_large_answer_is_split_without_changing_its_meaning(rows, limit, keep_keys):
    batch = Columns.from_rows(rows)
    new = Columns.from_rows(reversed(rows))
    parts = Columns(
        count=new.count,
        timestamps=new.timestamps,
        key_lengths=int32s(*[SAME] * new.count) if keep_keys else b"",
        value_lengths=new.value_lengths,
        values=new.values,
        header_counts=new.header_counts,
        header_key_lengths=new.header_key_lengths,
        header_keys=new.header_keys,
        header_value_lengths=new.header_value_lengths,
        header_values=new.header_values,
    )
    whole = packed.Emits("out", int32s(*range(len(rows))), parts)

    messages = list(packed.encode_answers(1, [whole], limit))

    answers = [packed.decode_from_process(message) for message in messages]
    assert [answer.ack for answer in answers] == [False] * (len(answers) - 1) + [True]
    for message, answer in zip(messages, answers, strict=True):
        assert len(message) <= limit or sum(emits.parts.count for emits in answer.emits) == 1
    pieces = [resolve_emits(batch, *emits[1:], 10**6) for each in answers for emits in each.emits]
    assert Columns.concat(pieces).rows() == resolve_emits(batch, *whole[1:], 10**6).rows()


def test_gathered_messages_are_plain_protobuf():
    records = Columns.from_rows(EXAMPLE_ROWS)
    data = packed.gather([packed.encode_batch(n, "in", n, records) for n in (1, 2)])
    batches = [
        packed_pb2.Batch(batch_id=n, inlet="in", partition=n, records=EXAMPLE) for n in (1, 2)
    ]
    assert packed_pb2.ToProcess.FromString(data).batches == packed_pb2.Batches(batches=batches)
    assert packed.decode_to_process(data) == [packed.Batch(n, "in", n, records) for n in (1, 2)]

    data = packed.gather([packed.encode_fail(1, "no"), packed.encode_answer(2, [], ack=True)])
    answers = packed_pb2.FromProcess.FromString(data).answers
    assert ([x.batch_id for x in answers.fails], [x.ack for x in answers.answers]) == ([1], [True])
    assert packed.decode_from_process(data) == [packed.Answer(2, [], True), packed.Fail(1, "no")]


def test_gathered_answers_share_the_limit_on_entries():
    half = packed_pb2.Answer(
        emits=[packed_pb2.Emits(parts={})] * (packed.MAX_EMITS_ENTRIES // 2 + 1)
    )
    message = packed_pb2.FromProcess(answers=packed_pb2.Answers(answers=[half, half]))
    with pytest.raises(MalformedMessage, match="entries"):
        packed.decode_from_process(message.SerializeToString())


@pytest.mark.skipif(not packed.COMPILED, reason="the codec is not compiled")
def test_the_compiled_codec_agrees_with_protobuf_on_whole_and_damaged_messages(monkeypatch):
    records = Columns.from_rows(EXAMPLE_ROWS)
    emits = [packed.Emits("out", int32s(1, 0), records), packed.Emits("", b"", Columns(0))]

    def both(function, *arguments, **keywords):
        outcomes = []
        for is_compiled in (True, False):
            monkeypatch.setattr(packed, "COMPILED", is_compiled)
            try:
                outcomes.append(function(*arguments, **keywords))
            except MalformedMessage as error:
                outcomes.append(str(error))
        assert outcomes[0] == outcomes[1], arguments
        return outcomes[0]

    batch = both(packed.encode_batch, 2**64 - 1, "é", 300, records)
    answer = both(packed.encode_answer, 2**40, emits, ack=True)
    random, read = Random(1), 0
    for decode, one in ((packed.decode_to_process, batch), (packed.decode_from_process, answer)):
        for whole in (one, packed.gather([one, one])):
            assert not isinstance(both(decode, whole), str)
            for _ in range(3000):
                data, at = bytearray(whole), random.randrange(len(whole))
                data[at : at + random.choice((0, 1, 1, 1))] = random.randbytes(random.randint(0, 1))
                read += not isinstance(both(decode, bytes(data)), str)
    assert read > 1000
