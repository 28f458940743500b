"""Which leader wrote each record that was read, so that a truncated log is noticed (KIP-320)."""

import struct
from bisect import bisect_left

from sidecar.kafka.client.metadata import NO_EPOCH
from sidecar.kafka.consumer.offsets import Position
from sidecar.records.layout import BATCH_HEADER, LENGTH_END

# Of a batch's header: its base offset, length, leader epoch and last offset delta.
_BATCH = struct.Struct(">qii7xi")
_MAX_EPOCHS = 1000


class EpochHistory:
    """The user may go back to any offset since its commit, so more than the last epoch is kept."""

    def __init__(self, start: Position) -> None:
        # Ascending. Each epoch holds from its offset to the next, and the first perhaps earlier.
        self._offsets: list[int] = []
        self._epochs: list[int] = []
        self.restart_at(start)

    def before(self, offset: int) -> int:
        """The epoch of the record before this offset."""
        index = bisect_left(self._offsets, offset)
        return self._epochs[index - 1] if index else NO_EPOCH

    def restart_at(self, position: Position) -> None:
        self._forget_from(position.offset - 1)
        self._note(position.offset - 1, position.leader_epoch)

    def know_before(self, position: Position) -> None:
        """Reach back to a position that is before all that was read."""
        if position.offset <= self._offsets[0]:
            self._offsets.insert(0, position.offset - 1)
            self._epochs.insert(0, position.leader_epoch)

    def read(self, offset: int, data: bytes, leader_epoch: int) -> None:
        """Learn from a fetch at `offset`, which replaces whatever was read from there before.

        `leader_epoch` is the one that the broker checked the fetch against, if any.
        """
        self._forget_from(offset)
        at, last = 0, self.before(offset)
        while at + BATCH_HEADER.size <= len(data):
            base, length, epoch, last_delta = _BATCH.unpack_from(data, at)
            # No CRC covers the epoch, so one that cannot be true is not believed.
            epoch = epoch if epoch <= leader_epoch else NO_EPOCH
            if epoch != last:
                # From the end of the batch before: a gap that compaction left may be of either
                # epoch, and the older one's log would end short of a position in it.
                self._note(offset, epoch)
                last = epoch
            if last == leader_epoch or length <= 0:
                return
            offset = max(offset, base + last_delta + 1)
            at += LENGTH_END + length

    def first_offset_after(self, epoch: int) -> int | None:
        """Where the records of later epochs began, if we read that far back."""
        later = next((index for index, each in enumerate(self._epochs) if each > epoch), 0)
        return self._offsets[later] if later else None

    def _note(self, offset: int, epoch: int) -> None:
        self._offsets.append(offset)
        self._epochs.append(epoch)
        del self._offsets[:-_MAX_EPOCHS], self._epochs[:-_MAX_EPOCHS]

    def _forget_from(self, offset: int) -> None:
        index = bisect_left(self._offsets, offset)
        del self._offsets[index:], self._epochs[index:]


def first_epoch(data: bytes) -> int:
    return _BATCH.unpack_from(data)[2] if len(data) >= _BATCH.size else NO_EPOCH


def first_batch_bytes(data: bytes) -> int:
    return LENGTH_END + _BATCH.unpack_from(data)[1] if len(data) >= _BATCH.size else 0
