"""Every file that release 6038fb0 read as text gives the same text now."""

import itertools
import random
from collections import Counter

import pytest

from sidecar.text.files import UnreadableFile, read_text

ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
# Several have a zero byte, a newline's byte or half of a mark in UTF-16.
CHARACTERS = "a{ \t\n\réÿþ\u0100\u010a\u0a00\u4e00\u4e2d\ufeff\ufffe\U00010000\U0001f600"


def as_released(data):
    """The text that 6038fb0 gave, or None if it refused the file."""
    zeros = "".join("x" if byte else "0" for byte in data[:4])
    unmarked = {"x000": "utf-32-le", "000x": "utf-32-be", "x0x0": "utf-16-le", "0x0x": "utf-16-be"}
    encoding = unmarked.get(zeros, "utf-8")
    if data.startswith((b"\xff\xfe\0\0", b"\0\0\xfe\xff")):
        encoding = "utf-32"
    elif data.startswith((b"\xff\xfe", b"\xfe\xff")):
        encoding = "utf-16"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def files():
    """Each with its encoding and its number of marks. Bytes that were never text have neither."""
    rng = random.Random(6038)
    for encoding, marks, length in itertools.product(ENCODINGS, range(3), (0, 1, 2, 3, 5, 40)):
        for _ in range(40):
            text = "\ufeff" * marks + "".join(rng.choices(CHARACTERS, k=length))
            yield (encoding, marks), text.encode(encoding)
    for length in range(5):
        for data in itertools.product(b"\0\na\xbb\xbf\xef\xfe\xff", repeat=length):
            yield None, bytes(data)


def test_what_the_release_read_gives_the_same_text(tmp_path):
    read = Counter()
    for number, (kind, data) in enumerate(files()):
        if (text := as_released(data)) is not None:
            (path := tmp_path / str(number)).write_bytes(data)
            assert read_text(path) == text, data
            read[kind] += 1
    assert len(read) == len(ENCODINGS) * 3 + 1 and min(read.values()) > 50


@pytest.mark.parametrize("marks", range(3))
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_refusal_names_the_line(tmp_path, encoding, newline, marks):
    # U+010A holds a newline's byte in UTF-16 and UTF-32, and half a surrogate pair is never text.
    text = "\ufeff" * marks + newline.join(["ab\u010a", "", "\udc00", "d"])
    (tmp_path / "f").write_bytes(text.encode(encoding, "surrogatepass"))
    name = (encoding[:6] if marks else encoding).upper()
    with pytest.raises(UnreadableFile, match=f": line 3 is not {name} text; save it as UTF-8$"):
        read_text(tmp_path / "f")


@pytest.mark.parametrize(
    "data",
    [b"\x89PNG\r\n\x1a\n\0\0", b"Obj\x01\x04\0", b"\0\0\0\0\x07\x02a", b"\0asm\x01\0\0\0", b"\0"],
    ids=["png", "avro", "framed value", "wasm", "zero"],
)
def test_a_binary_file_is_still_refused(tmp_path, data):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(UnreadableFile, match=r"is not UTF-|is a binary file"):
        read_text(tmp_path / "f")
