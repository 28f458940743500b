import copy
import dataclasses
import json as standard_json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.sdk import NULL, Batch, Emit, JsonInlet, JsonOutlet, Record, Streamlet, json
from sidecar.sdk.testing import BatchFailed, Harness

FIRST = Record(b"one", b"k", [("h", b"1"), ("null", NULL)], offset=7, timestamp_ms=70)
TOMBSTONE = Record(key=b"gone", offset=8, timestamp_ms=80, tombstone=True)
EMPTY = Record(b"", b"", [("empty", b"")], offset=9, timestamp_ms=90)
RECORDS = [FIRST, TOMBSTONE, EMPTY]


def parts(records):
    """Everything that is written, with null told apart from empty."""
    return [
        (
            record.key,
            None if record.tombstone else record.value,
            [(name, None if value is NULL else value) for name, value in record.headers],
            record.timestamp_ms,
        )
        for record in records
    ]


class Scripted(Streamlet):
    """Emits what each step says, from this batch, the one before, or a record of its own."""

    name = "scripted"
    inlet = JsonInlet("in", schema_name="a")
    out = JsonOutlet("out", schema_name="a")

    def __init__(self, steps):
        self.steps, self.earlier = steps, None

    def process(self, batch):
        if self.earlier is None:
            self.earlier = batch
            return
        built = Batch("in", 0, RECORDS)
        batches = {"this": batch, "earlier": self.earlier, "built": built}
        for source, index, how, changes in self.steps:
            if how == "forward":
                yield self.out.forward(batches[source], [index])
            elif how == "direct":
                yield Emit("out", batches[source].records[index])
            else:
                yield self.out.emit(batches[source].records[index], **changes)


data = st.binary(max_size=3)
changes = st.fixed_dictionaries(
    {},
    optional={
        "key": st.none() | data,
        "value": data,
        "headers": st.lists(st.tuples(st.text(max_size=2), st.none() | data), max_size=2),
        "timestamp_ms": st.integers(1, 2**62),
    },
)
steps = st.tuples(
    st.sampled_from(["this", "this", "earlier", "built"]),
    st.integers(0, 2),
    st.sampled_from(["emit", "emit", "direct", "forward"]),
    changes | st.just({"tombstone": True}),
)


@settings(derandomize=True, max_examples=120, deadline=None)
@given(st.lists(steps, max_size=6))
def test_any_mix_of_emits_gives_the_records_it_describes(steps):
    expected = []
    for _, index, how, changes in steps:
        [original] = parts([RECORDS[index]])
        fields = dict(zip(["key", "value", "headers", "timestamp_ms"], original, strict=True))
        if how == "emit":
            fields |= {"value": None} if "tombstone" in changes else changes
        expected.append(tuple(fields.values()))
    with Harness(Scripted(steps)) as harness:
        harness.run(RECORDS)
        assert parts(harness.run(RECORDS)["out"]) == expected


def test_a_record_kept_from_an_earlier_batch_is_not_mistaken_for_one_of_this(streamlet):
    kept = []

    def process(self, batch):
        yield from [self.out.emit(record) for record in kept]
        kept.extend(batch)

    harness = Harness(streamlet(process))
    harness.run([FIRST])
    assert parts(harness.run([EMPTY])["out"]) == parts([FIRST])


def test_an_emit_has_the_headers_as_they_were_when_it_was_made(streamlet):
    def process(self, batch):
        [record] = batch
        emits = [self.out.emit(record)]
        record.headers.append(("a", b"1"))
        emits += [self.out.emit(record), self.out.forward(batch)]
        record.headers[:] = [("empty", NULL)]
        emits.append(self.out.emit(record, value=b"new"))
        edited = self.out.emit(record)
        edited.record.headers.clear()
        return [*emits, edited]

    written = Harness(streamlet(process)).run([EMPTY])["out"]
    assert [headers for _, _, headers, _ in parts(written)] == [
        [("empty", b"")],
        [("empty", b""), ("a", b"1")],
        [("empty", b""), ("a", b"1")],
        [("empty", None)],
        [],
    ]


def test_emits_survive_a_trip_to_another_process(streamlet):
    def process(self, batch):
        emits = [*(self.out.emit(record) for record in batch), self.out.forward(batch)]
        return pickle.loads(pickle.dumps(emits))

    assert parts(Harness(streamlet(process)).run(RECORDS)["out"]) == parts(RECORDS * 2)


def test_new_records(streamlet):
    def process(self, batch):
        buffer = bytearray(b"a")
        emit = self.out.emit(value=buffer, headers={"h": memoryview(b"1")})
        buffer[0:1] = b"b"
        yield emit
        yield self.out.emit(key=b"k", tombstone=True, timestamp_ms=5)
        yield self.out.emit(dataclasses.replace(batch.records[0], value=b"back"))

    assert parts(Harness(streamlet(process)).run([TOMBSTONE])["out"]) == [
        (None, b"a", [("h", b"1")], 0),
        (b"k", None, [], 5),
        (b"gone", b"back", [], 80),
    ]


def test_columns_and_forwarding_build_no_record(streamlet, monkeypatch):
    def process(self, batch):
        assert len(batch) == 3
        assert (batch.offsets(), batch.timestamps()) == ([7, 8, 9], [70, 80, 90])
        assert (batch.keys(), batch.values()) == ([b"k", b"gone", b""], [b"one", None, b""])
        assert batch.columns.keys == b"kgone"
        yield self.out.forward(batch)
        yield self.other.forward(batch, [])
        yield self.other.forward(batch, [2, 0], keys=[None, b"x"], values=[b"y", None])

    monkeypatch.setattr("sidecar.sdk._batch.delivered_records", None)
    written = Harness(streamlet(process)).run(RECORDS)
    assert parts(written["out"]) == parts(RECORDS)
    assert parts(written["other"]) == [
        (None, b"y", [("empty", b"")], 90),
        (b"x", None, [("h", b"1"), ("null", None)], 70),
    ]


@pytest.mark.parametrize(
    ("give", "message"),
    [
        (lambda out, batch: out.emit(), "needs a record, a value or tombstone"),
        (lambda out, batch: out.emit(b"raw"), "expected a Record, not bytes"),
        (lambda out, batch: out.emit(value="text"), "value must be bytes, not str; use .encode"),
        (lambda out, batch: out.emit(FIRST, key=5), "key must be bytes, not int"),
        (lambda out, batch: out.emit(Record(None)), "value must be bytes, not NoneType"),
        (lambda out, batch: out.emit(FIRST, headers=["ab"]), "pair of a str and bytes"),
        (lambda out, batch: out.emit(FIRST, headers=[("a", "b")]), "header value must be bytes"),
        (lambda out, batch: out.emit(FIRST, headers=[("\ud800", b"")]), "surrogates"),
        (lambda out, batch: out.emit(FIRST, timestamp_ms=1.5), "must be an int"),
        (lambda out, batch: out.emit(FIRST, timestamp_ms=-2), "milliseconds since 1970"),
        (lambda out, batch: out.emit(value=b"", tombstone=True), "not both"),
        (lambda out, batch: out.forward(batch, [3]), "from 0 to 2"),
        (lambda out, batch: out.forward(batch, [-1]), "from 0 to 2"),
        (lambda out, batch: out.forward(batch, [True, False, True]), "not a True or False"),
        (lambda out, batch: out.forward(batch, values=[b""]), "1 values for 3 records"),
        (lambda out, batch: Emit("nowhere", FIRST), "undeclared outlet 'nowhere'"),
        (lambda out, batch: FIRST, "type Record, not an Emit"),
        (lambda out, batch: None, "gave None, not an Emit"),
    ],
)
def test_a_bad_emit_fails_the_batch_and_says_why(streamlet, give, message):
    with pytest.raises(BatchFailed, match=message):
        Harness(streamlet(lambda self, batch: [give(self.out, batch)])).run(RECORDS)


def test_a_delivered_record_is_an_ordinary_frozen_dataclass(streamlet):
    delivered = []
    Harness(streamlet(lambda self, batch: delivered.extend(batch))).run(RECORDS)
    assert delivered == RECORDS
    assert parts(pickle.loads(pickle.dumps(delivered))) == parts(RECORDS)
    assert parts(copy.deepcopy(delivered)) == parts(RECORDS)
    assert dataclasses.asdict(delivered[2])["headers"] == [("empty", b"")]
    with pytest.raises(dataclasses.FrozenInstanceError):
        delivered[0].value = b""


@pytest.mark.parametrize(
    "data",
    [
        b'{"a":[1.5,"\xc3\xa9"]}',
        b" 1\n",
        b"\xef\xbb\xbf{}",
        "12".encode("utf-16-le"),
        "[]",
        b"1 2",
        b"",
        b"\xff",
        b'"\xed\xa0\x80"',
    ],
)
def test_json_reads_as_the_standard_library_does(data):
    def outcome(loads):
        try:
            return loads(data)
        except ValueError as error:
            return repr(error)

    assert outcome(json.loads) == outcome(standard_json.loads)


def test_json_is_written_as_compact_utf8():
    assert json.dumps({"b": "é", "a": [None]}) == '{"b":"é","a":[null]}'.encode()
