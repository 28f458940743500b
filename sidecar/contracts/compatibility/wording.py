"""Pieces of wording that the findings of every language share."""

import json
import re

_LISTED = 8


def shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else f"{text[:120]}..."


def listing(words: list[str], conjunction: str) -> str:
    if len(words) > _LISTED:
        words = [*words[: _LISTED - 1], f"{len(words) - _LISTED + 1} others"]
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def path_step(name: str) -> str:
    return f".{name}" if re.fullmatch(r"[\w$@-]+", name) else f"[{shown(name)}]"
