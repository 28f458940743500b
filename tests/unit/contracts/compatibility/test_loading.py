import io
import json
import socketserver
import threading

import fastavro
import pytest

from sidecar.contracts.schemas import RecordValidator, SchemaError, load_schema, parse_schema

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
PROTO3 = 'syntax = "proto3";\n'
OPENAPI = "openapi: 3.0.3\ninfo: {title: Shop, version: 1.0}\npaths: {}\n"


@pytest.fixture
def load(tmp_path):
    """Writes the files, and loads the first."""

    def load(files, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content, indent=1)
            (tmp_path / name).write_text(text)
        return load_schema(tmp_path / next(iter(files)), **options)

    return load


def table(schema):
    return [(one.path, one.json_type, one.required, one.description) for one in schema.fields]


def problems(schema, record):
    return [str(one) for one in RecordValidator(schema).violations(record)]


def avro(*fields):
    return {"type": "record", "name": "Order", "fields": list(fields)}


def test_json_schema_across_files_and_drafts(load, tmp_path):
    order = {
        "$id": "https://example.com/schemas/order.json",
        "required": ["id", "parent"],
        "properties": {
            "id": {"type": "string", "description": "Its number."},
            "lines": {
                "type": "array",
                "items": {"$ref": "../common/my%20line.yaml#/definitions/L"},
            },
            "parent": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
            "tag": {"$ref": "https://example.com/schemas/tag.json"},
        },
    }
    line = f"""
    $schema: {DRAFT_7}
    definitions:
      L:
        required: [pair]
        properties:
          pair: {{type: array, items: [{{$ref: '#n', minimum: 5}}], additionalItems: false}}
      N: {{$id: '#n', type: integer}}
    """
    files = {"a/order.json": order, "common/my line.yaml": line, "a/tag.json": {"enum": ["x"]}}
    schema = load(files)
    assert schema.files == tuple(tmp_path / name for name in files)
    assert table(schema) == [
        ("id", "string", True, "Its number."),
        ("lines", "array", False, ""),
        ("lines[].pair", "array", True, ""),
        ("parent", "any", False, ""),
        ("tag", "string", False, ""),
    ]
    # In draft-07 the keywords beside a $ref do not count.
    assert problems(schema, {"id": "1", "parent": None, "lines": [{"pair": [1]}]}) == []
    assert problems(schema, {"id": "1", "parent": {"id": 1}, "lines": [{"pair": ["x"]}]}) == [
        "lines[0].pair[0]: must be integer, not string",
        "parent.parent: is required",
        "parent.id: must be string, not integer",
    ]
    with pytest.raises(SchemaError, match="lies outside"):
        load(files, root=tmp_path / "a")


def test_a_link_out_of_the_root_is_refused(load, tmp_path):
    load({"outside.json": {}, "in/x.json": {}})
    (tmp_path / "in/link.json").symlink_to(tmp_path / "outside.json")
    with pytest.raises(SchemaError, match="lies outside"):
        load({"in/a.json": {"$ref": "link.json"}}, root=tmp_path / "in")


def test_nothing_is_fetched(load):
    requests = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            requests.append(self.request.recv(100))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        schemas = OPENAPI.replace("3.0.3", "3.1.0") + "components:\n  schemas:\n    A: "
        hidden = f"\nx-a: {{value: {{$ref: '{url}/b'}}}}"
        for files in (
            {"a.json": {"$ref": f"{url}/b.json"}},
            {"a.json": {"$id": f"{url}/a.json", "$ref": "b.json"}},
            {"a.json": {"$schema": f"{url}/meta"}},
            {"a.json": {"$dynamicRef": f"{url}/b#c"}},
            {"a.yaml": schemas + f"{{$ref: '{url}/b'}}"},
            {"a.yaml": schemas + f"{{$schema: '{url}/b', default: 1}}"},
            {"a.yaml": schemas + "{$ref: '#/x-a/value'}" + hidden},
            {"a.yaml": schemas + "{default: [1], contains: {$ref: '#/x-a/value'}}" + hidden},
            {"a.proto": f'{PROTO3}import "{url}/b.proto";'},
        ):
            with pytest.raises(SchemaError):
                load(files)
        server.shutdown()
    assert requests == []


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        (
            "a.json",
            {"properties": {"a": {"type": "strng"}}},
            "line 4: properties.a.type: .*mean string",
        ),
        ("a.json", {"properties": {"a": "string"}}, "properties.a: must be a schema"),
        (
            "a.json",
            {"minimum": "1", "required": "a"},
            "(?s)minimum: must be number.*required: must",
        ),
        ("a.json", {"pattern": "("}, "line 2: pattern: is not a valid regular expression"),
        ("a.json", {"$ref": "#/$defs/a"}, r"line 2: \$ref: cannot follow .*nothing there"),
        ("a.json", {"$ref": "b.json"}, "there is no file .*b.json"),
        ("a.json", {"$ref": "#/x", "x": {"type": 1}}, "line 4: x.type"),
        ("a.json", {"$ref": "#/title", "title": "t"}, "does not point at a schema"),
        ("a.json", {"anyOf": [{"$ref": "#"}]}, "go round in a circle"),
        (
            "a.json",
            {"$schema": DRAFT_7, "$ref": "#/$defs/a", "$defs": {"a": {"enum": 1}}},
            "a.enum",
        ),
        ("a.json", {"sku": "A-1"}, "is it a record"),
        ("a.json", {"id": 1, "title": "Kettle", "cents": 3900}, "is it a record"),
        ("a.yaml", "200: ok", "is it a record"),
        ("a.json", {"$schema": DRAFT_7, "definitions": {"A": {}}}, '"#/definitions/A"'),
        ("a.json", {"type": "object", "requird": ["a"]}, "line 3: requird: .*mean required"),
        ("a.json", {"items": {"maxlength": 3}}, "items.maxlength: .*mean maxLength"),
        ("a.json", {"type": "object", "sku": {"type": "string"}}, "go under properties"),
        ("a.json", [1], "must be a schema"),
        ("a.json", {"anyOf": 20_001 * [{}]}, "more than 20,000 objects"),
        ("a.txt", "hello", "cannot tell the schema's language"),
        ("a.avsc", avro({"name": "a", "type": "strng"}), "not valid Avro: .*strng"),
        ("a.avsc", avro({"name": "a"}), "not valid Avro"),
        ("a.avsc", avro("a"), "not valid Avro"),
        ("a.avsc", avro({"name": "a", "type": "int", "default": True}), "line 8: the default of a"),
        ("a.avsc", avro({"name": "a", "type": ["null", "int"], "default": "x"}), "default of a"),
        (
            "a.avsc",
            avro({"name": "a", "type": {"type": "array", "items": "int"}, "default": ["x"]}),
            "default of a",
        ),
        ("a.avsc", {"type": "string", "logicalType": "date"}, "date must be on int"),
        ("a.avsc", {"type": "bytes", "logicalType": "decimal"}, "precision"),
        ("a.proto", PROTO3 + "message A {\n  Missing b = 1;\n}", r"a\.proto, line 3: .*Missing"),
        ("a.proto", PROTO3 + 'import "../b.proto";', "line 2: cannot import"),
        ("a.proto", PROTO3 + 200 * "message A {", "nested more than 100"),
        ("a.proto", "", "empty"),
        ("a.graphql", "type A {\n  b: Missing\n}", "line 2: Unknown type 'Missing'"),
        ("a.graphql", "type A {", "line 1: Syntax Error"),
        ("a.graphql", "{ cart }", "is it a query"),
        ("a.graphql", f"type A {{ b: {5000 * '['}Int{5000 * ']'} }}", "nested too deeply"),
        ("a.yaml", OPENAPI.replace("title: Shop, ", ""), "line 2: info: 'title' is a required"),
        ("a.yaml", "openapi: 9.0.0", "not a version we know"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_schema_is_refused_with_its_cause(load, name, content, problem):
    with pytest.raises(SchemaError, match=problem):
        load({name: content})


def test_other_tools_keywords_and_directives_are_no_mistakes(load):
    own = {"nullable": True, "example": 1, "enumNames": [], "javaType": "A", "x-format": "a"}
    assert table(parse_schema({"properties": {"requird": own}})) == [("requird", "any", False, "")]
    assert table(parse_schema({"title": "Anything"})) == []
    subgraph = load({"a.graphql": 'type A @key(fields: "id") { id: ID! @shareable }'})
    assert table(subgraph) == [("A.id", "string", True, "")]


def test_fields_that_multiply_are_cut_off():
    levels = {
        f"d{n}": {"properties": {name: {"$ref": f"#/$defs/d{n + 1}"} for name in "ab"}}
        for n in range(40)
    }
    fields = parse_schema({"$ref": "#/$defs/d0", "$defs": levels | {"d40": {}}}).fields
    assert 5_000 <= len(fields) < 5_010
    assert {"a", "b"} <= {one.path for one in fields}


def test_json_records():
    properties = {
        "price": {"multipleOf": 0.01},
        "at": {"format": "date-time"},
        "name": {"pattern": r"^(?<first>\p{L}+)$"},
        "next": {"$ref": "#"},
    }
    schema = parse_schema({"properties": properties, "additionalProperties": False})
    assert problems(schema, {"next": {"price": 19.99}, "name": "Zoë"}) == []
    assert problems(schema, {"price": 0.001, "at": "secret", "name": "secret1", "x": "secret"})[
        :2
    ] == [
        "price: must be a multiple of 0.01",
        'at: must have the format "date-time"',
    ]
    assert "secret" not in str(problems(schema, {"name": "secret1", "x": "secret"}))
    validator = RecordValidator(schema)
    for value in (
        b"{",
        b"NaN",
        b"\xff",
        "{}".encode("utf-16-le"),
        b"\xef\xbb\xbf{}",
        100_000 * b"[",
    ):
        with pytest.raises(ValueError, match=r"not JSON|too deeply"):
            validator.decode(value)


def test_avro_fields_and_records():
    line = {"type": "record", "name": "Line", "fields": [{"name": "sku", "type": "string"}]}
    schema = parse_schema(
        avro(
            {"name": "lines", "type": {"type": "array", "items": line}, "doc": "Sold."},
            {"name": "next", "type": ["null", "Order"], "default": None},
        )
    )
    assert table(schema) == [
        ("lines", "array", True, "Sold."),
        ("lines[].sku", "string", True, ""),
        ("next", "object", False, ""),
    ]
    assert problems(schema, {"lines": [{"sku": 1}], "next": {}}) == [
        "lines[0].sku: must be string, not integer",
        "next.lines: is required",
    ]
    record, body = {"lines": [{"sku": "a"}], "next": None}, io.BytesIO()
    fastavro.schemaless_writer(body, schema.document, record)
    validator = RecordValidator(schema)
    assert validator.decode(body.getvalue()) == record
    assert validator.decode(b"\0\0\0\0\7" + body.getvalue()) == record
    for value in (b"", body.getvalue() + b"more", b'{"lines": []}'):
        with pytest.raises(ValueError, match="not Avro"):
            validator.decode(value)


def test_protobuf_with_imports(load):
    order = """
    import "shop/line.proto";
    import "google/protobuf/timestamp.proto";
    // import "commented/out.proto";
    message Order {
      // What was sold.
      repeated Line lines = 1;
      google.protobuf.Timestamp at = 2;
      Order parent = 3;
    }"""
    line = "message Line { int32 count = 1; }"
    schema = load({"shop/order.proto": PROTO3 + order, "shop/line.proto": PROTO3 + line})
    assert [path.name for path in schema.files] == ["order.proto", "line.proto"]
    assert table(schema)[:2] == [
        ("lines", "array", False, "What was sold."),
        ("lines[].count", "integer", False, ""),
    ]
    assert len(schema.fields) == 4
    validator, record = RecordValidator(schema), {"lines": [{"count": 7}]}
    for value in (b"\n\2\10\7", b"\0\0\0\0\5\0\n\2\10\7", b"\0\0\0\0\5\2\2\n\2\10\7"):
        assert validator.decode(value) == record
    assert validator.decode_json(b'{"lines": [{"count": "7"}]}') == record
    with pytest.raises(ValueError, match="not the Protobuf message Order"):
        validator.decode(b"\n\5")
    with pytest.raises(ValueError, match='no field named "line"'):
        validator.decode_json(b'{"line": []}')


def test_protobuf_imports_that_registries_have_built_in(load):
    imports = ("google/type/date", "confluent/meta", "confluent/type/decimal")
    text = PROTO3 + "".join(f'import "{name}.proto";\n' for name in imports)
    text += """message Sale {
      google.type.Date day = 1 [(confluent.field_meta).tags = "PII"];
      confluent.type.Decimal price = 2;
    }"""
    schema = load({"a.proto": text})
    assert {"day.year", "price.scale"} <= {one.path for one in schema.fields}
    assert len(schema.files) == 1
    with pytest.raises(SchemaError, match=r"line 2: cannot import 'google/type/dat\.proto'"):
        load({"a.proto": text.replace("date.proto", "dat.proto")})


def test_a_protobuf_file_s_calls_and_its_chosen_record(load):
    text = """message Audit {} message Order { enum Kind { NEW = 0; OLD = 1; } Kind kind = 4; }
    service Shop {
      // Follows one.
      rpc Watch(Audit) returns (stream Order);
    }"""
    schema = load({"a.proto": PROTO3 + text}, message="Order")
    assert [(x.path, x.limits) for x in schema.fields] == [
        ("kind", ('one of "NEW", "OLD"', "number 4"))
    ]
    assert [(x.path, x.type, x.description) for x in schema.calls] == [
        ("Shop.Watch", "(Audit) returns (stream Order)", "Follows one.")
    ]
    with pytest.raises(SchemaError, match="has no message Ordr; did you mean Order"):
        load({"a.proto": PROTO3 + text}, message="Ordr")


def test_avro_types_come_from_the_files_beside_it(load):
    money = {
        "type": "record",
        "name": "Money",
        "fields": [{"name": "unit", "type": "CurrencyCode"}],
    }
    fields = {"name": "net", "type": ["null", "shop.Money"]}, {"name": "tax", "type": "shop.Money"}
    files = {
        "order.avsc": avro(*fields),
        "shop.Money.avsc": money,
        "currency_code.avsc": {"type": "enum", "name": "CurrencyCode", "symbols": ["EUR"]},
    }
    schema = load(files | {"Unused.avsc": "not even JSON"})
    assert [path.name for path in schema.files] == list(files)
    assert [one.path for one in schema.fields] == ["net", "net.unit", "tax", "tax.unit"]
    assert fastavro.validate({"net": None, "tax": {"unit": "EUR"}}, schema.document)


def test_avro_records_in_plain_json_and_in_avro_s_own():
    line = {
        "type": "record",
        "name": "shop.Line",
        "fields": [{"name": "n", "type": ["null", "int"]}],
    }
    lines = {"name": "lines", "type": ["null", {"type": "array", "items": ["string", line]}]}
    validator = RecordValidator(schema := parse_schema(avro(lines)))
    record, text = {"lines": ["a", {"n": 1}, {"n": None}]}, io.StringIO()
    fastavro.json_writer(text, schema.document, [record])
    assert '{"int": 1}' in text.getvalue()
    for written in (text.getvalue(), json.dumps(record)):
        assert validator.decode_json(written.encode()) == record
    bad = validator.decode_json(b'{"lines": {"array": [{"shop.Line": {"n": {"int": 1e10}}}]}}')
    assert problems(schema, bad) == ["lines[0].n: must be at most 2147483647"]


def test_every_language_gives_the_limits_of_its_fields(load):
    tags = {"type": "array", "maxItems": 2, "items": {"pattern": r"^\p{L}"}}
    state = {"type": "enum", "name": "State", "symbols": ["A", "B"]}
    api = OPENAPI + "components: {schemas: {N: {type: integer, minimum: 1}}}"
    for files, limits in [
        ({"a.json": {"properties": {"tags": tags}}}, ("maxItems 2", r"each item pattern ^\p{L}")),
        ({"a.avsc": avro({"name": "a", "type": state})}, ('one of "A", "B"',)),
        ({"a.avsc": avro({"name": "a", "type": "int", "default": 1})}, ("default 1",)),
        ({"a.graphql": "type T { a: E } enum E { A B }"}, ('one of "A", "B"',)),
        ({"a.yaml": api}, ("minimum 1",)),
    ]:
        assert [one.limits for one in load(files).fields] == [limits]


def test_graphql_and_openapi_fields(load):
    schema = load({"a.graphql": 'type Cart { "Its number." id: ID! next: [Cart] }'})
    assert table(schema) == [
        ("Cart.id", "string", True, "Its number."),
        ("Cart.next", "array", False, ""),
    ]
    order = {"type": "object", "required": ["id"]}
    order["properties"] = {"id": {"type": "string"}, "next": {"$ref": "#"}}
    api = OPENAPI + "components: {schemas: {Order: {$ref: order.json}}}"
    schema = load({"api.yaml": api, "order.json": order})
    assert [one.path for one in schema.fields] == ["Order", "Order.id", "Order.next"]
    assert (schema.kind, len(schema.files)) == ("openapi", 2)
