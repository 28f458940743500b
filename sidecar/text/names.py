"""Suggesting the name that was probably meant."""

import difflib
from collections.abc import Iterable


def nearest(name: str, candidates: Iterable[str]) -> str | None:
    """The closest candidate, whatever its case, or None when none is close."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    """A tail for a message, `; did you mean X?`, or nothing."""
    suggestion = nearest(name, candidates)
    return f"; did you mean {suggestion}?" if suggestion else ""
