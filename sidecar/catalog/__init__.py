"""Lineage across pipelines, derived from blueprints, descriptors and contracts.

`flow catalog` is the interface. `site` writes the pages, and `exports` the formats of other tools.
"""

from sidecar.catalog.errors import CatalogError
from sidecar.catalog.impact import Impact, find, trace
from sidecar.catalog.load import load_catalog
from sidecar.catalog.model import Catalog

__all__ = ["Catalog", "CatalogError", "Impact", "find", "load_catalog", "trace"]
