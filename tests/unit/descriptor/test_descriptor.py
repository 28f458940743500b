import json
from dataclasses import replace

import pytest

from sidecar.descriptor import (
    Contract,
    Descriptor,
    DescriptorError,
    Parameter,
    ParameterType,
    Port,
    differences,
    fingerprint,
    read_descriptor,
    to_json,
    validate,
)


def port(name, schema="a.v1", format="json"):
    return Port(name, Contract(format, schema, fingerprint(schema)))


LIMIT = Parameter("limit", ParameterType.INTEGER, "5")
GOOD = Descriptor("router", "Größe", (port("in"),), (port("out"),), (LIMIT, Parameter("url")))
TEXT = to_json(GOOD)


def test_fingerprint_is_padded_base64_of_sha256():
    assert fingerprint("abc") == "ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0="


def test_canonical_json_is_sorted_unescaped_and_without_defaults():
    parameters = (Parameter("z"), Parameter("a", ParameterType.BOOLEAN, "true"))
    assert to_json(Descriptor("s", "é", parameters=parameters)) == (
        '{\n  "protocol_version": "1.0",\n  "streamlet": {\n    "config_parameters": [\n'
        '      {\n        "default_value": "true",\n        "key": "a",\n'
        '        "type": "BOOLEAN"\n      },\n      {\n        "key": "z"\n      }\n    ],\n'
        '    "description": "é",\n    "name": "s"\n  }\n}\n'
    )


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"name": "-a"}, "streamlet name '-a'"),
        ({"name": "a\n"}, "streamlet name 'a\\n'"),
        ({"name": "a" * 64}, "1 to 63"),
        ({"name": "builtin/graph-sink"}, "'builtin/graph-sink' is a stage built into"),
        ({"protocol_version": "1.1"}, "version 1.1 is not supported"),
        ({"protocol_version": "2.0"}, "version 2.0 is not supported"),
        ({"protocol_version": ""}, "protocol_version must be"),
        ({"inlets": (port("1st"),)}, "inlet '1st': a port name"),
        ({"inlets": (port("out"),)}, "'out' is used more than once"),
        ({"inlets": (port("in", format="avro"),)}, "format 'avro' is not accepted"),
        ({"inlets": (port("in", schema=""),)}, "no schema name"),
        ({"inlets": (Port("in", Contract("json", "a.v1", "x")),)}, fingerprint("a.v1")),
        ({"parameters": (Parameter("A"),)}, "parameter 'A': a key"),
        ({"parameters": (LIMIT, LIMIT)}, "declared more than once"),
        ({"parameters": (replace(LIMIT, default="many"),)}, "'many' is not an integer"),
    ],
)
def test_each_rule(change, problem):
    [found] = validate(replace(GOOD, **change))
    assert problem in found


def test_a_format_can_be_accepted():
    assert validate(replace(GOOD, inlets=(port("in", format="avro"),)), {"json", "avro"}) == []


@pytest.mark.parametrize(
    ("type_name", "accepted", "refused"),
    [
        ("STRING", [(" a ", " a "), (3, "3"), (True, "true")], [None, [], {}]),
        ("INTEGER", [("-3", -3), (3.0, 3)], ["1_0", "٣", 1.5, True, 2**63, ""]),
        ("DOUBLE", [("1e3", 1000.0), (2, 2.0)], ["nan", "1e999", "1,5", True]),
        ("BOOLEAN", [("Yes", True), ("off", False), (False, False)], [1, "maybe"]),
        ("DURATION", [("5m", "5m"), (250, "250"), ("-1s", "-1s")], ["soon", "--1s", True]),
        ("MEMORY_SIZE", [("1 MiB", "1 MiB"), (10, "10")], ["big", "-1"]),
    ],
)
def test_parameter_values(type_name, accepted, refused):
    parameter = Parameter("p", ParameterType[type_name])
    for given, expected in accepted:
        assert repr(parameter.parse(given)) == repr(expected)
    for given in refused:
        with pytest.raises(ValueError, match=r"not|negative"):
            parameter.parse(given)


def test_differences_ignore_order_descriptions_and_the_sdk():
    parameters = (Parameter("url", description="x"), LIMIT)
    assert (
        differences(GOOD, replace(GOOD, description="", sdk_name="x", parameters=parameters)) == []
    )


def test_every_difference_is_listed():
    answered = Descriptor(
        "other",
        inlets=(port("in", "a.v2"),),
        outlets=(port("extra"),),
        parameters=(Parameter("limit", ParameterType.DOUBLE, "6"), Parameter("url")),
    )
    assert differences(GOOD, answered) == [
        "the streamlet is named 'other', but the descriptor has 'router'",
        "inlet 'in': the schema name is 'a.v2' in the streamlet, but 'a.v1' in the descriptor",
        "outlet 'extra' is in the streamlet, but the descriptor does not have it",
        "outlet 'out' is in the descriptor, but the streamlet does not have it",
        "parameter 'limit': the type is 'DOUBLE' in the streamlet, but 'INTEGER' in the descriptor",
        "parameter 'limit': the default is '6' in the streamlet, but '5' in the descriptor",
    ]


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(json.loads(TEXT)).encode(),
        TEXT.replace("schema_name", "schemaName").replace('"INTEGER"', "1").encode(),
        TEXT.replace('"streamlet"', '"sdk": null, "streamlet"').encode(),
    ],
    ids=["canonical", "windows", "utf-16", "one-line", "protobuf-json", "null"],
)
def test_any_faithful_spelling_is_read(tmp_path, data):
    (tmp_path / "d.json").write_bytes(data)
    assert read_descriptor(tmp_path / "d.json") == GOOD


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("\n", "the file is empty"),
        ("[]", "not a descriptor"),
        ("[" * 100_000, "nested too deeply"),
        (TEXT[:90], "ends too early"),
        ("// mine\n" + TEXT, "line 1: not valid JSON: JSON has no comments"),
        (TEXT.replace('"router"', "'router'"), "straight double quotes"),
        (TEXT.replace('"url"', '"url",'), "a comma may not come before"),
        (TEXT.replace("{\n", "{\n<<<<<<< HEAD\n", 1), "merge conflict"),
        (f"```json\n{TEXT}```", "Markdown fence"),
        (TEXT + "{}", "a file holds only one"),
        (TEXT.replace('"name": "router"', '"name": "a", "name": "b"'), "'name' is given twice"),
        (TEXT.replace('"inlets"', '"inlet"'), "'streamlet.inlet' (did you mean 'inlets'?)"),
        (TEXT.replace('"5"', "5"), "config_parameters[0].default_value must be text"),
        (TEXT.replace("INTEGER", "int"), "type must be one of STRING, INTEGER"),
        (TEXT.replace("a.v1", "\\ud800"), "surrogate"),
        ('{"streamlet": {"inlets": {}}}', "streamlet.inlets must be a list, not an object"),
        ('{"streamlet": {"inlets": ["in"]}}', "streamlet.inlets[0] must be an object, not text"),
        (TEXT.replace("router", "builtin/graph"), "built into the JVM sidecar"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, text, problem):
    path = tmp_path / "d.json"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(DescriptorError) as refused:
        read_descriptor(path)
    assert refused.value.problems[0].startswith((f"{path}: ", f"{path}, line "))
    assert problem in refused.value.problems[0]


def test_a_path_that_is_no_file(tmp_path):
    for path, problem in [(tmp_path / "x", "no such file"), ("builtin/graph", "built into")]:
        with pytest.raises(DescriptorError, match=problem):
            read_descriptor(path)
