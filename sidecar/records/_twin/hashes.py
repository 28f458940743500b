"""The checksum of a Kafka batch and the hash of a key."""

import struct

_MASK = 0xFFFFFFFF
_POLYNOMIAL = 0x82F63B78


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (_POLYNOMIAL if crc & 1 else 0)
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]
_TAPS = [bit + 1 for bit in range(32) if _POLYNOMIAL >> bit & 1]


def crc32c(data: bytes | memoryview, crc: int = 0) -> int:
    """The CRC-32C of `data`, continuing from the `crc` of what came before it."""
    table = _CRC_TABLE
    crc ^= _MASK
    data = bytes(data)
    while len(data) > 4096:
        # To start from a CRC is to start from zero with that CRC mixed into the first bytes.
        head = int.from_bytes(data[:4], "little") ^ crc
        data, crc = _shorten(head.to_bytes(4, "little") + data[4:]), 0
    for byte in data:
        crc = table[(crc & 0xFF) ^ byte] ^ (crc >> 8)
    return crc ^ _MASK


def _shorten(data: bytes) -> bytes:
    """Fewer bytes with the same CRC, found many times faster than a loop over bytes could run.

    A CRC is the remainder of a long division by a polynomial P. Without carries, P(x) squared is
    P(x squared), so the same division may be done on blocks of any power of two bits instead of on
    single bits. That leaves 32 blocks, which differ from the data by a multiple of P.
    """
    size = 1 << (len(data).bit_length() - 8)
    data = bytes(-len(data) % size) + data
    blocks = [int.from_bytes(data[at : at + size]) for at in range(0, len(data), size)]
    for index in range(len(blocks) - 32):
        block = blocks[index]
        for tap in _TAPS:
            blocks[index + tap] ^= block
    return b"".join(block.to_bytes(size) for block in blocks[-32:])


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
