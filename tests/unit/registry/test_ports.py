"""Avro ports, against the fake and in the harness."""

import asyncio
import dataclasses
import enum
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest

from sidecar.sdk import AvroError, AvroInlet, AvroOutlet, Record, RegistryError, Streamlet
from sidecar.sdk.testing import BatchFailed, Harness
from tests.support.registry import ID, ORDER, ORDER_WITH_NOTE, TOTAL, Answer, record
from tests.support.wait import wait_until

# Worked out from the specification: schema 1, the string "a", and 21 in zigzag form.
A_21 = b"\0\0\0\0\1" + b"\x02a" + b"\x2a"


def inlet(schema=ORDER, **options):
    return AvroInlet("in", schema_name="orders.v1", schema=schema, **options)


def outlet(schema=ORDER):
    return AvroOutlet("out", schema_name="orders.v1", schema=schema)


def test_the_wire_format_and_one_request_for_each_schema(registry):
    out, reader = outlet(), inlet()
    assert out.encode({"id": "a", "total": 21}) == A_21
    assert reader.decode(A_21) == {"id": "a", "total": 21}
    assert registry.subjects == {"orders.v1": [1]}
    registry.stop()
    assert reader.decode(Record(out.encode({"id": "b", "total": 1}))) == {"id": "b", "total": 1}
    assert reader.decode(Record(tombstone=True)) is reader.decode(None) is None


def test_a_kubernetes_service_named_flow_registry_is_no_setting(registry, monkeypatch):
    links = {"PORT": "tcp://127.0.0.1:1", "SERVICE_HOST": "127.0.0.1", "PORT_1_TCP_PROTO": "tcp"}
    for name, text in links.items():
        monkeypatch.setenv(f"FLOW_REGISTRY_{name}", text)
    assert outlet().encode({"id": "a", "total": 21}) == A_21


def test_plain_bytes_are_not_given_to_a_reader_of_records(registry):
    registry.add("blobs", {"type": "bytes"})
    assert inlet(None).decode(b"\0\0\0\0\1raw") == b"raw"
    with pytest.raises(AvroError, match="the reader's cannot take"):
        inlet().decode(b"\0\0\0\0\1raw")


def test_an_older_writer_is_resolved_to_the_reader(registry):
    registry.add("orders.v1", ORDER)
    reader = inlet(
        record(
            {"name": "amount", "type": "double", "aliases": ["total"]},
            {"name": "day", "type": {"type": "int", "logicalType": "date"}, "default": 1},
            {"name": "raw", "type": "bytes", "default": "\u00ff"},
            {"name": "tags", "type": {"type": "array", "items": "string"}, "default": []},
        )
    )
    reader.decode(A_21)["tags"].append("only in that record")
    expected = {"amount": 21.0, "day": date(1970, 1, 2), "raw": b"\xff", "tags": []}
    assert reader.decode(A_21) == expected
    assert inlet(None).decode(A_21) == {"id": "a", "total": 21}
    with pytest.raises(AvroError, match=r"the reader's cannot take.*needed"):
        inlet(record(ID, {"name": "needed", "type": "int"})).decode(A_21)


@pytest.mark.parametrize("deleted", [set(), {("part", 1)}], ids=["live", "soft-deleted"])
def test_a_writers_schema_may_refer_to_others(registry, deleted):
    registry.add("part", ORDER)
    registry.deleted = deleted
    outer = record({"name": "order", "type": "shop.Order"}, name="Outer")
    registry.add("whole", outer, references=[("shop.Order", "part", 1)])
    assert inlet(None).decode(b"\0\0\0\0\2" + A_21[5:]) == {"order": {"id": "a", "total": 21}}


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


@dataclasses.dataclass
class Paid:
    by: str


@dataclasses.dataclass
class Refunded:
    by: str


class Line(pydantic.BaseModel):
    unit_price: Decimal = pydantic.Field(alias="unitPrice", gt=0)
    size: Size
    event: Paid | Refunded


@dataclasses.dataclass(frozen=True)
class Cart:
    at: datetime
    lines: tuple[Line, ...]
    events: dict[str, Paid | Refunded | None]
    earlier: "Cart | None" = None


BY = {"name": "by", "type": "string"}
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
LINE = record(
    {"name": "unitPrice", "type": PRICE},
    {"name": "size", "type": {"type": "enum", "name": "Size", "symbols": ["SMALL", "LARGE"]}},
    {"name": "event", "type": [record(BY, name="Paid"), record(BY, name="Refunded")]},
    name="Line",
)
CART = record(
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "lines", "type": {"type": "array", "items": LINE}},
    {"name": "events", "type": {"type": "map", "values": ["null", "Paid", "Refunded"]}},
    {"name": "earlier", "type": ["null", "Cart"], "default": None},
    name="Cart",
)


@pytest.mark.parametrize("reader", [None, CART, {**CART, "doc": "Another version."}])
def test_nested_classes_come_back_as_they_went(registry, reader):
    at = datetime(2024, 5, 1, tzinfo=UTC)
    line = Line(unitPrice="9.50", size=Size.LARGE, event=Refunded("ann"))
    events = {"a": Refunded("bob"), "b": Paid("bob"), "c": None}
    cart = Cart(at, (line,), events, Cart(at, (), {}))
    assert inlet(reader, into=Cart).decode(outlet(CART).encode(cart)) == cart


def test_a_models_own_rules_apply(registry):
    value = outlet(LINE).encode({"unitPrice": Decimal(0), "size": "SMALL", "event": {"by": "a"}})
    with pytest.raises(ValueError, match="greater than 0"):
        inlet(LINE, into=Line).decode(value)


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (b'{"id": "a"}', "looks like JSON"),
        (b"", "is empty"),
        (b"\0\0", "not in the registry's wire format"),
        (A_21[:-1], "is cut short"),
        (A_21 + b"!", "has bytes after the end"),
        (b"\0\0\0\0\2{}", "which is JSON, not Avro"),
    ],
)
def test_a_bad_value_is_named(registry, value, problem):
    registry.add("orders.v1", ORDER)
    registry.add("other", {}, "JSON")
    with pytest.raises(AvroError, match=problem):
        inlet().decode(value)


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({"id": "private"}, "total is missing, and must be long"),
        ({"id": "a", "total": "private"}, "total must be long"),
        ({"id": "a", "total": 2**63}, "total must be long"),
        ({"id": "a", "total": 1, "totl": "private"}, "more fields .*totl"),
        ("private", "must be shop.Order"),
        (b'{"id": "private"}', "looks like JSON"),
    ],
)
def test_what_does_not_fit_is_not_written_or_quoted(value, problem):
    with pytest.raises(AvroError, match=problem) as refused:
        outlet().emit(value=value)
    assert "private" not in str(refused.value)


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "no such file"), ("{", "line 1"), ('{"type": "record"}', "not valid Avro")],
)
def test_a_bad_schema_file_is_named(tmp_path, content, problem):
    if content:
        (tmp_path / "o.avsc").write_text(content)
    with pytest.raises(ValueError, match=f"o.avsc: .*{problem}"):
        outlet(tmp_path / "o.avsc")


def test_a_registrys_trouble_is_no_value_error_and_is_not_remembered(registry, monkeypatch):
    assert not issubclass(RegistryError, ValueError)
    with pytest.raises(RegistryError, match=r"cannot fetch schema 1.*Schema not found"):
        inlet().decode(A_21)
    registry.add("orders.v1", ORDER)
    assert inlet().decode(A_21)["id"] == "a"
    with pytest.raises(RegistryError, match="incompatible"):
        outlet(record({"name": "id", "type": "int"})).encode({"id": 1})
    registry.stop()
    with pytest.raises(RegistryError, match="cannot be reached"):
        outlet().encode({"id": "a", "total": 1})


def test_without_a_registry_the_error_names_the_variable():
    with pytest.raises(RegistryError, match="set FLOW_REGISTRY_URL"):
        inlet().decode(A_21)


def test_registering_can_be_turned_off_and_a_token_rotated(registry, monkeypatch, tmp_path):
    monkeypatch.setenv("FLOW_REGISTRY_AUTO_REGISTER", "false")
    monkeypatch.setenv("FLOW_REGISTRY_TOKEN_FILE", str(tmp_path / "token"))
    for token in ("first", "second"):
        (tmp_path / "token").write_text(f"{token}\n")
        registry.authorization = f"Bearer {token}"
        with pytest.raises(RegistryError, match="run flow contract publish --registry"):
            outlet().encode({"id": "a", "total": 21})
    assert registry.subjects == {}


def test_a_silent_registry_is_given_up_on(registry, monkeypatch):
    monkeypatch.setenv("FLOW_REGISTRY_TIMEOUT", "50ms")
    over = threading.Event()
    registry.before = lambda *_: over.wait(60)
    with pytest.raises(RegistryError, match="did not answer within 50ms"):
        inlet().decode(A_21)
    over.set()


@pytest.mark.parametrize("fails", [False, True])
def test_threads_share_one_request(registry, fails):
    registry.add("orders.v1", ORDER)
    reader = inlet()

    def waiting():
        stacks = sys._current_frames().values()
        return sum(
            f.f_code.co_name == "wait" and f.f_back.f_code.co_name == "exception" for f in stacks
        )

    def hold(method, path):
        wait_until(lambda: waiting() == 7, "the other threads", interval=0.002)
        if fails:
            raise Answer(503, 503, "busy")

    registry.before = hold
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(reader.decode, A_21) for _ in range(8)]
    assert {type(call.exception() or call.result()) for call in calls} == {
        RegistryError if fails else dict
    }
    assert len(registry.requests) == 1


def test_the_event_loop_runs_while_the_registry_is_asked(registry):
    async def main():
        loop = asyncio.get_running_loop()
        # The registry answers only once the loop has done something for it.
        registry.before = lambda *_: asyncio.run_coroutine_threadsafe(
            asyncio.sleep(0), loop
        ).result(30)
        return await inlet().decode_async(await outlet().encode_async({"id": "a", "total": 21}))

    assert asyncio.run(main()) == {"id": "a", "total": 21}


class Doubler(Streamlet):
    name = "doubler"
    orders, out = inlet(ORDER_WITH_NOTE), outlet(ORDER_WITH_NOTE)

    async def process(self, batch):
        for each in batch:
            order = await self.orders.decode_async(each)
            value = order and await self.out.encode_async({**order, "total": order["total"] * 2})
            yield self.out.emit(each, value=value)


def test_the_harness_asks_no_registry(registry):
    with Harness(Doubler()) as harness:
        old = harness.encode({"id": "a", "total": 1}, schema=ORDER)
        new = harness.encode({"id": "b", "total": 2, "note": "hi"})
        written = harness.run([old, new, Record(key=b"k", tombstone=True)])["out"]
        with pytest.raises(BatchFailed, match=r"at offset 4.*schemas=\{1: "):
            harness.run([new, A_21])
    assert list(map(harness.decode, written)) == [
        {"id": "a", "total": 2, "note": "none"},
        {"id": "b", "total": 4, "note": "hi"},
        None,
    ]
    with Harness(Doubler(), schemas={1: ORDER}) as harness:
        assert harness.decode(harness.run([A_21])["out"][0])["total"] == 42
    assert registry.requests == []


@pytest.mark.parametrize(
    "passing_on",
    [lambda out, batch: [out.forward(batch)], lambda out, batch: map(out.emit, batch)],
)
def test_only_avro_is_passed_on(passing_on):
    class Passer(Doubler):
        def process(self, batch):
            return passing_on(self.out, batch)

    with Harness(Passer()) as harness:
        assert [each.value for each in harness.run([A_21])["out"]] == [A_21]
        with pytest.raises(BatchFailed, match="looks like JSON"):
            harness.run([A_21, b"{}"])


def test_the_sdk_loads_no_extra_until_a_port_needs_it():
    program = f"""
import sys, sidecar.sdk, sidecar.sdk.testing
extras = {{"fastavro", "confluent_kafka", "httpx2", "jsonschema", "pydantic"}}
def loaded(): return sorted(extras & set(sys.modules))
print(loaded())
sidecar.sdk.AvroOutlet("out", schema_name="a.v1", schema={record(ID, TOTAL)!r})
print(loaded())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["[]", "['fastavro']"]


def test_the_manuals_example(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs" / "registry.md").read_text(encoding="utf-8")
    [schema] = re.findall(r"```json\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "orders.avsc").write_text(schema)
    names = {"__file__": str(tmp_path / "discount.py"), "__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    names["test_a_tenth_comes_off"]()
