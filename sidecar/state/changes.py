"""From a streamlet's changes to the changelog's records."""

from collections.abc import Sequence

from sidecar.delivery.types import CHANGELOG, Emits
from sidecar.records import Columns, pack_column, split_column
from sidecar.records.layout import pack_int64s, read_int64s
from sidecar.runtime.stores import OF_A_STATE, OF_A_TIMER
from sidecar.state import changelog

# For a record's timestamp it is the time of writing, and for its offset it is no input record.
_NONE = pack_int64s([-1])


def to_changelog(emits: Emits, ttls_ms: dict[str, int], now_ms: int) -> Emits:
    """See `Stores.to_changelog`."""
    kept, parts = {}, []
    for outlet, records in emits.items():
        name = outlet.partition("/")[2]
        values: list[bytes | None]
        if outlet.startswith(OF_A_STATE):
            kind, ttl = changelog.STATE, ttls_ms[name]
            header = changelog.header(ttl and now_ms + ttl)
            given = split_column(records.value_lengths, records.values)
            values = [None if value is None else header + value for value in given]
        elif outlet.startswith(OF_A_TIMER):
            kind, times = changelog.TIMER, read_int64s(records.timestamps)
            # A time of 0 would read as none.
            values = [None if time < 0 else changelog.header(time or 1) for time in times]
        else:
            kept[outlet] = records
            continue
        prefix = changelog.prefix(kind, name)
        keys = [prefix + (key or b"") for key in split_column(records.key_lengths, records.keys)]
        parts.append(records_of(keys, values, records.offsets))
    return {**kept, CHANGELOG: Columns.concat(parts)} if parts else emits


def records_of(
    keys: Sequence[bytes | None],
    values: Sequence[bytes | None],
    offsets: bytes = b"",
    timestamps: bytes = b"",
) -> Columns:
    count = len(keys)
    (key_lengths, all_keys), (value_lengths, all_values) = pack_column(keys), pack_column(values)
    return Columns(
        count,
        offsets or _NONE * count,
        timestamps or _NONE * count,
        key_lengths,
        value_lengths,
        header_counts=bytes(4 * count),
        keys=all_keys,
        values=all_values,
    )
