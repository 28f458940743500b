"""Suggestions for many misspellings among many names, without comparing every pair."""

import bisect
from collections.abc import Collection
from functools import cached_property

from sidecar.text.names import did_you_mean

_FEW = 16
# No legal name is longer, and the index grows with the square of a name's length.
_LONGEST = 64


class Names:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def hint(self, name: str) -> str:
        """`; did you mean X?`, or nothing."""
        name = name[:_LONGEST]
        if len(self._names) <= _FEW:
            return did_you_mean(name, self._names)
        # Names that are one slip apart share a variant.
        if close := [self._index[key] for key in _variants(name) if key in self._index]:
            return did_you_mean(name, close)
        position = bisect.bisect(self._sorted, name)
        return did_you_mean(name, self._sorted[max(0, position - 2) : position + 2])

    @cached_property
    def _index(self) -> dict[str, str]:
        index = {variant: name for name in self._names for variant in _variants(name[:_LONGEST])}
        return index | {name: name for name in self._names}

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self._names)


def _variants(name: str) -> list[str]:
    """The name, and the name without each of its characters."""
    name = name.casefold()
    return [name[:cut] + name[cut + 1 :] for cut in range(len(name) + 1)]
