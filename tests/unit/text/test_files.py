import pytest

from sidecar.text.files import UnreadableFile, read_text


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_and_line_ending_reads_the_same(tmp_path, encoding, mark):
    (tmp_path / "f").write_bytes(f"{mark}name = café\r\nb\rc\n".encode(encoding))
    assert read_text(tmp_path / "f") == "name = café\nb\nc\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"first\ncaf\xe9", "line 2 is not UTF-8 text; save it as UTF-8"),
        (b"PK\x03\x04\x00\x00", "is a binary file, not text"),
        (b"x" * 1025, "is larger than 1 KiB"),
    ],
    ids=["latin-1", "binary", "large"],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(UnreadableFile) as raised:
        read_text(tmp_path / "f", max_bytes=1024)
    assert str(raised.value) == f"{tmp_path / 'f'}: {cause}"


def test_a_path_that_names_no_file(tmp_path):
    causes = {"": "is a directory", "a\x1b": r"a\\x1b: no such file", "a\0": "not a possible"}
    for name, cause in causes.items():
        with pytest.raises(UnreadableFile, match=cause):
            read_text(tmp_path / name)
