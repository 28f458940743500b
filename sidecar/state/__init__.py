"""States, timers and tables: the changelog, and the local store that caches it."""
