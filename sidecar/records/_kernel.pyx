# cython: language_level=3, cdivision=True, infer_types=True, auto_pickle=False
"""The per-record loops, compiled. `_twin` says what each one does, and must agree with it.

Input is hostile: it comes from any producer and any streamlet. So a pointer into Kafka's bytes
moves only through `Reader`, and columns are read only through `View`; both check every length.
Output is measured first and then written once, into bytes of exactly that size.
"""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.memoryview cimport PyMemoryView_GET_BUFFER, PyMemoryView_GetContiguous
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

import sidecar.records.layout as layout
from sidecar.records.errors import EmitsTooLarge, MalformedColumns

cdef extern from "_crc32c.h" nogil:
    void crc32c_setup()
    uint32_t crc32c_fastest(uint32_t crc, const uint8_t *data, size_t size)
    uint32_t crc32c_by_table(uint32_t crc, const uint8_t *data, size_t size)

crc32c_setup()

cdef enum:
    NULL_LENGTH = -1
    SAME = -2
    # For fewer bytes, letting other threads run costs more than the work does.
    RELEASE_GIL_BYTES = 64 * 1024

cdef int64_t RECORD_OVERHEAD = layout.RECORD_OVERHEAD
cdef int64_t HEADER_OVERHEAD = layout.HEADER_OVERHEAD


cdef struct Span:
    const uint8_t *data
    int64_t length  # Negative for a null.


cdef inline uint8_t *start_of(bytes data) noexcept:
    return <uint8_t *>PyBytes_AS_STRING(data)


cdef inline bytes unwritten(int64_t size):
    return PyBytes_FromStringAndSize(NULL, size)


cdef inline bytes copy_of(Span span):
    return PyBytes_FromStringAndSize(<const char *>span.data, span.length)


cdef inline int64_t stored(int64_t length) noexcept nogil:
    return length if length > 0 else 0


cdef void *resized(void *memory, size_t size) except NULL:
    memory = PyMem_Realloc(memory, size)
    if memory == NULL:
        raise MemoryError
    return memory


cdef object pin(data, Span *span):
    """Points `span` at any buffer's bytes, which stay there for as long as the result lives."""
    view = PyMemoryView_GetContiguous(data, PyBUF_READ, b"C")
    cdef Py_buffer *buffer = PyMemoryView_GET_BUFFER(view)
    span[0] = Span(<const uint8_t *>buffer.buf, buffer.len)
    return view


cdef inline bint is_ascii(Span text) noexcept:
    cdef uint8_t seen = 0
    cdef int64_t i
    for i in range(text.length):
        seen |= text.data[i]
    return seen < 0x80


def crc32c(data, uint32_t crc=0):
    cdef Span span
    pinned = pin(data, &span)
    if span.length < RELEASE_GIL_BYTES:
        return crc32c_fastest(crc, span.data, span.length)
    with nogil:
        crc = crc32c_fastest(crc, span.data, span.length)
    return crc


def portable_crc32c(bytes data not None, uint32_t crc=0):
    """What a CPU without the instruction runs, so that it can be tested on one that has it."""
    return crc32c_by_table(crc, start_of(data), len(data))


cdef inline uint32_t hash_key(Span key) noexcept:
    cdef uint32_t multiplier = 0x5BD1E995U
    cdef uint32_t state = 0x9747B28CU ^ <uint32_t>key.length
    cdef uint32_t word
    while key.length >= 4:
        memcpy(&word, key.data, 4)
        word *= multiplier
        state = (state * multiplier) ^ ((word ^ (word >> 24)) * multiplier)
        key.data += 4
        key.length -= 4
    if key.length:
        while key.length:
            key.length -= 1
            state ^= <uint32_t>key.data[key.length] << (8 * key.length)
        state *= multiplier
    state = (state ^ (state >> 13)) * multiplier
    return state ^ (state >> 15)


def murmur2(bytes key not None):
    return hash_key(Span(start_of(key), len(key)))


include "_kernel_columns.pxi"
include "_kernel_emits.pxi"
include "_kernel_reading.pxi"
include "_kernel_writing.pxi"
