"""Published contracts, as a folder of plain files for git."""

from sidecar.contracts.store.store import Publication, Store

__all__ = ["Publication", "Store"]
