import pytest

from sidecar.contracts.schemas import parse_json, parse_yaml, read_document
from sidecar.text.files import UnreadableFile

BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join(9 * [f'*a{n - 1}'])}]\n" for n in range(1, 12)
)


def test_yaml_retypes_nothing():
    text = "[no, on, 2024-01-31, 007, 1:30, 1_000, 12e4567, '1', 1, 0.5, 1e3, true, ~, {200: ok}]"
    assert parse_yaml(text, "f").value == [
        *("no", "on", "2024-01-31", "007", "1:30", "1_000", "12e4567", "1"),
        *(1, 0.5, 1000, True, None, {"200": "ok"}),
    ]
    version = parse_yaml("version: 1.10", "f").value["version"]
    assert (version, str(version), f"{version}") == (1.1, "1.10", "1.10")


def test_yaml_aliases_are_copies_and_merges_yield_to_own_keys():
    value = parse_yaml("a: &a {x: [1], y: 2}\nb: {y: 3, <<: *a}\n---\n", "f").value
    assert value["b"] == {"x": [1], "y": 3}
    assert value["b"]["x"] is not value["a"]["x"]


@pytest.mark.parametrize("parse", [parse_json, parse_yaml])
def test_each_value_knows_its_line(parse):
    document = parse('{"a": [\n1,\n{"b":\n"]"}],\n"c": 2}', "f")
    places = [("a", 0), ("a", 1, "b"), ("c",), ("c", "missing")]
    assert [document.line(*place) for place in places] == [2, 3, 5, 5]


@pytest.mark.parametrize(
    ("parse", "text", "problem"),
    [
        (parse_json, '{"a": 1,\n"\\u0061": 2}', "line 2: the key 'a' is given twice"),
        (parse_json, '{"a": 1,\n}', "line 2: not valid JSON: a comma may not come before"),
        (parse_json, '{\n// note\n"a": 1}', "line 2: not valid JSON: JSON has no comments"),
        (parse_json, "{'a': 1}", "straight double quotes"),
        (parse_json, '{"a": "cut', "a string does not end"),
        (parse_json, "[\nNaN]", "line 2: not valid JSON: NaN"),
        (parse_json, "[1e999]", "too large"),
        (parse_json, f"[{5000 * '9'}]", "too large"),
        (parse_json, " \n", "empty"),
        (parse_json, 100_000 * "[", "line 1: nested too deeply: more than 100 levels"),
        (parse_yaml, 500 * "- ", "line 1: nested too deeply: more than 100 levels"),
        (parse_yaml, "a: 1\nb: 2\na: 3", r"line 3: the key 'a' is given twice \(first on line 1"),
        (parse_yaml, "a:\n\tb: 1", "line 2: .*never tabs"),
        (parse_yaml, "a: 1\nb: \x07", "line 2: not valid YAML"),
        (parse_yaml, "a: !!python/name:os.getcwd", "the tag !!python/name:os.getcwd is not"),
        (parse_yaml, "a: &a [*a]", "names no finished anchor"),
        (parse_yaml, "a: {{ x }}", "a key must be plain text"),
        (parse_yaml, "a: 1\n---\nb: 2", "line 2: a second YAML document"),
        (parse_yaml, "# nothing\n", "empty"),
        (parse_yaml, BOMB, "line 6: holds more than 200,000 values"),
    ],
    ids=lambda value: str(getattr(value, "__name__", value))[:20],
)
def test_a_refusal_names_the_line_and_the_cause(parse, text, problem):
    with pytest.raises(UnreadableFile, match=problem):
        parse(text, "f")


def test_a_file_saved_on_windows(tmp_path):
    (tmp_path / "A.YML").write_bytes("name: café\r\n".encode("utf-16"))
    assert read_document(tmp_path / "A.YML").value == {"name": "café"}
