"""Kafka's four codecs, with a cap on what decompression may allocate."""

import mmap
import threading
from collections.abc import Callable, Iterator
from typing import Any

import cramjam

from sidecar.records.layout import CODECS

# snappy-java's framing, which the Java client writes: a magic string and two version numbers, then
# blocks that each follow their length. librdkafka writes one bare block.
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + (1).to_bytes(4) * 2
_XERIAL_BLOCK_BYTES = 32 * 1024

# Twice the largest batch that a producer writes by default.
_SCRATCH_BYTES = 2 * 1024 * 1024
_scratch = threading.local()


class TooLarge(Exception):
    """The data decompresses to more than the cap."""


class Damaged(Exception):
    """The data is not what its codec writes."""


def compress(codec: str, data: memoryview) -> bytes:
    """Compresses at the Java client's default levels, in the framing that every client reads."""
    if codec == "gzip":
        return bytes(cramjam.gzip.compress(data, level=6))
    if codec == "zstd":
        return bytes(cramjam.zstd.compress(data, level=3))
    if codec == "lz4":
        # The Java client refuses blocks that depend on each other.
        compressor = cramjam.lz4.Compressor(level=0, content_checksum=False, block_linked=False)
        compressor.compress(bytes(data))
        return bytes(compressor.finish())
    pieces: list[Any] = [_XERIAL_HEADER]
    for at in range(0, len(data), _XERIAL_BLOCK_BYTES):
        block = cramjam.snappy.compress_raw(data[at : at + _XERIAL_BLOCK_BYTES])
        pieces += len(block).to_bytes(4), block
    return b"".join(pieces)


def decompress(codec_id: int, data: memoryview, max_bytes: int) -> bytes | memoryview:
    """Raises `TooLarge` or `Damaged`. Sizes that the data declares are never trusted."""
    if codec_id >= len(CODECS):
        raise Damaged(f"it names an unknown codec, number {codec_id}")
    codec = CODECS[codec_id]
    try:
        return _decompress_capped(_DECOMPRESSORS[codec], data, max_bytes)
    except cramjam.DecompressionError:
        # The library's own message may quote the data.
        raise Damaged(f"its {codec} data cannot be decompressed") from None


def _decompress_capped(
    decompress_into: Callable[[memoryview, memoryview], int], data: memoryview, max_bytes: int
) -> bytes | memoryview:
    """Nearly every batch fits a buffer that is used again. Any other gets one of its own."""
    if not hasattr(_scratch, "buffer"):
        _scratch.buffer = _reserve(_SCRATCH_BYTES)
    room = _scratch.buffer[:max_bytes]
    try:
        return bytes(room[: decompress_into(data, room)])
    except TooLarge:
        if max_bytes <= _SCRATCH_BYTES:
            raise
    room = _reserve(min(max_bytes, 2**31 - 1))  # Kafka's own lengths go no higher.
    return room[: decompress_into(data, room)]


def _reserve(size: int) -> memoryview:
    """Address space that takes memory only where it is written."""
    return memoryview(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))


def _streaming(library: Any) -> Callable[[memoryview, memoryview], int]:
    def decompress_into(data: memoryview, room: memoryview) -> int:
        try:
            return int(library.decompress_into(data, room))
        except cramjam.DecompressionError as error:
            # cramjam has one exception for everything, so only its text tells a full buffer.
            if "failed to write whole buffer" in str(error):
                raise TooLarge from None
            raise

    return decompress_into


def _snappy_into(data: memoryview, room: memoryview) -> int:
    size = 0
    for block in _snappy_blocks(data):
        if size + cramjam.snappy.decompress_raw_len(block) > len(room):
            raise TooLarge
        size += cramjam.snappy.decompress_raw_into(block, room[size:])
    return size


def _snappy_blocks(data: memoryview) -> Iterator[memoryview]:
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield data
        return
    at = len(_XERIAL_HEADER)
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        if end > len(data):
            raise Damaged("its snappy data is cut short")
        yield data[at + 4 : end]
        at = end


_DECOMPRESSORS = {
    "gzip": _streaming(cramjam.gzip),
    "snappy": _snappy_into,
    "lz4": _streaming(cramjam.lz4),
    "zstd": _streaming(cramjam.zstd),
}
