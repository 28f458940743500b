"""Reading the records at some offsets, and choosing which of them to show."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError
from sidecar.ops.message import Message
from sidecar.ops.printing import as_line
from sidecar.ops.reading import read
from sidecar.ops.words import counted
from sidecar.records import Columns, Row
from sidecar.sdk import Batch
from sidecar.sdk.saved import UnreadableFile, append_batch, write_batches

_MAX_MIB = 256
_RECORD_OVERHEAD = 200
_AROUND_THE_CULPRIT = 2
_WITHOUT_A_CULPRIT = 20
_LINE_WIDTH, _CULPRIT_WIDTH = 300, 4000


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The records of one partition that were asked for, as far as Kafka still has them."""

    messages: list[Message]
    # What is missing, if anything.
    note: str | None


def read_excerpt(client: Client, topic: str, partition: int, wanted: range) -> Excerpt:
    opened = client.open(topic)
    opened.require_partition(partition)
    held = opened.offsets()[partition]
    there = range(max(wanted.start, held.start), min(wanted.stop, held.stop))
    messages, size = [], 0
    for some in read(opened, {partition: there}):
        messages += some
        size += sum(map(_size, some))
        if size > _MAX_MIB * 1024 * 1024:
            raise CommandError(f"{_offsets(wanted)}: over {_MAX_MIB} MiB; choose fewer offsets")
    note = None
    if there != wanted:
        holds = f"only {_offsets(held)}" if held else "no records"
        note = f"partition {partition} of '{topic}' holds {holds}"
    elif not messages:
        note = "compaction or a transaction leaves such gaps"
    if not messages:
        note = f"no record at {_offsets(wanted)}: {note}"
    return Excerpt(messages, note)


def lines(messages: Sequence[Message], culprit: int | None, *, whole: bool) -> Iterator[str]:
    """A line a record, with `>` before the culprit. Unless `whole`, it is about a screenful."""
    at = next((index for index, each in enumerate(messages) if each.offset == culprit), None)
    start, stop = 0, len(messages) if whole else _WITHOUT_A_CULPRIT
    if at is not None and not whole:
        start, stop = max(0, at - _AROUND_THE_CULPRIT), at + _AROUND_THE_CULPRIT + 1
    if start:
        yield f"  ({counted(start, 'earlier record')}; --all shows them)"
    for message in messages[start:stop]:
        line, is_culprit = as_line(message), message.offset == culprit
        width = _CULPRIT_WIDTH if is_culprit or len(messages) == 1 else _LINE_WIDTH
        if len(line) > width and not whole:
            line = f"{line[:width]}... (cut; --all shows it whole)"
        yield f"{'>' if is_culprit else ' '} {line}"
    if stop < len(messages):
        yield f"  ({counted(len(messages) - stop, 'later record')}; --all shows them)"


def save(path: Path, batches: Sequence[tuple[str, Sequence[Message]]]) -> int:
    """Write each inlet's records as a batch for the harness, and give their number."""
    with _saving(path):
        return write_batches(path, [_batch(*each) for each in batches])


def save_durably(path: Path, inlet: str, message: Message) -> int:
    """Add a record to those in the file, and give their number once they are on the disk."""
    with _saving(path), contextlib.ExitStack() as cleanup:
        folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
        cleanup.callback(os.close, folder)
        # Of two commands at once, the second would replace the file without the first's record.
        # NFS cannot lock a folder, which is no reason not to save there.
        with contextlib.suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_EX)
        count = append_batch(path, _batch(inlet, [message]))
        os.fsync(folder)
        return count


@contextlib.contextmanager
def _saving(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"cannot save {path}: {error.strerror or error}") from None
    except UnreadableFile as error:
        raise CommandError(f"cannot add to {error}", "give --save another file") from None


def _batch(inlet: str, messages: Sequence[Message]) -> Batch:
    rows = (Row(m.offset, m.timestamp, m.key, m.value, m.headers) for m in messages)
    return Batch.from_columns(inlet, messages[0].partition, Columns.from_rows(rows))


def _size(message: Message) -> int:
    parts = [message.key, message.value, *(value for _, value in message.headers)]
    return _RECORD_OVERHEAD + sum(len(part) for part in parts if part)


def _offsets(offsets: range) -> str:
    first, last = offsets.start, offsets.stop - 1
    return f"offset {first}" if first == last else f"offsets {first} to {last}"
