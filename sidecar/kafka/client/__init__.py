"""One cluster, as one identity sees it: connections, credentials and metadata."""
