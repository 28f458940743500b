"""Reading a file that a person saved, with whatever editor."""

import codecs
import os

from sidecar.text.terminal import printable
from sidecar.text.units import format_size

DEFAULT_MAX_BYTES = 16 * 1024 * 1024

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF32_BE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
)

# Without a mark, the zero bytes of an ASCII opening give the encoding away.
_ZERO_PATTERNS = {
    (False, True, True, True): "UTF-32-LE",
    (True, True, True, False): "UTF-32-BE",
    (False, True, False, True): "UTF-16-LE",
    (True, False, True, False): "UTF-16-BE",
}


class UnreadableFile(Exception):
    """The message names the file and the cause, and quotes nothing from the file."""


def read_bytes(path: str | os.PathLike[str], max_bytes: int = DEFAULT_MAX_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except FileNotFoundError:
        raise _unreadable(path, "no such file") from None
    except IsADirectoryError:
        raise _unreadable(path, "is a directory, not a file") from None
    except OSError as error:
        raise _unreadable(path, (error.strerror or "cannot be read").lower()) from None
    except ValueError:
        raise _unreadable(path, "is not a possible file name") from None
    if len(data) > max_bytes:
        raise _unreadable(path, f"is larger than {format_size(max_bytes)}")
    return data


def read_text(path: str | os.PathLike[str], max_bytes: int = DEFAULT_MAX_BYTES) -> str:
    """The file's text, without a byte order mark and with `\\n` ending every line."""
    data = read_bytes(path, max_bytes)
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _unreadable(path, f"line {line} is not {encoding} text; save it as UTF-8") from None
    if "\0" in text:
        raise _unreadable(path, "is a binary file, not text")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    zeros = tuple(byte == 0 for byte in data[:4])
    return next((name for pattern, name in _ZERO_PATTERNS.items() if pattern == zeros), "UTF-8")


def _unreadable(path: str | os.PathLike[str], cause: str) -> UnreadableFile:
    return UnreadableFile(f"{printable(os.fspath(path))}: {cause}")


def is_within(path: os.PathLike[str], folder: os.PathLike[str]) -> bool:
    """Links are followed."""
    root = os.path.realpath(folder)
    return os.path.commonpath([os.path.realpath(path), root]) == root
