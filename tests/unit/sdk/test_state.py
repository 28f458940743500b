"""`State`, `Timer` and `JsonTable` as a streamlet's author meets them, through the harness."""

import dataclasses
import math
import sys
import traceback
from datetime import UTC, datetime, timedelta, timezone

import pydantic
import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.descriptor import DescriptorError, to_json
from sidecar.sdk import JsonInlet, JsonTable, Record, State, Streamlet, Timer, describe
from sidecar.sdk.testing import BatchFailed, Harness

A, B = Record(key=b"a"), Record(key=b"b")
NOW = datetime(2030, 5, 6, tzinfo=UTC)
SECOND = timedelta(seconds=1)


@dataclasses.dataclass
class Cart:
    items: list[str]


class Customer(pydantic.BaseModel):
    age: int


@pytest.fixture
def harness(streamlet):
    """Of a streamlet with one of each, whose timers emit their record unless told otherwise."""

    def emit(self, timer, record):
        return self.out.emit(record, value=timer.name.encode())

    def make(function=lambda self, record: None, process=Streamlet.process, **members):
        usual = {
            "total": State("total"),
            "quiet": Timer("quiet"),
            "table": JsonTable("table", schema_name="t.v1"),
            "on_timer": emit,
        }
        return Harness(streamlet(process, process_record=function, **usual | members), now=NOW)

    return make


def count(self, record):
    self.total.set(record, self.total.get(record, 0) + 1)
    if record.value == b"bad":
        raise ValueError


def cause(harness, records=(A,)):
    with pytest.raises(BatchFailed) as failed:
        harness.run(records)
    return failed.value.__cause__


@pytest.mark.parametrize(
    ("into", "value"),
    [
        *[(None, x) for x in (0, -3, 2**70, 1.5, True, None, "", "7", "é\ud800", [1], {"a": {}})],
        (bytes, b""),
        (bytes, b"12"),
        (Cart, Cart(["x"])),
        (Customer, Customer(age=3)),
    ],
)
def test_a_value_comes_back_in_its_batch_and_the_next(harness, into, value):
    seen = []

    def process_record(self, record):
        seen.append(self.total.get(record, "absent"))
        self.total.set(record, value)

    subject = harness(process_record, total=State("total", into=into))
    subject.run([A, A])
    subject.run([A])
    assert [(x, type(x)) for x in seen] == [("absent", str), *[(value, type(value))] * 2]


def test_only_set_changes_a_value(harness):
    def process_record(self, record):
        self.total.set(record, items := [1])
        items.append(2)
        self.total.get(record).append(3)
        return self.out.emit(record, value=self.total.get(record))

    assert harness(process_record).run([A])["out"][0].value == b"[1]"


def test_state_goes_by_partition_number_and_key_whichever_the_inlet(harness):
    subject = harness(count, second=JsonInlet("second", schema_name="a.v1"))
    subject.run([A, Record(key=b"")], inlet="in")
    subject.run([A], inlet="second")
    subject.run([A], inlet="in", partition=1)
    assert [subject.get("total", key) for key in (b"a", b"", b"b")] == [2, 1, None]
    assert subject.get("total", b"a", partition=1) == 1


@pytest.mark.parametrize("concurrency", [1, 3])
def test_a_failure_keeps_only_the_changes_before_it(harness, concurrency):
    subject = harness(count, concurrency=concurrency)
    cause(subject, [A, Record(b"bad", b"a"), B])
    assert (subject.get("total", b"a"), subject.get("total", b"b", 0)) == (1, 0)


def test_in_process_a_failure_drops_every_change_and_names_its_record(streamlet):
    def process(self, batch):
        for record in batch:
            count(self, record)

    subject = Harness(streamlet(process, total=State("total")))
    subject.run([A, A])
    with pytest.raises(BatchFailed, match=r"at offset 3: .*state belongs to a key"):
        subject.run([A, Record(), B])
    assert subject.get("total", b"a") == 2


def test_a_value_expires_after_its_last_set(harness):
    subject = harness(count, total=State("total", ttl=0.1))
    for _ in range(2):
        subject.run([A])
        subject.advance(0.099)
    assert subject.get("total", b"a") == 2
    subject.advance(0.001)
    subject.run([A])
    assert subject.get("total", b"a") == 1


def test_a_test_can_set_and_delete_what_is_kept(harness):
    def process_record(self, record):
        return self.out.emit(record, value=[self.total.get(record), self.table.get(record, 0)])

    table = JsonTable("table", schema_name="t.v1", into=Cart)
    subject = harness(process_record, table=table)
    subject.set("total", b"a", 5, partition=3)
    subject.set(table, b"a", Cart(["x"]))
    subject.set(table, b"b", b'{"items": []}')
    subject.set("quiet", b"a", NOW + SECOND)
    values = [x.value for x in subject.run([A, B], partition=3)["out"]]
    assert values == [b'[5,{"items":["x"]}]', b'[null,{"items":[]}]']
    assert (subject.get(table, b"b"), subject.get("quiet", b"a")) == (Cart([]), NOW + SECOND)

    subject.delete("total", b"a", partition=3)
    subject.delete(table, b"a")
    subject.delete("quiet", b"a")
    assert subject.run([A], partition=3)["out"][0].value == b"[null,0]"
    assert subject.advance(5)["out"] == []
    with pytest.raises(ValueError, match=r"no state, timer or table 'totl'; .* has: total, quiet"):
        subject.get("totl", b"a")
    with pytest.raises(TypeError, match="a key must be bytes"):
        subject.get("total", "a")


@pytest.mark.parametrize(
    ("when", "due"),
    [
        ({"after": 1.1}, NOW + 1.1 * SECOND),
        ({"after": timedelta(microseconds=1)}, NOW + SECOND / 1000),
        ({"after": -5}, NOW - 5 * SECOND),
        ({"at": NOW + timedelta(microseconds=1)}, NOW + SECOND / 1000),
        ({"at": NOW.astimezone(timezone(timedelta(hours=2)))}, NOW),
        ({"at": datetime(1960, 1, 1, tzinfo=UTC)}, datetime(1970, 1, 1, tzinfo=UTC)),
    ],
)
def test_a_timer_is_rounded_up_and_fires_once(harness, when, due):
    subject = harness(lambda self, record: self.quiet.set(record, **when))
    subject.run([A])
    assert subject.get("quiet", b"a") == due
    [fired] = subject.advance(max(due - NOW, timedelta()))["out"]
    assert (fired.key, fired.timestamp_ms) == (b"a", round(due.timestamp() * 1000))
    assert (subject.get("quiet", b"a"), subject.advance(100)["out"]) == (None, [])


def test_timers_fire_in_time_order_with_the_clock_at_each(harness):
    def process_record(self, record):
        self.quiet.set(record, after=2)
        self.once.set(record, after=3)

    async def on_timer(self, timer, record):
        if timer is self.quiet:
            timer.set(record, after=2)
        yield self.out.emit(record, value=f"{timer.name} {subject.now.second}".encode())

    subject = harness(process_record, once=Timer("once"), on_timer=on_timer)
    subject.run([A], partition=2)
    fired = [x.value for x in subject.advance(7)["out"]]
    assert fired == [b"quiet 2", b"once 3", b"quiet 4", b"quiet 6"]
    assert subject.now == NOW + 7 * SECOND


def test_a_timer_that_fails_stops_the_clock_and_stays_set(harness):
    failing = {b"b"}

    def on_timer(self, timer, record):
        count(self, record)
        assert record.key not in failing
        return self.out.emit(record)

    subject = harness(lambda self, record: self.quiet.set(record, after=2), on_timer=on_timer)
    subject.run([A, B])
    with pytest.raises(BatchFailed, match=r"^timer 'quiet' partition 0 failed: Assert") as failed:
        subject.advance(10)
    assert (failed.value.timer, len(failed.value.written["out"])) == ("quiet", 1)
    assert subject.now == NOW + 2 * SECOND
    failing.clear()
    assert [x.key for x in subject.advance(0)["out"]] == [b"b"]
    assert [subject.get("total", key) for key in (b"a", b"b")] == [1, 1]


def test_a_timer_may_repeat_often_but_not_for_ever_at_one_time(harness):
    def on_timer(self, timer, record):
        timer.set(record, after=1 if record.key == b"a" else -1)
        return self.out.emit(record)

    subject = harness(on_timer=on_timer)
    subject.set("quiet", b"a", NOW + SECOND)
    assert len(subject.advance(1100)["out"]) == 1100
    subject.set("quiet", b"b", NOW)
    with pytest.raises(RuntimeError, match="'quiet' has fired 1000 times for one key"):
        subject.advance(1)
    with pytest.raises(ValueError, match="cannot go back"):
        subject.advance(-1)


CALLS = [
    lambda self, record: self.total.get(record),
    lambda self, record: self.total.set(record, 1),
    lambda self, record: self.total.delete(record),
    lambda self, record: self.quiet.set(record, after=1),
    lambda self, record: self.quiet.cancel(record),
    lambda self, record: self.table.get(record),
]


@pytest.mark.parametrize("call", CALLS[:-1])
def test_state_belongs_to_a_key(harness, call):
    assert "state belongs to a key" in str(cause(harness(call), [Record()]))


@pytest.mark.parametrize("call", CALLS)
def test_only_the_record_being_processed_will_do(harness, call):
    def using(other, **members):
        return harness(lambda self, record: call(self, other(record)), **members)

    def first_seen():
        seen = []
        return lambda record: seen.append(record) or seen[0]

    assert "takes a Record, not bytes" in str(cause(using(lambda record: record.key)))
    assert "built or copied" in str(cause(using(dataclasses.replace)))
    for concurrency in (1, 2):
        assert "earlier call" in str(cause(using(first_seen(), concurrency=concurrency), [A, A]))
    assert "takes a Record, not Batch" in str(cause(harness(process=call)))
    kept = first_seen()
    whole = harness(process=lambda self, batch: call(self, kept(batch.records[0])))
    for subject in (using(first_seen()), whole):
        subject.run([A])
        assert "earlier call" in str(cause(subject))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda self, r: State("other").get(r), "state 'other' is not declared"),
        (lambda self, r: Timer("total").cancel(r), "timer 'total' is not declared"),
        (lambda self, r: self.total.set(r, b"x"), "declare it with into=bytes"),
        (lambda self, r: self.total.set(r, math.nan), "not JSON compliant"),
        (lambda self, r: self.total.set(r, object()), "JSON has no form"),
        (lambda self, r: self.cart.set(r, None), "holds a Cart, not NoneType"),
        (lambda self, r: self.raw.set(r, 1), "must be bytes, not int"),
        (lambda self, r: self.quiet.set(r), "either after= or at="),
        (lambda self, r: self.quiet.set(r, after=1, at=NOW), "either after= or at="),
        (lambda self, r: self.quiet.set(r, at=NOW.replace(tzinfo=None)), "must have a time zone"),
        (lambda self, r: self.quiet.set(r, at=5), "must be a datetime"),
        (lambda self, r: self.quiet.set(r, after=NOW), "seconds or a timedelta"),
        (lambda self, r: self.quiet.set(r, after=math.nan), "NaN, or out of range"),
        (lambda self, r: self.quiet.set(r, after=math.inf), "NaN, or out of range"),
        (lambda self, r: self.quiet.set(r, after=timedelta.max), "past the year 9999"),
    ],
)
def test_a_bad_call_says_what_is_wrong(harness, call, message):
    members = {"cart": State("cart", into=Cart), "raw": State("raw", into=bytes)}
    assert message in str(cause(harness(call, **members)))


@pytest.mark.parametrize(
    ("into", "value", "message"),
    [
        (Customer, b'{"age": "secret"}', "as Customer: age: int_parsing"),
        (Cart, b'"secret"', "as Cart: the value is not a JSON object"),
        (None, b"secret", "as JSON: Expecting value"),
    ],
)
def test_a_value_that_cannot_be_read_is_not_quoted(harness, into, value, message):
    subject = harness(CALLS[-1], table=JsonTable("table", schema_name="t.v1", into=into))
    subject.set("table", b"a", value)
    trace = "".join(traceback.format_exception(cause(subject)))
    assert f"table 'table' cannot be read {message}" in trace
    assert "secret" not in trace


def test_bad_declarations(harness):
    for ttl in (0, -1, math.nan, timedelta(), "1m", True):
        with pytest.raises((TypeError, ValueError), match="state 's': ttl"):
            State("s", ttl=ttl)
    with pytest.raises(TypeError, match="into must be"):
        State("s", into=int)
    for on_timer in (None, lambda self, record: None):
        with pytest.raises(TypeError, match="timer 'quiet', so it must define on_timer"):
            harness(on_timer=on_timer)
    with pytest.raises(DescriptorError, match="'quiet' is used more than once"):
        harness(total=State("quiet"))


def test_a_streamlet_that_declares_none_is_as_it_was(by_record):
    def process_record(self, record):
        self.state.get(record)

    plain = by_record(process_record, on_timer=5, timers=[], tables={})
    plain.state = State("total")
    assert "state 'total' is not declared" in str(cause(Harness(plain)))
    assert not any(word in to_json(describe(plain)) for word in ("states", "timers", "tables"))
    assert not {"state", "states", "timers", "tables", "on_timer"} & set(dir(Streamlet))


def test_flow_descriptor_refuses_a_timer_that_nothing_handles(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = """
from sidecar.sdk import JsonInlet, Streamlet, Timer
class Quiet(Streamlet):
    name, source, quiet = "quiet", JsonInlet("in", schema_name="a.v1"), Timer("quiet")
    def process(self, batch): ...
"""
    for name, more, code in (("bad", "", 1), ("good", "    def on_timer(self, t, r): ...", 0)):
        (path := tmp_path / f"quiet_{name}.py").write_text(source + more)
        result = CliRunner().invoke(app, ["descriptor", str(path)])
        assert (result.exit_code, "must define on_timer" in result.stderr) == (code, bool(code))
