"""Schemas as pydantic writes them get real verdicts under the edits that people make."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from itertools import combinations
from typing import Annotated, Any, Literal, Optional, Union
from uuid import UUID

import pytest
from pydantic import UUID4, ConfigDict, Field, HttpUrl, create_model

from sidecar.contracts.compatibility import compare
from sidecar.contracts.schemas import parse_schema
from tests.support.schemas import assert_confirmed

BOTH, BACKWARD, FORWARD = "compatible", "backward-compatible", "forward-compatible"


def model(title="Record", extra="ignore", /, **fields):
    return create_model(title, __config__=ConfigDict(extra=extra), **fields)


def limited(base, **limits):
    return Annotated[base, Field(**limits)]


def tagged(*variants):
    return limited(Union[variants], discriminator="kind")  # noqa: UP007


def colours(*names):
    return Enum("Colour", {name: name for name in names})


def tree(**fields):
    parent = (Optional["Node"], None)  # noqa: F821
    return model("Node", children=(list["Node"], []), parent=parent, **fields)  # noqa: F821


CAT = model("Cat", kind=Literal["cat"], lives=int)
DOG = model("Dog", kind=Literal["dog"], name=str)
FISH = model("Fish", kind=Literal["fish"])
ITEM = model("Item", sku=str)
NOTED_ITEM = model("Item", sku=str, note=(str | None, None))
MONEY = limited(Decimal, max_digits=6, decimal_places=2)

EDITS = [
    (int, float, BACKWARD),
    (int, str, "breaking"),
    (str | None, str, FORWARD),
    (int | str, str | int, BOTH),
    (Literal["a"], Literal["a", "b"], BACKWARD),
    (colours("red", "blue"), colours("red"), FORWARD),
    (colours("red"), str, BACKWARD),
    (colours("red", "blue"), Literal["blue", "red"], BOTH),
    (limited(int, gt=0), limited(int, ge=1), BOTH),
    (limited(float, multiple_of=0.5), limited(float, multiple_of=0.25), BACKWARD),
    (limited(str, pattern="^[A-Z]{3}$"), limited(str, pattern="^[A-Z]{3,4}$"), BACKWARD),
    (limited(str, pattern=r"^\w+$", max_length=255), limited(str, max_length=100), "breaking"),
    (dict[str, int], dict[str, float], BACKWARD),
    (dict[str, Any], dict[str, int], FORWARD),
    (dict[Literal["a"], int], dict[Literal["a", "b"], int], BACKWARD),
    (dict[str, ITEM], dict[str, NOTED_ITEM], BOTH),
    (tuple[int, int], tuple[int, ...], BACKWARD),
    (tuple[int, str], tuple[int, str, str], "breaking"),
    (set[int], list[int], BACKWARD),
    (set[bool], limited(set[bool], max_length=2), BOTH),
    (limited(set[str], max_length=100), limited(set[str], max_length=10), FORWARD),
    (datetime, date, "breaking"),
    (datetime, datetime | date | None, BACKWARD),
    (UUID, str, BACKWARD),
    (HttpUrl, str, BACKWARD),
    (float, Decimal, BACKWARD),
    (limited(Decimal, ge=0), Decimal, BACKWARD),
    (UUID, limited(str, max_length=36), BACKWARD),
    (list[ITEM] | None, list[NOTED_ITEM] | None, BOTH),
    (ITEM, model("Renamed", sku=str), BOTH),
    (ITEM, model("Item", sku=str, count=int), FORWARD),
    (model("I", "forbid", a=int), model("I", "forbid", a=int, b=(int, 0)), BACKWARD),
    (ITEM | CAT, NOTED_ITEM | CAT | DOG, BACKWARD),
    (tagged(CAT, DOG), tagged(CAT, DOG, FISH), BACKWARD),
    (tagged(CAT, DOG), tagged(DOG, model("Cat", kind=Literal["cat"], lives=float)), BACKWARD),
    (tagged(CAT, DOG), tagged(CAT, FISH), "breaking"),
    (tree(size=int), tree(size=int, label=(str, "")), BOTH),
    (tree(size=int), tree(size=float), BACKWARD),
]


@pytest.mark.parametrize(("before", "after", "verdict"), EDITS, ids=range(len(EDITS)))
def test_a_typical_edit(before, after, verdict):
    old, new = (model(id=UUID, value=one).model_json_schema() for one in (before, after))
    result = compare(parse_schema(old), parse_schema(new))
    assert result.verdict == verdict, result.findings
    assert_confirmed(result, old, new)


def test_no_change_from_one_type_to_another_is_unproven():
    types = [
        *(str, float, bytes, Any, UUID, UUID4, datetime, time, timedelta, IPv4Address, HttpUrl),
        *(Decimal, MONEY, limited(str, min_length=2, max_length=30), limited(str, max_length=5000)),
        *(limited(str, pattern="^[a-z]+$"), set[ITEM], tuple[int, str], dict[str, ITEM]),
        *(tagged(CAT, DOG), tree(size=int), list[int]),
    ]
    schemas = [parse_schema(model(value=one).model_json_schema()) for one in types]
    for (a, old), (b, new) in combinations(zip(types, schemas, strict=True), 2):
        assert all(finding.proven for finding in compare(old, new).findings), (a, b)


@pytest.mark.parametrize("tag_has_default", [False, True])
def test_one_edit_in_a_large_recursive_union_is_found(tag_has_default):
    def events(amount):
        variants = [
            model(
                f"Event{n}",
                kind=(Literal[f"e{n}"], f"e{n}" if tag_has_default else ...),
                causes=(list["Record"], []),  # noqa: F821
                amount=amount if n == 7 else int,
                **{f"field{n}": str},
            )
            for n in range(20)
        ]
        return model(event=tagged(*variants)).model_json_schema()

    old, new = events(int), events(float)
    result = compare(parse_schema(old), parse_schema(new))
    assert_confirmed(result, old, new)
    assert "$.event.amount" in [finding.path for finding in result.findings]
    assert result.verdict == BACKWARD
