"""The input of `flow send`."""

import io

import pytest

from sidecar.ops.errors import CommandError
from sidecar.ops.lines import Format, LineReader
from sidecar.ops.message import Message


@pytest.fixture
def read(tmp_path):
    def run(data, format="json", **options):
        path = tmp_path / "in"
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return LineReader(format=Format(format), **options).read_file(path)

    return run


class Trickle(io.BytesIO):
    def read1(self, _size):
        return self.read(1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n \n"])
def test_a_file_reads_the_same_however_it_was_saved(read, encoding, newline):
    lines = ['{"k": "é\u2028"}', '{"k": 1.10}']
    messages = read(newline.join(lines).encode(encoding), key_field="k")
    assert [(m.key.decode(), m.value.decode()) for m in messages] == [
        ("é\u2028", lines[0]),
        ("1.10", lines[1]),
    ]


def test_a_stream_is_passed_on_line_by_line_however_it_is_cut():
    groups = LineReader(format=Format.TEXT).read_stream(Trickle("\ufeff é \r\n\nb".encode()))
    assert [[m.value.decode() for m in group] for group in groups if group] == [[" é "], ["b"]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [("a\n".encode("utf-16"), "line 1: is UTF-16"), (b"a\n\xe9", "line 2: is not")],
)
def test_a_stream_in_another_encoding_is_refused(data, cause):
    with pytest.raises(CommandError, match=cause):
        list(LineReader(format=Format.TEXT).read_stream(io.BytesIO(data)))


def test_a_records_numbers_keep_their_spelling(read):
    line = '{"value": {"n": [1.10, 0.12345678901234567890123, 1e400]}, "headers": {"try": 2}}'
    assert read(line, "records", key=b"k", headers=[("by", b"me")]) == [
        Message(
            b'{"n":[1.10,0.12345678901234567890123,1e400]}', b"k", [("try", b"2"), ("by", b"me")]
        )
    ]


def test_a_field_with_a_dot_in_its_name_wins_over_a_path(read):
    assert read('{"a.b": "flat", "a": {"b": "deep"}}', key_field="a.b")[0].key == b"flat"


@pytest.mark.parametrize(
    ("text", "format", "problem"),
    [
        ('{"id": 1}\n{"id": ', "json", "line 2: is not JSON: expecting value at column 8"),
        ('{"id": NaN}', "json", "has no NaN"),
        ('{"Id": 1}', "json", "has no field 'id'; did you mean Id?"),
        ("[1]", "json", "is not an object"),
        ('[\n {"id": 1}\n]', "json", "is one JSON document"),
        ("[" * 100_000, "json", "nested too deeply"),
        ('{"id": "\\ud800"}', "json", "surrogate"),
        ("x\n" * 25, "json", "15 more lines"),
        ('{"vaule": 1}', "records", "did you mean value?"),
        ('{"key": "k"}', "records", "has no value"),
        ('{"value": 1, "value_base64": ""}', "records", "has both"),
        ('{"value_base64": "!"}', "records", "is not Base64"),
        ('{"value": 1, "headers": ["a"]}', "records", "headers must be"),
        ('{"value": 1, "headers": 0}', "records", "headers must be"),
        ("3", "records", "is not a record"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_refused_with_its_cause(read, text, format, problem):
    with pytest.raises(CommandError) as refusal:
        read(text, format, key_field="id")
    assert problem in str(refusal.value)
