"""The store under real kills and real races."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from sidecar.contracts import Store, load_contract
from tests.support.contracts import orders_schema

CREATED, UNCHANGED, REFUSED = 0, 1, 3


def children(*arguments):
    command = [sys.executable, Path(__file__).with_name("store_children.py"), *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize("earlier", [[], ["1.0.0 active"]])
def test_a_kill_at_any_step_leaves_all_of_a_change_or_none(project, earlier):
    if earlier:
        project.publish()
    path = project.draft("1.1.0")
    contract = load_contract(path)
    assert children("crash", "contracts", path) == 0
    seen = set()
    for folder in Path("crashed").iterdir():
        store = Store(folder)
        held = store.history("orders") if store.exists() else []
        seen.add(tuple(f"{each.version} {each.status}" for each in held))
        assert store.publish(contract).created == (len(held) == len(earlier))
        assert sorted(each.name for each in folder.iterdir()) == ["_store.json", "orders"]
    assert seen == {(*earlier,), (*earlier, "1.1.0 active"), (*earlier, "1.1.0 deprecated")}


def test_publishers_at_once_take_turns(project):
    def draft(name, version, **fields):
        number = len(paths)
        paths.append(project.draft(version, orders_schema(**fields), name=name, folder=f"{number}"))

    paths = []
    for kind in ("string", "integer", "boolean"):
        draft("rivals", "1.0.0", note=kind)
    for _ in range(3):
        draft("twins", "1.0.0")
    # Each of these is fine alone, and breaks the other two.
    for minor, kind in enumerate(("string", "integer", "boolean")):
        draft("minors", f"1.{minor}.0", note=kind)
    codes = children("race", *paths)
    assert sorted(codes[:3]) == sorted(codes[6:]) == [CREATED, REFUSED, REFUSED]
    assert sorted(codes[3:6]) == [CREATED, UNCHANGED, UNCHANGED]
    assert [len(project.store.history(name)) for name in project.store.datasets()] == [1, 1, 1]
    winner = load_contract(paths[codes.index(CREATED)])
    assert project.store.get("rivals").schema.fields == winner.schema.fields
