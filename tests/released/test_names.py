"""No released name goes missing, and no public one goes unlisted. See docs/stability.md."""

import re
import shutil
from importlib import import_module

import pytest
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.released import names


@pytest.fixture(scope="module")
def present():
    return names.collect()


def test_every_listed_name_is_still_there(present):
    gone = names.missing(names.listed(), present)
    assert not gone, "\n".join(["Programs rely on these. Restore them:", *gone])


def test_every_public_name_is_listed(present):
    new = sorted(present - set(names.listed()))
    assert not new, "\n".join([f"To promise these for ever, run {names.ADD}", *new])


def test_the_list_is_sorted():
    assert names.listed() == sorted(set(names.listed()))


def lost(kind):
    """What the first test would report of one kind."""
    promised = [line for line in names.listed() if line.startswith(f"{kind.__name__} ")]
    return "\n".join(names.missing(promised, names.collect(kind)))


def without(unwanted):
    def change(table):
        if isinstance(table, dict):
            return {key: value for key, value in table.items() if key != unwanted}
        return [each for each in table if getattr(each, "name", each) != unwanted]

    return change


def unlabelled(metrics):
    return [type("Metric", (), {"value": each.value._replace(labels=())}) for each in metrics]


def unready(pages):
    return lambda *parts: without("/readyz")(pages(*parts))


def without_tail(files):
    return lambda: without("tail")(files())


@pytest.mark.parametrize(
    ("kind", "target", "change", "reported"),
    [
        (names.python, "sdk:__all__", without("serve"), "sidecar.sdk.serve("),
        (names.python, "records:Columns.slice", lambda _: lambda self, start: 0, "Columns.slice("),
        (names.python, "sdk:Batch.records", lambda _: lambda self: 0, "Batch.records"),
        (names.command, "cli.main:_command_files", without_tail, "flow tail --json"),
        (names.variable, "config.options:GLOBAL_OPTIONS", without("LINGER"), "FLOW_LINGER"),
        (names.metric, "observability.metric_table:Metric", without("LAG"), "_lag gauge"),
        (names.metric, "observability.metric_table:Metric", unlabelled, "_lag label inlet"),
        (names.route, "observability.pages:pages", unready, "/readyz"),
        (names.stall, "delivery.types:Reason", without("QUOTA"), "reason quota"),
        (names.blueprint, "blueprint.topics:_KEYS", without("managed"), "topic managed"),
        (names.feature, "protocol.packed:DRAIN", lambda _: "empty", "feature drain"),
    ],
)
def test_a_loss_in_the_code_is_noticed(present, monkeypatch, kind, target, change, reported):
    module, _, path = target.partition(":")
    owner = import_module(f"sidecar.{module}")
    *outer, attribute = path.split(".")
    for step in outer:
        owner = getattr(owner, step)
    monkeypatch.setattr(owner, attribute, change(getattr(owner, attribute)))
    assert reported in lost(kind)


@pytest.mark.parametrize(
    ("kind", "file", "old", "reported"),
    [
        (names.extra, "pyproject.toml", r"(?m)^otel", "extra otel"),
        (names.program, "pyproject.toml", r"(?m)^flow", "program flow"),
        (names.program, "sidecar/cli/_create_topics.py", "__main__", "cli._create_topics"),
        (names.command, "sidecar/daemon.py", "--check", "sidecar --check"),
    ],
)
def test_a_loss_in_a_file_is_noticed(monkeypatch, tmp_path, kind, file, old, reported):
    others = shutil.ignore_patterns("__pycache__", "*.c", "*.so")
    shutil.copytree(names.PACKAGE, tmp_path / "sidecar", ignore=others)
    shutil.copy(names.PACKAGE.with_name("pyproject.toml"), tmp_path)
    (tmp_path / file).write_text(re.sub(old, "other", (tmp_path / file).read_text()))
    monkeypatch.setattr(names, "PACKAGE", tmp_path / "sidecar")
    [line] = lost(kind).splitlines()
    assert line.endswith(reported)


def test_a_renumbered_field_and_a_lost_method_are_noticed(monkeypatch):
    pool, files = descriptor_pool.DescriptorPool(), []
    for file in names._proto_files():
        proto = FileDescriptorProto.FromString(file.serialized_pb)
        if file.package == "flow.packed.v1":
            del proto.service[0].method[0]
            proto.message_type[0].field[0].number = 999
        files.append(pool.AddSerializedFile(proto.SerializeToString()))
    monkeypatch.setattr(names, "_proto_files", lambda: files)
    assert re.fullmatch(r"grpc flow\.packed\.v1\.Streamlet/.*", lost(names.grpc))
    assert re.fullmatch(r"protobuf flow\.packed\.v1\.\S+ = 1 .*", lost(names.protobuf))


@pytest.mark.parametrize(
    ("now", "holds"),
    [
        ("f(a, b=, c=, *, k=, m=)", True),
        ("f(a=, b=, k=)", True),
        ("f(a, b, *, k=)", False),
        ("f(a, b=, *, k=, m)", False),
        ("f(a, b=)", False),
        ("f(a, c=, b=, *, k=)", False),
        ("f(x, b=, *, k=)", False),
        ("f(a, *, b=, k=)", False),
        ("f(a, /, b=, *, k=)", False),
        ("f(a, b=, *, k=) async", False),
        ("f", False),
    ],
)
def test_a_signature_holds_while_every_call_still_works(now, holds):
    assert names.missing(["f(a, b=, *, k=)"], {now}) == ([] if holds else ["f(a, b=, *, k=)"])


def test_the_command_only_ever_adds(monkeypatch, tmp_path):
    monkeypatch.setattr(names, "LIST", tmp_path / "names.txt")
    names.LIST.write_text("f(a)\n")
    monkeypatch.setattr(names, "collect", lambda: {"f(a, b=)", "e"})
    names.add()
    assert names.listed() == ["e", "f(a)", "f(a, b=)"]
    monkeypatch.setattr(names, "collect", lambda: {"f(a, b=)", "g"})
    with pytest.raises(SystemExit, match=r"Restore these first:\ne$"):
        names.add()
    assert names.listed() == ["e", "f(a)", "f(a, b=)"]
