import json
import shutil
import subprocess
from dataclasses import replace

import pytest

from sidecar.contracts import ContractError, Status, Store, Version, load_contract
from sidecar.contracts.schemas import load_schema
from tests.support.contracts import ORDERS, flow, odcs, orders_schema

STORED = "contracts/orders/1.0.0"


def versions(project, name="orders"):
    return [str(contract.version) for contract in project.store.history(name)]


def test_publishing_the_same_again_changes_nothing(project):
    first = project.publish()
    before = project.snapshot()
    assert first.created and first.contract.status is Status.ACTIVE
    assert project.publish().contract == first.contract
    reordered = dict(reversed(odcs(status="active").items()))
    assert not project.store.publish(load_contract(project.write("c.yaml", reordered))).created
    assert flow("contract", "publish", f"{STORED}/contract.odcs.yaml").stdout.startswith(
        "unchanged"
    )
    assert project.snapshot() == before


@pytest.mark.parametrize(
    ("version", "schema", "mode", "cause"),
    [
        ("1.1.0", orders_schema(note="string"), "FULL", "never changes; publish this as 1.2.0"),
        (
            "1.1.1",
            orders_schema(note="string"),
            "FULL",
            "a patch changes no shape or promise; use 1.2.0",
        ),
        ("1.0.5", ORDERS, "FULL", "history only grows; use 1.1.1"),
        (
            "1.2.0",
            orders_schema(total="string"),
            "FULL",
            "as 2.0.0, under the new schema name orders.v2",
        ),
        ("1.2.0", orders_schema(total="string"), "NONE", "the change is breaking"),
        ("1.2.0", orders_schema(total="integer"), "BACKWARD", "the mode BACKWARD forbids"),
    ],
)
def test_a_number_too_small_is_refused_and_leaves_no_trace(project, version, schema, mode, cause):
    project.publish("1.1.0")
    before = project.snapshot()
    with pytest.raises(ContractError, match=cause):
        project.publish(version, schema, mode=mode)
    assert project.snapshot() == before


def test_every_earlier_version_of_the_major_counts(project):
    project.publish("1.0.0")
    project.publish("1.1.0", orders_schema(total=None))
    project.publish("2.0.0", orders_schema(id="integer"))
    with pytest.raises(ContractError, match=r"(?s)against 1\.0\.0.*as 3\.0\.0"):
        project.publish("1.2.0", orders_schema(total="string"))
    project.publish("1.10.0", orders_schema(total=None, note="string"))
    assert versions(project) == ["1.0.0", "1.1.0", "1.10.0", "2.0.0"]
    assert project.store.get("orders.v1").version == Version(1, 10, 0)
    schema = load_schema(project.write("s.json", ORDERS))
    names = ("orders.v1", "orders", "other")
    assert [str(project.store.next_version(n, schema)) for n in names] == [
        "1.11.0",
        "3.0.0",
        "1.0.0",
    ]


@pytest.mark.parametrize("looser", ["FORWARD", "NONE"])
def test_one_edit_cannot_loosen_the_mode_and_use_that(project, looser):
    narrowed = orders_schema(total="integer")
    project.publish(mode="BACKWARD")
    path = project.draft("1.1.0", narrowed, mode=looser)
    checked = flow("contract", "check", "orders", path)
    assert checked.exit_code == 1 and "bump: major" in checked.stdout
    with pytest.raises(ContractError, match=r"BACKWARD of the published 1\.0\.0 forbids"):
        project.store.publish(load_contract(path))
    project.publish("1.0.1", mode=looser)
    assert project.publish("1.1.0", narrowed, mode=looser).created


def test_a_one_way_minor_says_who_upgrades_first(project):
    project.publish(mode="FORWARD")
    path = project.draft("1.1.0", orders_schema(total="integer"), mode="FORWARD")
    before = project.snapshot()
    assert "writers must upgrade first" in flow("contract", "publish", path, "--dry-run").stdout
    assert project.snapshot() == before


@pytest.mark.parametrize("has_store", [False, True])
def test_a_refusal_before_the_commit_leaves_the_store_as_it_was(project, has_store):
    def refuse(contract):
        raise ConnectionRefusedError

    if has_store:
        project.publish()
    before = project.snapshot()
    with pytest.raises(ConnectionRefusedError):
        project.store.publish(load_contract(project.draft("2.0.0")), before_commit=refuse)
    assert project.snapshot() == before


def test_a_schema_of_several_files_stands_alone_once_stored(project):
    project.write("work/common/money.json", {"type": "number"})
    schema = {"type": "object", "properties": {"total": {"$ref": "../common/money.json"}}}
    project.publish(schema=schema, folder="work", url="orders/orders.json")
    shutil.rmtree("work")
    assert [field.json_type for field in project.store.get("orders").schema.fields] == ["number"]
    project.write(f"{STORED}/common/money.json", {"type": "string"})
    with pytest.raises(ContractError, match=r"money\.json was edited"):
        project.store.get("orders")


@pytest.mark.parametrize("reference", ["../outside.json", "link.json", "../project/inside.json"])
def test_a_reference_cannot_leave_the_folder(project, reference):
    project.write("inside.json", {})
    (project.folder / "link.json").symlink_to(project.write("../outside.json", {}))
    with pytest.raises(ContractError, match=r"outside|relative paths"):
        project.publish(schema={"properties": {"a": {"$ref": reference}}})
    assert project.snapshot() is None


@pytest.mark.parametrize(
    "name", ["..", "../orders", "/etc", "a/b", "a\\b", ".git", "", "a\0", "a@../b"]
)
def test_a_name_cannot_leave_the_folder(project, name):
    project.publish()
    with pytest.raises(ContractError, match=r"cannot name a dataset|MAJOR\.MINOR"):
        project.store.history(name)


def test_nothing_is_written_through_a_link(project, tmp_path):
    project.publish()
    (tmp_path / "elsewhere").mkdir()
    (project.store.folder / "other").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ContractError, match="outside the store"):
        project.publish(name="other")
    (project.store.folder / ".flow-staging").symlink_to(tmp_path / "elsewhere")
    project.publish("2.0.0")
    assert not list((tmp_path / "elsewhere").iterdir())


def test_names_that_one_file_system_could_not_tell_apart_are_refused(project):
    project.publish()
    with pytest.raises(ContractError, match="only in case"):
        project.publish(name="Orders")


def append(path):
    path.write_text(path.read_text() + " ")


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("orders.json", append, "was edited"),
        ("contract.odcs.yaml", append, "was edited"),
        ("orders.json", lambda path: path.unlink(), "is now missing"),
        ("_lock.json", lambda path: path.unlink(), "no such file"),
        ("_lock.json", lambda path: path.write_text('{"files": 1}'), "damaged"),
        ("", shutil.rmtree, "is now missing"),
        ("", lambda path: shutil.copytree(path, path.with_name("1.0.1")), "copied or renamed"),
        ("../notices.json", lambda path: path.write_text("<<<<<<< HEAD"), "not valid JSON"),
    ],
)
def test_damage_is_detected_and_spares_other_datasets(project, name, damage, cause):
    for options in ({}, {"version": "1.1.0"}, {"name": "refunds"}):
        project.publish(**options)
    damage(project.folder / STORED / name)
    for command in (["validate", "contracts"], ["list"]):
        result = flow("contract", *command)
        assert result.exit_code == 1 and cause in result.stderr and "refunds" in result.stdout
    with pytest.raises(ContractError, match=cause):
        project.publish("1.2.0")


def test_digests_survive_git_converting_line_endings(project):
    digest = project.publish().contract.digest
    project.store.deprecate("orders.v1", reason="old")
    git = "git -c core.autocrlf=true -c core.safecrlf=false"
    script = f"git init -q . && {git} add contracts && {git} checkout-index -a --prefix=windows/"
    subprocess.run(script, shell=True, check=True, capture_output=True)
    assert b"\r\n" in (project.folder / "windows" / STORED / "orders.json").read_bytes()
    assert Store("windows/contracts").get("orders").digest == digest


def test_a_contract_changed_in_memory_cannot_be_stored_under_the_wrong_number(project):
    contract = replace(load_contract(project.draft()), version=Version(2, 0, 0))
    with pytest.raises(ContractError, match="change the file"):
        project.store.publish(contract)


def test_a_later_format_is_refused(project):
    project.publish()
    project.write("contracts/_store.json", {"format": 2})
    with pytest.raises(ContractError, match="format 2"):
        project.publish("2.0.0")


def test_deprecating_and_retiring(project):
    store = project.store
    for version in ("1.0.0", "1.1.0", "2.0.0"):
        project.publish(version)
    store.deprecate("orders@1.1.0", reason="a mistake", successor="orders.v1")
    assert str(store.get("orders.v1")) == "orders@1.0.0"
    store.deprecate("orders.v1", reason="moved", successor="orders.v2")
    before = project.snapshot()
    store.deprecate("orders.v1", reason="moved", successor="orders.v2")
    assert project.snapshot() == before
    assert str(project.publish("1.1.1").contract.deprecation) == "moved; use orders.v2"
    store.deprecate("orders.v1", reason="gone", retire=True)
    assert [contract.status for contract in store.history("orders")] == ["retired"] * 3 + ["active"]
    assert len(json.loads((store.folder / "orders/notices.json").read_text())) == 3
    with pytest.raises(ContractError, match="retired"):
        project.publish("1.2.0")
    for name, options, cause in [
        ("orders", {}, "name a major or a version"),
        ("order.v1", {}, "did you mean orders?"),
        ("orders.v1", {}, "already retired"),
        ("orders.v2", {"reason": " "}, "give a reason"),
        ("orders.v2", {"successor": "orders.v3"}, "not published"),
        ("orders.v2", {"successor": "orders"}, "would not be active"),
    ]:
        with pytest.raises(ContractError, match=cause):
            store.deprecate(name, **{"reason": "x", **options})


def test_a_store_that_cannot_be_made_is_one_line(project):
    result = flow("contract", "publish", project.draft(), "--contracts", project.write("file", ""))
    assert result.exit_code == 1 and result.stderr.endswith("file: is not a folder\n")


def test_a_major_can_be_named_by_its_number(project):
    for version in ("1.0.0", "1.0.1", "2.0.0"):
        project.publish(version)
    marked = project.store.deprecate("orders@1", reason="replaced", successor="orders@2")
    assert list(map(str, marked)) == ["orders@1.0.0", "orders@1.0.1"]
    assert marked[0].deprecation.successor == "orders.v2"
