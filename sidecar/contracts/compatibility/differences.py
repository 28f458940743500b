"""Where two JSON values differ."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sidecar.contracts.schemas.keywords import comparable

ABSENT: Any = object()
# The entries of a list are paired by the first of these that tells them all apart.
_NAMES = ("name", "property", "username", "server", "channel", "role")


class Difference(NamedTuple):
    """A step to an entry of a list reads `[2]`, or `[its name]`."""

    steps: tuple[str, ...]
    old: Any
    new: Any

    @property
    def verb(self) -> str:
        return "added" if self.old is ABSENT else "removed" if self.new is ABSENT else "changed"

    @property
    def path(self) -> str:
        return "".join(x if x.startswith("[") else f".{x}" for x in self.steps).removeprefix(".")


def differences(old: Any, new: Any, steps: tuple[str, ...] = ()) -> Iterator[Difference]:
    if isinstance(old, list) and isinstance(new, list):
        name = next((x for x in _NAMES if _tells_apart(x, old) and _tells_apart(x, new)), None)
        if name or len(old) == len(new):
            old, new = (
                {f"[{item[name] if name else index}]": item for index, item in enumerate(side)}
                for side in (old, new)
            )
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), (*steps, key))
    elif comparable(old) != comparable(new):
        yield Difference(steps, old, new)


def _tells_apart(key: str, entries: list[Any]) -> bool:
    names = {str(entry[key]) for entry in entries if isinstance(entry, dict) and key in entry}
    return len(names) == len(entries)
