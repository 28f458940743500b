"""RocksDB as the store's engine: one database for all tasks, so that memory has one bound."""

import fcntl
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO

import rocksdict
import structlog

from sidecar.state.engine import StoreError, end_of

logger = structlog.get_logger()

_MIB = 1024 * 1024
_WRITE_BUFFER_BYTES, _WRITE_BUFFERS = 16 * _MIB, 3
_CACHE_BYTES = 64 * _MIB
# RocksDB's errors are only text. These say that its files are not as it left them.
_DAMAGE = ("Corruption", "No such file", "Invalid argument", "Not implemented")
_NO_ROOM = ("No space left", "quota exceeded", "File too large")


class RocksDb:
    def __init__(self, parent: Path) -> None:
        self._directory, self._is_damaged = parent, False
        self._lock: BinaryIO | None = None
        try:
            with self._errors():
                self._take_a_directory(parent)
                options = _options()
                # Or it would take this column family's options from the files, without our cache.
                families = {"default": options}
                self._db = rocksdict.Rdict(str(self._directory), options, families)
        except StoreError:
            self.close()
            raise

    def get(self, keys: list[bytes]) -> Sequence[bytes | None]:
        with self._errors():
            values: list[bytes | None] = self._db.get(keys)  # type: ignore[arg-type,assignment]
            return values

    def write(self, entries: Iterable[tuple[bytes, bytes | None]], clear: bytes = b"") -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        if clear:
            batch.delete_range(clear, end_of(clear))
        put, delete = batch.put, batch.delete
        # Sorted keys go in faster than sorting takes.
        for key, value in sorted(entries, key=itemgetter(0)):
            if value is None:
                delete(key)
            else:
                put(key, value)
        with self._errors():
            self._db.write(batch)

    def keys(self, prefix: bytes, start: bytes, count: int) -> list[bytes]:
        bounded = rocksdict.ReadOptions()
        bounded.set_iterate_upper_bound(end_of(prefix))
        found: list[bytes] = []
        with self._errors():
            cursor = self._db.iter(bounded)
            try:
                cursor.seek(start)
                while cursor.valid() and len(found) < count:
                    found.append(cursor.key())
                    cursor.next()
                cursor.status()
            finally:
                # In a traceback it would keep the database open.
                del cursor
        return found

    def size(self) -> int:
        total = 0
        for file in self._directory.glob("*"):
            with suppress(OSError):  # Compaction deletes files meanwhile.
                total += file.stat().st_size
        return total

    def close(self) -> None:
        with suppress(Exception):
            self._db.close()
        vars(self).pop("_db", None)
        if self._lock is not None:
            if self._is_damaged:
                logger.warning("the store is damaged, and is rebuilt", path=str(self._directory))
                shutil.rmtree(self._directory, ignore_errors=True)
            self._lock.close()

    def _take_a_directory(self, parent: Path) -> None:
        """The first that no other sidecar has, so that several can share FLOW_STORE_DIR."""
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for number in count():
            lock = (parent / f"{number}.lock").open("ab")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
            else:
                self._lock, self._directory = lock, parent / str(number)
                return

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            said = str(error)
            self._is_damaged |= any(each in said for each in _DAMAGE)
            problem = f"the store in {self._directory} has failed"
            remedy = "Check FLOW_STORE_DIR"
            if any(each in said for each in _NO_ROOM):
                problem = f"the disk of the store in {self._directory} is full"
                remedy = "Free some of it, or give FLOW_STORE_DIR a larger volume"
            raise StoreError(f"{problem} ({said}). {remedy}. Nothing is lost") from None


def _options() -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(rocksdict.Cache(_CACHE_BYTES))
    table.set_bloom_filter(10, False)
    # Indexes and filters grow with the keys, so they are cached piece by piece like the rest.
    table.set_cache_index_and_filter_blocks(True)
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    table.set_pin_top_level_index_and_filter(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
    options.set_max_write_buffer_number(_WRITE_BUFFERS)
    # Most lookups miss the write buffers.
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_memtable_whole_key_filtering(True)
    options.set_max_open_files(512)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(_MIB)
    return options
