"""JSON Schema's patterns, as Python's `re` runs them."""

import re
import sys
import unicodedata
import warnings
from functools import cache
from itertools import groupby

_TOKEN = re.compile(r"\\[pP]\{[^}]*\}|\\u\{[0-9a-fA-F]+\}|\\k<\w+>|\\.|\(\?<(?=\w)|\[\^\]|.", re.S)
_CATEGORY_NAMES = {"Letter": "L", "Number": "N", "Mark": "M", "Punctuation": "P", "Symbol": "S"}


class Respelt(str):
    written: str


def python_pattern(pattern: str) -> str:
    """Respell what ECMA-262 has and Python lacks, such as `\\p{L}`. Raises ValueError."""
    parts, in_class = [], False
    for token in _TOKEN.findall(pattern):
        if token.startswith(("\\p{", "\\P{")):
            ranges = _category(token[3:-1], wanted=token[1] == "p")
            token = ranges if in_class else f"[{ranges}]"
        elif token.startswith("\\u{"):
            token = f"\\U{int(token[3:-1], 16):08x}"
        elif in_class:
            in_class = not token.endswith("]") or token == "\\]"
        elif token.startswith("\\k<"):
            token = f"(?P={token[3:-1]})"
        elif token == "[":
            in_class = True
        else:
            token = {"(?<": "(?P<", "[^]": r"[\s\S]", r"\z": r"\Z"}.get(token, token)
        parts.append(token)
    translated = Respelt("".join(parts))
    translated.written = pattern
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(translated)
    except (re.error, OverflowError) as error:
        raise ValueError(str(error)) from None
    return translated


@cache
def _category(name: str, wanted: bool) -> str:
    prefix = _CATEGORY_NAMES.get(name, name)
    if not re.fullmatch("[LMNPSZC][a-z]?", prefix):
        raise ValueError(f"\\p{{{name}}} is not supported; use a general category such as \\p{{L}}")
    ranges, start = [], 0
    categories = map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))
    for category, run in groupby(categories):
        stop = start + len(list(run))
        if category.startswith(prefix) == wanted:
            ranges.append(f"\\U{start:08x}-\\U{stop - 1:08x}")
        start = stop
    return "".join(ranges)
