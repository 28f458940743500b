"""Logging failed batches. A stalled batch fails for ever, so repeats are mostly left out."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from sidecar.protocol.packed import Batch
from sidecar.sdk._raised import Raised
from sidecar.text.terminal import printable

log = logging.getLogger("sidecar.sdk")


@dataclass
class _Stall:
    attempts: int = 0
    # Not messages, which may differ each time by a timestamp or a request id.
    kinds_seen: set[type[BaseException]] = field(default_factory=set)


class FailureLog:
    """The traceback for each new kind of error, then one line at attempts 2, 4, 8 and so on."""

    def __init__(self) -> None:
        self._stalls: dict[tuple[str, int], _Stall] = {}
        self._failed_records: Counter[type[BaseException]] = Counter()

    def failed(self, batch: Batch, failure: Raised) -> None:
        stall = self._stalls.setdefault((batch.inlet, batch.partition), _Stall())
        stall.attempts += 1
        where = _where(batch, failure)
        is_new = failure.kind not in stall.kinds_seen
        stall.kinds_seen.add(failure.kind)
        if failure.is_expected:
            if is_new or stall.attempts.bit_count() == 1:
                log.warning("%s waits: %s", where, printable(failure.message))
        elif is_new:
            log.error("batch failed: %s\n%s", where, _trace(failure))
        elif stall.attempts.bit_count() == 1:
            message = printable(failure.message)
            log.error("batch failed %d times: %s: %s", stall.attempts, where, message)

    def record_failed(self, batch: Batch, failure: Raised) -> None:
        """One that is not why its batch failed. These are counted over all partitions."""
        if failure.is_expected:
            return
        self._failed_records[failure.kind] += 1
        count = self._failed_records[failure.kind]
        where = _where(batch, failure)
        if count == 1:
            log.warning("a record failed, and will run again: %s\n%s", where, _trace(failure))
        elif count.bit_count() == 1:
            message = printable(failure.message)
            log.warning("%d records have failed like this: %s: %s", count, where, message)

    def acknowledged(self, batch: Batch) -> None:
        if stall := self._stalls.pop((batch.inlet, batch.partition), None):
            log.info("%s succeeded at attempt %d", _partition(batch), stall.attempts + 1)


def _trace(failure: Raised) -> str:
    return "\n".join(map(printable, failure.trace.rstrip().split("\n")))


def _partition(batch: Batch) -> str:
    source = f"timer {batch.timer!r}" if batch.timer else f"inlet {batch.inlet!r}"
    return f"{source} partition {batch.partition}"


def _where(batch: Batch, failure: Raised) -> str:
    """A timer's offsets are made up."""
    return _partition(batch) if batch.timer else f"{_partition(batch)} {_offsets(batch, failure)}"


def _offsets(batch: Batch, failure: Raised) -> str:
    if failure.offset is not None:
        return f"at offset {failure.offset}"
    if not batch.records.count:
        return "with no records"
    return f"in offsets {batch.records.offset_at(0)} to {batch.records.offset_at(-1)}"
