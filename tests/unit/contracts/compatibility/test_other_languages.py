import json

import pytest

from sidecar.contracts.compatibility import Bump, Mode, compare
from sidecar.contracts.schemas import load_schema

BOTH, BACKWARD, FORWARD = "compatible", "backward-compatible", "forward-compatible"


@pytest.fixture
def check(tmp_path):
    def check(suffix, old, new):
        for name, text in (("old", old), ("new", new)):
            (tmp_path / f"{name}{suffix}").write_text(text)
        return compare(*(load_schema(tmp_path / f"{name}{suffix}") for name in ("old", "new")))

    return check


def first(result):
    finding = result.findings[0]
    return finding.path, finding.example and json.loads(finding.example)


def avro(*fields, name="Order", **more):
    return json.dumps({"type": "record", "name": name, "fields": fields, **more})


def field(kind, name="a", **more):
    return {"name": name, "type": kind, **more}


def decimal(precision, scale):
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


def timestamp(unit):
    return {"type": "long", "logicalType": f"timestamp-{unit}"}


def enum(symbols, **more):
    return {"type": "enum", "name": "E", "symbols": list(symbols), **more}


@pytest.mark.parametrize(
    ("old", "new", "verdict", "path", "example"),
    [
        ("int", "long", BACKWARD, "$.a", 2**31),
        (["null", "string"], "string", FORWARD, "$.a", None),
        (enum("AB"), enum("A"), FORWARD, "$.a", "B"),
        (
            {"type": "map", "values": "int"},
            {"type": "map", "values": "string"},
            "breaking",
            "$.a.*",
            {"key": 1},
        ),
        (decimal(6, 2), decimal(6, 4), "breaking", "$.a", "12.34"),
        (["null", decimal(6, 2)], ["null", decimal(4, 2)], FORWARD, "$.a", "9999.99"),
        (timestamp("millis"), timestamp("micros"), "breaking", "$.a", 1),
        ("long", timestamp("millis"), "breaking", "$.a", 1),
        ("string", {"type": "string", "logicalType": "uuid"}, FORWARD, "$.a", "text"),
        ("string", "bytes", BACKWARD, "$.a", "\xff"),
    ],
)
def test_avro_types(check, old, new, verdict, path, example):
    result = check(".avsc", avro(field(old)), avro(field(new)))
    assert (result.verdict, first(result)) == (verdict, (path, {"a": example}))
    assert result.shape_changed


def test_avro_fields_and_names(check):
    base = avro(field("int"))
    added = check(".avsc", base, avro(field("int"), field("int", "b")))
    assert (added.verdict, first(added)) == (FORWARD, ("$.b", {"a": 1}))
    assert check(".avsc", base, avro(field("int"), field("int", "b", default=0))).verdict == BOTH
    assert check(".avsc", base, avro(field("int", "b", aliases=["a"]))).verdict == BACKWARD
    assert "alias" in check(".avsc", base, avro(field("int"), name="Sale")).findings[0].reason
    assert check(".avsc", base, avro(field("int"), name="S", aliases=["Order"])).verdict == BACKWARD
    assert check(".avsc", base, avro(field("int", doc="x"))).bump(Mode.FULL) is Bump.PATCH
    with_default = (avro(field(enum(symbols, default="A"))) for symbols in ("A", "AB"))
    assert check(".avsc", *with_default).verdict == BOTH


def test_an_avro_alias_counts_inside_a_union(check):
    old, new = (
        avro(field(["null", {"type": "record", "fields": [], **names}]))
        for names in ({"name": "Locker"}, {"name": "Point", "aliases": ["Locker"]})
    )
    assert check(".avsc", old, new).verdict == BACKWARD


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (
            {"connect.name": "io.debezium.time.Timestamp"},
            {"connect.name": "io.debezium.time.NanoTimestamp"},
            "breaking",
        ),
        ({}, {"connect.name": "io.debezium.time.MicroTime"}, "breaking"),
        (
            {"connect.name": "D", "connect.parameters": {"scale": "2"}},
            {"connect.name": "D", "connect.parameters": {"scale": "3"}},
            "breaking",
        ),
        ({"connect.name": "T", "connect.version": 1}, {"connect.name": "T"}, BOTH),
        (timestamp("millis"), timestamp("millis") | {"connect.name": "T"}, BOTH),
    ],
)
def test_what_kafka_connect_says_of_an_avro_value_is_a_logical_type(check, old, new, verdict):
    texts = (avro(field(["null", {"type": "long", **notes}])) for notes in (old, new))
    assert check(".avsc", *texts).verdict == verdict


def test_recursive_avro_ends(check):
    lists = (avro(field(["null", "Order"], "next"), field(kind)) for kind in ("int", "long"))
    result = check(".avsc", *lists)
    assert (result.verdict, first(result)) == (BACKWARD, ("$.a", {"next": None, "a": 2**31}))


def proto(fields, syntax="proto3", more=""):
    return f'syntax = "{syntax}";\npackage shop;\nmessage Order {{\n{fields}\n}}\n{more}'


@pytest.mark.parametrize(
    ("old", "new", "verdict", "finding"),
    [
        ("int32 a = 1;", "int32 renamed = 1; string b = 2;", BOTH, None),
        ("int32 a = 1; int32 b = 2;", "int32 a = 1; reserved 2;", BOTH, None),
        ("int32 a = 1; int32 b = 2;", "int32 a = 1;", BOTH, None),
        ("reserved 2;", "int32 b = 2;", FORWARD, ("$.b", None)),
        (
            "oneof x { int32 a = 1; bool b = 2; }",
            "oneof y { int32 a = 1; bool b = 2; }",
            BOTH,
            None,
        ),
        ("optional string a = 1;", "repeated string a = 1;", BACKWARD, ("$.a", None)),
        ("int32 a = 1;", "repeated int32 a = 1;", BACKWARD, ("$.a", {"a": [1]})),
        ("int32 a = 1;", "optional int32 a = 1;", BOTH, None),
        ("Order a = 1;", "bytes a = 1;", BACKWARD, ("$.a", {"a": "/w=="})),
        ("int64 a = 1;", "int32 a = 1;", FORWARD, ("$.a", {"a": str(2**63 - 1)})),
        ("uint32 a = 1;", "int64 a = 1;", BACKWARD, ("$.a", {"a": str(2**63 - 1)})),
        ("string a = 1;", "int32 a = 1;", "breaking", ("$.a", {"a": "text"})),
        ("bool a = 1;", "Order a = 1;", "breaking", ("$.a", {"a": True})),
        ("bytes a = 1;", "string a = 1;", FORWARD, ("$.a", {"a": "/w=="})),
        ("int32 a = 1; int32 b = 2;", "int32 a = 2; int32 b = 1;", "breaking", ("$.a", {"a": 1})),
        ("map<string, int64> a = 1;", "map<string, int32> a = 1;", FORWARD, ("$.a.*", None)),
        (
            "int32 a = 1; int32 b = 2;",
            "oneof c { int32 a = 1; int32 b = 2; }",
            FORWARD,
            ("$.a", None),
        ),
    ],
)
def test_protobuf_fields(check, old, new, verdict, finding):
    result = check(".proto", proto(old), proto(new))
    assert (result.verdict, first(result) if result.findings else None) == (verdict, finding)
    assert result.shape_changed


def test_protobuf_messages_and_enums(check):
    old, new = (
        proto("repeated Line lines = 1;", more=f"message Line {{ {kind} n = 1; }}")
        for kind in ("uint64", "uint32")
    )
    assert first(check(".proto", old, new)) == ("$.lines[].n", {"lines": [{"n": str(2**64 - 1)}]})
    assert check(".proto", old, old.replace("Order", "Sale")).verdict == "breaking"
    assert check(".proto", old, old + "message Refund {}").verdict == BOTH
    assert not check(".proto", old, f"// A note.\n{old}").shape_changed

    def with_enum(values, syntax="proto3"):
        return proto("optional E e = 1;", syntax, f"enum E {{ Z = 0; {values} }}")

    swapped = check(".proto", with_enum("A = 1; B = 2;"), with_enum("A = 2; B = 1;"))
    assert (swapped.verdict, first(swapped)) == ("breaking", ("$.e", {"e": "A"}))
    assert check(".proto", with_enum(""), with_enum("A = 1;")).verdict == BOTH
    closed = check(".proto", with_enum("", "proto2"), with_enum("A = 1;", "proto2"))
    assert (closed.verdict, first(closed)) == (BACKWARD, ("$.e", {"e": "A"}))


@pytest.mark.parametrize(
    "new",
    [
        "message Audit {} message Order { Line line = 1; } message Line { int32 n = 1; }",
        "message Order { L line = 1; } message L { int32 n = 1; } message All { Order o = 1; }",
        "package moved; message Order { Line line = 1; } message Line { int32 n = 1; }",
        "message Order { L line = 1; } message L { int32 n = 1; } message A { message Order {} }",
        "message Order { message Item { int32 n = 1; } Item line = 1; }",
    ],
)
def test_protobuf_messages_can_move_and_are_still_compared(check, new):
    old = "message Order { Line line = 1; } message Line { int32 n = 1; }"
    for changed, verdict in ((new, BOTH), (new.replace("int32", "string"), "breaking")):
        result = check(".proto", *(f'syntax = "proto3"; {text}' for text in (old, changed)))
        assert result.verdict == verdict


def test_choosing_another_protobuf_message_as_the_record_is_judged(tmp_path):
    (path := tmp_path / "a.proto").write_text(
        proto("int32 a = 1;", more="message B { bytes b = 1; }")
    )
    assert compare(load_schema(path), load_schema(path, message="Order")).verdict == BOTH
    assert compare(load_schema(path), load_schema(path, message="B")).verdict == "breaking"


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("optional int32 a = 1;", "required int32 a = 1;", FORWARD),
        ("required int32 a = 1;", "", BACKWARD),
        ("optional int32 a = 1;", "optional int32 a = 1 [default = 5];", "breaking"),
        ("optional E a = 1;", "optional int32 a = 1;", BACKWARD),
        ("optional Order a = 1;", "optional group A = 1 {}", "breaking"),
        ("extensions 5;", "optional string a = 5;", "breaking"),
    ],
)
def test_proto2(check, old, new, verdict):
    def text(fields):
        extension = "extend Order { optional int32 x = 5; }" if "extensions" in fields else ""
        return proto(fields, "proto2", f"enum E {{ Z = 0; }} {extension}")

    assert check(".proto", text(old), text(new)).verdict == verdict


SERVICE = """message Ask { string id = 1; } message Answer { bool held = 1; }
service Depot { rpc Find(Ask) returns (Answer); rpc Hold(Ask) returns (Answer); }"""


@pytest.mark.parametrize(
    ("before", "after", "verdict", "path"),
    [
        ("rpc Hold(Ask) returns (Answer);", "", "breaking", "Depot.Hold"),
        ("rpc Hold", "rpc Keep", "breaking", "Depot.Hold"),
        ("service Depot", "service Store", "breaking", "Depot.Find"),
        (SERVICE.splitlines()[1], "", "breaking", "Depot.Find"),
        ("message Ask", "package moved; message Ask", "breaking", "Depot.Find"),
        ("Hold(Ask)", "Hold(stream Ask)", "breaking", "Depot.Hold"),
        ("Hold(Ask)", "Hold(Answer)", "breaking", "Depot.Hold request.id"),
        ("bool held", "int32 held", BACKWARD, "Answer.held"),
        ("rpc Hold", "rpc Free(Ask) returns (Ask); rpc Hold", BOTH, None),
        ("Ask", "Question", BOTH, None),
    ],
)
def test_protobuf_services(check, before, after, verdict, path):
    texts = (f'syntax = "proto3"; {text}' for text in (SERVICE, SERVICE.replace(before, after)))
    result = check(".proto", *texts)
    assert (result.verdict, result.findings[0].path if result.findings else None) == (verdict, path)


def test_protobuf_well_known_types_with_the_same_bytes_mean_different_things(check):
    imports = 'import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";'
    texts = (proto(f"google.protobuf.{x} a = 1;", more=imports) for x in ("Timestamp", "Duration"))
    assert check(".proto", *texts).verdict == "breaking"


def test_a_graphql_subgraph_extends_types_that_it_does_not_define(check):
    old = """
        extend schema @link(url: "https://specs.example/federation/v2.0", import: ["@key"])
        extend type Query { me: User }
        extend type Query { count: Int }
        extend type User @key(fields: "id") { id: ID! @external }
    """
    assert check(".graphql", old, old + "extend type User { name: String }").verdict == BOTH
    assert first(check(".graphql", old, old.replace("me:", "you:"))) == ("Query.me", None)


GRAPHQL = "type Query { cart(id: ID): Cart } type Cart { total: Int state: S } enum S { NEW }"


@pytest.mark.parametrize(
    ("before", "after", "verdict", "paths", "bump"),
    [
        ("type Cart", '"A cart." type Cart', BOTH, set(), "patch"),
        ("total: Int", "total: Int note: String", BOTH, set(), "minor"),
        ("total: Int", "total: Int @deprecated", BOTH, set(), "patch"),
        ("total: Int", "", "breaking", {"Cart.total"}, "major"),
        ("id: ID", "id: ID!", "breaking", {"Query.cart"}, "major"),
        ("NEW", "NEW PAID", BACKWARD, {"S.PAID"}, "major"),
        ("type Query", "schema { query: Cart } type Query", "breaking", {"Query"}, "major"),
    ],
)
def test_graphql(check, before, after, verdict, paths, bump):
    result = check(".graphql", GRAPHQL, GRAPHQL.replace(before, after))
    assert (result.verdict, result.bump(Mode.FULL)) == (verdict, bump)
    assert {finding.path for finding in result.findings} == paths


OPENAPI = """
openapi: 3.1.0
info: {title: Shop, version: 1.0}
components:
  schemas:
    Order:
      description: An order.
      properties: {description: {type: string}}
"""


def test_openapi_is_unproven_beyond_its_descriptions(check):
    reworded = OPENAPI.replace("An order", "A sale").replace("version: 1.0", "version: 1.10")
    assert check(".yaml", OPENAPI, reworded).bump(Mode.FULL) is Bump.PATCH
    retyped = check(".yaml", OPENAPI, OPENAPI.replace("string", "integer"))
    assert retyped.verdict == "unproven"
    assert retyped.findings[0].path == "$.components.schemas.Order.properties.description.type"


def api(paths, **components):
    answer = {"responses": {"200": {"description": "Fine."}}}
    paths = {path: dict.fromkeys(methods.split(), answer) for path, methods in paths.items()}
    info = {"title": "Shop", "version": "1"}
    return json.dumps({"openapi": "3.0.3", "info": info, "paths": paths, "components": components})


@pytest.mark.parametrize(
    ("larger", "removed"),
    [
        (api({"/a": "get", "/b": "get"}), "GET /b"),
        (api({"/a": "get post"}), "POST /a"),
        (api({"/a": "get", "/b": "put"}, schemas={"B": {"type": "object"}}), "PUT /b"),
    ],
)
def test_an_openapi_operation_can_be_added_and_not_removed(check, larger, removed):
    added = check(".json", api({"/a": "get"}), larger)
    assert (added.verdict, added.bump(Mode.FULL)) == (BOTH, Bump.MINOR)
    gone = check(".json", larger, api({"/a": "get"}))
    assert (gone.verdict, {x.path for x in gone.findings if x.proven}) == ("breaking", {removed})


def test_what_an_openapi_operation_needs_is_not_judged(check):
    old = api({"/a": "get"}, securitySchemes={"key": {"type": "http", "scheme": "basic"}})
    assert check(".json", old, api({"/a": "get"})).verdict == "unproven"
    query = '"parameters": [{"name": "q", "in": "query", "required": true, "schema": {}}], "get"'
    assert check(".json", old, old.replace('"get"', query)).verdict == "unproven"


def test_openapi_changes_that_look_like_notes_or_whole_things(check, tmp_path):
    pet = {"type": "object", "discriminator": {"propertyName": "kind"}}
    dog = {"allOf": [{"$ref": "#/components/schemas/Pet"}]}
    pets = api({}, schemas={"Pet": pet}), api({}, schemas={"Pet": pet, "Dog": dog})
    assert {check(".json", *pair).verdict for pair in (pets, pets[::-1])} == {"unproven"}

    schemas = []
    for kind in ("string", "integer"):
        (tmp_path / "parts.json").write_text(json.dumps({"tags": {"type": kind}}))
        (tmp_path / "api.json").write_text(api({}, schemas={"T": {"$ref": "parts.json#/tags"}}))
        schemas.append(load_schema(tmp_path / "api.json"))
    assert compare(*schemas).verdict == "unproven"

    bare = json.loads(api({})) | {"openapi": "3.2.0", "paths": {"x-owner": "shop"}}
    linked = bare | {"paths": {"/a": {"additionalOperations": {"LINK": {}}}}}
    assert check(".json", json.dumps(linked), json.dumps(bare)).verdict == "breaking"
