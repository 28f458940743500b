"""The catalog as a static site."""

from sidecar.catalog.site.folder import write_site
from sidecar.catalog.site.pages import render_site

__all__ = ["render_site", "write_site"]
