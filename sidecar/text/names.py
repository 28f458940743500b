"""Suggesting the name that was probably meant."""

import difflib
from collections.abc import Iterable


def nearest(name: str, candidates: Iterable[str], likeness: float = 0.6) -> str | None:
    """The closest candidate, whatever its case, or None when none is close."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=likeness)
    return by_folded[matches[0]] if matches else None


def slip_for(name: str, candidates: Iterable[str]) -> str | None:
    """Where other names are legal too: the candidate so close that `name` must be a slip for it."""
    return nearest(name, candidates, likeness=0.85)


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    """A tail for a message, `; did you mean X?`, or nothing."""
    suggestion = nearest(name, candidates)
    return f"; did you mean {suggestion}?" if suggestion else ""
