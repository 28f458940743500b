"""Showing text that someone else wrote."""

_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}

# Persian, Indic scripts and emoji need the joiners, and they cannot move a cursor.
_JOINERS = "\u200c\u200d"


def printable(text: str | bytes) -> str:
    """One line that cannot steer a terminal: controls, bidi marks and binary become escapes."""
    if isinstance(text, bytes):
        text = text.decode("utf-8", "backslashreplace")
    if text.isprintable():
        return text
    return "".join(map(_visible, text))


def _visible(character: str) -> str:
    if character.isprintable() or character in _JOINERS:
        return character
    return _SHORT_ESCAPES.get(character) or character.encode("unicode_escape").decode("ascii")
