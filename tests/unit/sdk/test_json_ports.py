import enum
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

from sidecar.sdk import JsonInlet, JsonOutlet, Record
from sidecar.sdk.testing import Harness

OUT = JsonOutlet("out", schema_name="a.v1")


class Size(enum.Enum):
    SMALL = "s"
    LARGE = 2


@dataclass
class Line:
    size: Size


@dataclass
class Order:
    customer: str
    lines: list[Line] = field(default_factory=list)


class Invoice(pydantic.BaseModel):
    due: date = pydantic.Field(alias="dueOn")


def inlet(into=None):
    return JsonInlet("in", schema_name="a.v1", into=into)


@pytest.mark.parametrize(
    ("into", "value", "text"),
    [
        (None, {"é": [1, None]}, '{"é":[1,null]}'),
        (None, [], "[]"),
        (Order, Order("c", [Line(Size.SMALL)]), '{"customer":"c","lines":[{"size":"s"}]}'),
        (Line, Line(Size.LARGE), '{"size":2}'),
        (None, ["\ud83d"], '["\\ud83d"]'),
        (Invoice, Invoice(dueOn=date(2024, 2, 29)), '{"dueOn":"2024-02-29"}'),
    ],
)
def test_a_value_is_written_and_read_back(into, value, text):
    record = OUT.emit(value=value).record
    assert record.value == text.encode()
    assert inlet(into).decode(record) == inlet(into).decode(record.value) == value
    assert inlet(into).decode(Record(tombstone=True)) is None


def test_what_json_has_no_type_for_is_written_as_text():
    written = OUT.emit(value=[date(2024, 2, 29), Decimal("0.10"), UUID(int=1)]).record.value
    assert written == b'["2024-02-29","0.10","00000000-0000-0000-0000-000000000001"]'


def test_unknown_fields_are_ignored():
    assert inlet(Order).decode(b'{"customer": "c", "new": 1}') == Order("c")


def test_forwarded_values_are_encoded_too(streamlet):
    def process(self, batch):
        yield self.out.forward(batch, values=[{"a": 1}, b"2", None])

    written = Harness(streamlet(process)).run([b""] * 3)["out"]
    assert [(x.value, x.tombstone) for x in written] == [
        (b'{"a":1}', False),
        (b"2", False),
        (b"", True),
    ]


@pytest.mark.parametrize(
    ("into", "value", "complaint"),
    [
        (None, b"{", "Expecting property name"),
        (Order, b"[]", "not a JSON object, which Order needs"),
        (Order, b"{}", "does not fit Order: .*'customer'"),
        (Line, b'{"size": "x"}', "a symbol that Size lacks"),
        (Line, b'{"size": 99}', "a symbol that Size lacks"),
        (Invoice, b'{"dueOn": "soon"}', "dueOn"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(into, value, complaint):
    with pytest.raises(ValueError, match=complaint):
        inlet(into).decode(value)


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("{}", "not str; use .encode"),
        (Record(b"1"), "not Record"),
        ({"a": b"1"}, "no form for a value of type bytes"),
        ([float("nan")], "not JSON compliant"),
    ],
)
def test_what_has_no_certain_json_is_refused(value, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        OUT.emit(value=value)
