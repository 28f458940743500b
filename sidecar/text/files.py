"""Reading a file that a person saved, with whatever editor."""

import json
import os

from sidecar.text.terminal import printable
from sidecar.text.units import format_size

DEFAULT_MAX_BYTES = 16 * 1024 * 1024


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
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Not `data`: with a UTF-8 mark, the error counts from the mark's end.
        line = _with_newlines(error.object[: error.start].decode(encoding)).count("\n") + 1
        name = encoding.upper().removesuffix("-SIG")
        raise _unreadable(path, f"line {line} is not {name} text; save it as UTF-8") from None
    if "\0" in text:
        raise _unreadable(path, "is a binary file, not text")
    return _with_newlines(text.lstrip("\ufeff"))


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unreadable(path: str | os.PathLike[str], cause: str) -> UnreadableFile:
    return UnreadableFile(f"{printable(os.fspath(path))}: {cause}")


def is_within(path: os.PathLike[str], folder: os.PathLike[str]) -> bool:
    """Links are followed."""
    root = os.path.realpath(folder)
    return os.path.commonpath([os.path.realpath(path), root]) == root
