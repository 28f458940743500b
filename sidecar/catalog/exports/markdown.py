"""OpenLineage and AsyncAPI read descriptions as Markdown, which may hold HTML."""

import re
from collections.abc import Iterable

from sidecar.contracts.schemas import Field


def plain(text: str) -> str:
    """Markdown that shows as this very text, with no links, images or tags."""
    return re.sub(r"[\\`*\[\]<>&#~|]|\b_|_\b", r"\\\g<0>", text)


def described(fields: Iterable[Field]) -> list[dict[str, str]]:
    """Each one's name, type and description, which ends with its limits."""
    entries = []
    for field in fields:
        limits = f"({'; '.join(field.limits)})" if field.limits else ""
        text = plain(f"{field.description} {limits}".strip())
        entry = {"name": field.path, "type": field.type, "description": text}
        entries.append({key: value for key, value in entry.items() if value or key == "name"})
    return entries
