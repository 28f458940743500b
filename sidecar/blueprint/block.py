"""The keys of one topic or one streamlet, merged from several files.

Each value remembers where it was written. Reading a key takes it out, so whatever is left at the
end was misspelt. A bad value is reported and then reads as absent.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from sidecar.blueprint.problems import Place, Report
from sidecar.config.variables import as_text
from sidecar.text.names import did_you_mean

_INT32_MAX = 2**31 - 1
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def as_object(value: object, place: Place, report: Report) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    if value is not None:
        report.refuse(place, "must be a block in braces")
    return {}


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested, dotted and quoted keys all come out the same. An empty block is a leaf."""
    for key, value in tree.items():
        if value and isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class Block:
    def __init__(self, place: Place, report: Report) -> None:
        self.place = place
        self.report = report
        self._values: dict[str, Any] = {}
        self._places: dict[str, Place] = {}

    @classmethod
    def of(cls, tree: object, place: Place, report: Report) -> "Block":
        block = cls(place, report)
        block._values = dict(_leaves(as_object(tree, place, report)))
        return block

    def override_with(self, later: "Block") -> None:
        """As in HOCON, null removes what an earlier file set."""
        for key, value in later._values.items():
            if value is None:
                self.discard(key)
            self._values[key] = value
            self._places[key] = later.where(key)

    def discard(self, key: str) -> bool:
        """Remove the key and all below it, and say whether there was anything."""
        found = self._under(key) + ([key] if key in self._values else [])
        for removed in found:
            del self._values[removed]
        return bool(found)

    def names(self) -> list[str]:
        return [key for key, value in self._values.items() if value is not None]

    def where(self, key: str) -> Place:
        return self._places.get(key) or self.place.at(key)

    def refuse(self, key: str, message: str) -> None:
        self.report.refuse(self.where(key), message)

    def take(self, key: str) -> Any:
        return self._values.pop(key, None)

    def text(self, key: str) -> str | None:
        value = self.take(key)
        if isinstance(value, dict | list):
            self.refuse(key, "must be a single value, not a list or a block")
            return None
        return None if value is None else as_text(value)

    def count(self, key: str, least: int) -> int | None:
        text = self.text(key)
        if text is None:
            return None
        whole = re.fullmatch(r"\s*([0-9]{1,10})(\.0+)?\s*", text)
        if whole and least <= int(whole[1]) <= _INT32_MAX:
            return int(whole[1])
        self.refuse(key, f"must be a whole number from {least} to {_INT32_MAX}, not {text!r}")
        return None

    def flag(self, key: str) -> bool | None:
        text = self.text(key)
        if text is not None and text.lower() not in _BOOLEANS:
            self.refuse(key, f"must be true or false, not {text!r}")
        return _BOOLEANS.get((text or "").lower())

    def texts(self, key: str) -> list[str] | None:
        value = self.take(key)
        # HOCON's other spelling of a list: `key.0 = a`, `key.1 = b`.
        numbered = [item for item in self._under(key) if item[len(key) + 1 :].isdecimal()]
        if numbered:
            value = [self.take(item) for item in sorted(numbered, key=lambda k: (len(k), k))]
        if value is None:
            return None
        if not isinstance(value, list) or not all(map(_is_scalar, value)):
            self.refuse(key, "must be a list of single values, in square brackets")
            return None
        return [as_text(item) for item in value]

    def setting(self, key: str) -> str | None:
        """A single value, or a list of them joined by commas, as Kafka writes it."""
        if isinstance(self._values.get(key), list):
            items = self.texts(key)
            return None if items is None else ",".join(items)
        return self.text(key)

    def settings(self) -> dict[str, str]:
        found = {key: self.setting(key) for key in self.names()}
        return {key: text for key, text in found.items() if text is not None}

    def is_list(self, key: str) -> bool:
        return isinstance(self._values.get(key), list)

    def block(self, key: str) -> "Block":
        as_object(self.take(key), self.where(key), self.report)
        inner = Block(self.where(key), self.report)
        for full in self._under(key):
            short = full[len(key) + 1 :]
            inner._values[short] = self._values.pop(full)
            inner._places[short] = self.where(full)
        return inner

    def refuse_the_rest(self, known: Collection[str]) -> None:
        for key, value in self._values.items():
            # A misspelt block is one mistake, however many keys are in it.
            head = key.partition(".")[0]
            wrong = key if any(name.startswith(f"{head}.") for name in known) else head
            file, path = self.where(key)
            place = Place(file, path.removesuffix(key[len(wrong) :]))
            if value is None and any(name.startswith(f"{key}.") for name in known):
                continue
            if wrong in known:
                self.report.refuse(place, "cannot be a block")
            else:
                self.report.refuse(place, unknown_key(wrong, known))

    def _under(self, key: str) -> list[str]:
        prefix = f"{key}."
        return [other for other in self._values if other.startswith(prefix)]


def unknown_key(key: str, known: Collection[str]) -> str:
    return "unknown key" + (did_you_mean(key, known) or f"; the keys here are {', '.join(known)}")


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float)
