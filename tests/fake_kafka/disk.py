"""A store's engine in memory, on a disk that can fill up, be damaged, or lose its last writes."""

from sidecar.state.engine import StoreError


class Disk:
    def __init__(self):
        self.is_full = self.is_damaged = False
        self.contents = {}
        self._writes = []

    def open(self):
        if self.is_full:
            raise StoreError("the disk is full")
        return _Engine(self)

    def write(self, entries, clear):
        self._writes.append((entries, clear))
        if clear:
            self.contents = {k: v for k, v in self.contents.items() if not k.startswith(clear)}
        for key, value in entries:
            if value is None:
                self.contents.pop(key, None)
            else:
                self.contents[key] = value

    def keep_only(self, share):
        """The first so much of all its writes, as after a power cut."""
        kept = self._writes[: int(share * len(self._writes))]
        self.contents, self._writes = {}, []
        for each in kept:
            self.write(*each)


class _Engine:
    def __init__(self, disk):
        self._disk = disk
        self._is_open, self._has_seen_damage = True, False

    def get(self, keys):
        self._check()
        return list(map(self._disk.contents.get, keys))

    def write(self, entries, clear=b""):
        self._check()
        if self._disk.is_full:
            raise StoreError("the disk is full")
        self._disk.write(list(entries), clear)

    def keys(self, prefix, start, count):
        self._check()
        return sorted(x for x in self._disk.contents if x.startswith(prefix) and x >= start)[:count]

    def size(self):
        return sum(len(key) + len(value) for key, value in self._disk.contents.items())

    def close(self):
        self._is_open = False
        if self._has_seen_damage:
            self._disk.keep_only(0)
            self._disk.is_damaged = False

    def _check(self):
        assert self._is_open
        if self._disk.is_damaged:
            self._has_seen_damage = True
            raise StoreError("the store is damaged")
