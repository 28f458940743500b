"""Measuring and cutting the `parts` of an answer, where any column may be left empty."""

import struct

from sidecar.records import Columns


def wire_size(parts: Columns) -> int:
    """The bytes in all columns, without their tags."""
    return (
        len(parts.timestamps)
        + len(parts.key_lengths)
        + len(parts.value_lengths)
        + len(parts.header_counts)
        + len(parts.header_key_lengths)
        + len(parts.header_value_lengths)
        + len(parts.keys)
        + len(parts.values)
        + len(parts.header_keys)
        + len(parts.header_values)
    )


def halves(parts: Columns) -> tuple[Columns, Columns]:
    count = parts.count // 2
    headers = _total(parts.header_counts, count)
    cuts = {
        "offsets": 8 * count,
        "timestamps": 8 * count,
        "key_lengths": 4 * count,
        "value_lengths": 4 * count,
        "header_counts": 4 * count,
        "header_key_lengths": 4 * headers,
        "header_value_lengths": 4 * headers,
        "keys": _total(parts.key_lengths, count),
        "values": _total(parts.value_lengths, count),
        "header_keys": _total(parts.header_key_lengths, headers),
        "header_values": _total(parts.header_value_lengths, headers),
    }
    first = {name: getattr(parts, name)[:cut] for name, cut in cuts.items()}
    second = {name: getattr(parts, name)[cut:] for name, cut in cuts.items()}
    return Columns(count=count, **first), Columns(count=parts.count - count, **second)


def _total(lengths: bytes, count: int) -> int:
    """The sum of the first `count` lengths, with null and "as in the source" as nothing."""
    if not lengths:
        return 0
    return sum(length for length in struct.unpack_from(f"<{count}i", lengths) if length > 0)
