"""The checksum of a Kafka batch and the hash of a key."""

import struct

_MASK = 0xFFFFFFFF


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def crc32c(data: bytes | memoryview, crc: int = 0) -> int:
    """The CRC-32C of `data`, continuing from the `crc` of what came before it."""
    table = _CRC_TABLE
    crc ^= _MASK
    for byte in bytes(data):
        crc = table[(crc & 0xFF) ^ byte] ^ (crc >> 8)
    return crc ^ _MASK


def murmur2(key: bytes) -> int:
    """The Java client's hash of a key, unsigned."""
    multiplier = 0x5BD1E995
    words, rest = divmod(len(key), 4)
    state = 0x9747B28C ^ len(key)
    for word in struct.unpack_from(f"<{words}I", key):
        word = word * multiplier & _MASK
        state = (state * multiplier ^ (word ^ word >> 24) * multiplier) & _MASK
    if rest:
        state = (state ^ int.from_bytes(key[-rest:], "little")) * multiplier & _MASK
    state = (state ^ state >> 13) * multiplier & _MASK
    return state ^ state >> 15
