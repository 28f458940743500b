"""OpenLineage and AsyncAPI read descriptions as Markdown, which may hold HTML."""

import re


def plain(text: str) -> str:
    """Markdown that shows as this very text, with no links, images or tags."""
    return re.sub(r"[\\`*\[\]<>&#~|]|\b_|_\b", r"\\\g<0>", text)
