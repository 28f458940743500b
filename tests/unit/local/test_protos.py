"""`flow proto`, and the stubs that the projects of `flow init` come with."""

import ast
import base64
import re
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.local.project import TEMPLATES
from sidecar.protocol.generated import ankka_pb2, packed_pb2

PROTO = Path(__file__).parents[3] / "proto"
ANKKA, PACKED = "ankka/flow/v1/ankka.proto", "flow/packed/v1/packed.proto"


def proto(*arguments):
    return CliRunner().invoke(app, ["proto", *map(str, arguments)], catch_exceptions=False)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.proto")}


def test_it_writes_the_files_and_says_which(tmp_path):
    folder = tmp_path / "new/folder"
    assert proto(folder).stdout == f"wrote {folder / ANKKA}\nwrote {folder / PACKED}\n"
    assert contents(folder) == contents(PROTO)
    (folder / PACKED).unlink()
    assert proto(folder).stdout == f"{folder / ANKKA} is up to date\nwrote {folder / PACKED}\n"


def test_a_file_that_differs_stops_it_unless_forced(tmp_path):
    (tmp_path / PACKED).parent.mkdir(parents=True)
    (tmp_path / PACKED).write_text("mine")
    refused = proto(tmp_path)
    assert refused.exit_code == 1
    assert f"{tmp_path / PACKED} differs" in refused.stderr and "--force" in refused.stderr
    assert contents(tmp_path) == {Path(PACKED): b"mine"}
    assert proto(tmp_path, "--force").exit_code == 0
    assert contents(tmp_path) == contents(PROTO)


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "ankka").touch()
    assert proto(tmp_path / "ankka").stderr == f"{tmp_path}/ankka is a file\n"
    assert proto(tmp_path).stderr.startswith(f"cannot write {tmp_path}/ankka/")


def in_go(name):
    [stub] = TEMPLATES.glob(f"go/**/{name}.pb.go")
    literals = re.search(r'_rawDesc = "" \+\n(.*?)\n\n', stub.read_text(), re.DOTALL)[1]
    return b"".join(ast.literal_eval("b" + line.strip("\t +")) for line in literals.split("\n"))


def in_typescript(name):
    [stub] = TEMPLATES.glob(f"typescript/src/**/{name}_pb.ts")
    return base64.b64decode(re.search(r'fileDesc\("(.*?)"', stub.read_text())[1] + "==")


def essentials(serialized):
    """Without what only some generators write."""
    file = FileDescriptorProto.FromString(serialized)
    file.ClearField("dependency")
    for field in (field for message in file.message_type for field in message.field):
        field.ClearField("json_name")
    return file


@pytest.mark.parametrize("embedded", [in_go, in_typescript])
@pytest.mark.parametrize("ours", [ankka_pb2.DESCRIPTOR, packed_pb2.DESCRIPTOR], ids=[ANKKA, PACKED])
def test_a_projects_stubs_describe_what_pythons_do(embedded, ours):
    theirs = embedded(Path(ours.name).stem)
    assert essentials(theirs) == essentials(ours.serialized_pb), "run make stubs"
