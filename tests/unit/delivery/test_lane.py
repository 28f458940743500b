"""The lane's states are where its docstring and the manual say they are."""

import ast
from pathlib import Path

import pytest

from sidecar.delivery import lane_states
from sidecar.delivery.types import Failure, Reason
from sidecar.records import Columns
from tests.support.batches import numbered
from tests.support.rig import Rig

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("changes", [lane_states.STATE_CHANGES, lane_states.OWNERSHIP_CHANGES])
def test_the_manual_draws_every_change_and_no_other(changes):
    first = next(iter(changes))[0]
    edges = [f"    {old.name} --> {new.name}: {why}\n" for (old, new), why in changes.items()]
    diagram = f"```mermaid\nstateDiagram-v2\n    [*] --> {first.name}\n{''.join(edges)}```\n"
    assert diagram in (ROOT / "docs/architecture.md").read_text(), diagram


def test_only_the_lane_assigns_its_fields():
    assignments = [
        f"{path.name}:{node.lineno}"
        for path in (ROOT / "sidecar/delivery").glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "lane"
    ]
    assert assignments == []


def refused_in_one_outlet(reason):
    rig = Rig()
    rig.confirms_writes = False
    rig.produce(0)
    emits = {"out": rig.flights[0].records, "side": rig.flights[0].records}
    rig.acknowledge(emits=emits)
    rig.refuse(unconfirmed={"side": emits["side"]}, failure=Failure(reason, "no"))
    return rig, emits


def test_a_restart_does_not_deliver_again_what_only_lacks_an_acl():
    rig, _ = refused_in_one_outlet(Reason.NOT_AUTHORIZED)
    rig.crash()
    rig.wait(1)
    assert (rig.flights, set(rig.writes[0].emits)) == ({}, {"side"})


def test_an_outlet_that_has_confirmed_gets_only_emits_that_differ_after_a_restart():
    rig, emits = refused_in_one_outlet(Reason.EMIT_REFUSED)
    for _ in range(3):
        rig.crash()
        rig.acknowledge(emits=emits)
        assert set(rig.writes[0].emits) == {"side"}
        rig.refuse(failure=Failure(Reason.EMIT_REFUSED, "no"))
    rig.crash()
    rig.acknowledge(emits={"out": Columns.from_rows(numbered(0, 1))})
    assert len(rig.writes[0].emits["out"]) == 2


def test_an_outlet_that_confirmed_in_two_parts_gets_nothing_again():
    rig = Rig()
    rig.confirms_writes = False
    rig.produce(0, 2)
    records = rig.flights[0].records
    emits = {"out": records, "side": records}
    rig.acknowledge(emits=emits)
    rig.refuse(unconfirmed=emits | {"out": records.slice(1, 2)})
    rig.wait(1)
    rig.refuse(unconfirmed={"side": records})
    rig.crash()
    rig.acknowledge(emits=emits)
    assert set(rig.writes[0].emits) == {"side"}
