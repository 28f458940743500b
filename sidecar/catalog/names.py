"""Names that are safe as file names, in URLs and as keys, whatever the user wrote."""

import hashlib
import re

from sidecar.catalog.model import Pipeline, Product, Streamlet, Topic

Part = Pipeline | Product | Streamlet | Topic

# Lower case only, because some file systems would make one file of Orders and orders.
_PLAIN = re.compile(r"[a-z0-9][a-z0-9._-]{0,119}")


def slug(text: str) -> str:
    """The text itself if it is plain. It never depends on what else is in the catalog."""
    if _PLAIN.fullmatch(text) and "--" not in text:
        return text
    readable = re.sub(r"[^a-z0-9]+", "-", text.lower())[:60].strip("-") or "x"
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    return f"{readable}--{digest[:12]}"


def key(part: Part) -> str:
    """Unique among the parts of one kind."""
    return slug(part.name if isinstance(part, Product) else str(part))


def kind(part: Part) -> str:
    return type(part).__name__.lower()


def label(part: Part) -> str:
    return part.label if isinstance(part, Topic) else part.name


def schema_page(product: Product) -> str:
    return f"schema-{key(product)}.html"


def page(part: Part) -> str:
    return f"{kind(part)}-{key(part)}.html"
