# cython: language_level=3, infer_types=True, auto_pickle=False
"""Batches and answers to and from bytes, compiled, with one copy of each column.

The readers take only the encoding that protobuf's own writers give: known fields, each once. For
anything else, valid or not, they give None, and `packed` has protobuf read it.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport INT32_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from sidecar.records import Columns

cdef enum:
    VARINT = 0
    LENGTH_DELIMITED = 2

cdef enum:  # The field numbers of packed.proto. `Columns` has the order of the class's fields.
    ONE = 2  # ToProcess.batch and FromProcess.answer, and the same in `Batches` and `Answers`.
    SEVERAL = 4
    BATCH_ID = 1
    BATCH_INLET = 2
    BATCH_PARTITION = 3
    BATCH_RECORDS = 4
    ANSWER_EMITS = 2
    ANSWER_ACK = 3
    EMITS_OUTLET = 1
    EMITS_SOURCES = 2
    EMITS_PARTS = 3
    COUNT = 1
    LAST_COLUMN = 12


# Writing.

cdef inline int64_t varint_size(uint64_t number) noexcept:
    cdef int64_t size = 1
    while number > 0x7F:
        number >>= 7
        size += 1
    return size


cdef inline int64_t number_size(uint64_t number) noexcept:
    return 1 + varint_size(number) if number else 0


cdef inline int64_t nested_size(int64_t length) noexcept:
    return 1 + varint_size(length) + length


cdef inline int64_t bytes_size(bytes data) except -1:
    return nested_size(len(data)) if len(data) else 0


cdef inline uint8_t *put_field(uint8_t *out, int field, int kind, uint64_t number) noexcept:
    out[0] = field << 3 | kind
    while number > 0x7F:
        out += 1
        out[0] = <uint8_t>(number | 0x80)
        number >>= 7
    out[1] = <uint8_t>number
    return out + 2


cdef inline uint8_t *put_number(uint8_t *out, int field, uint64_t number) noexcept:
    return put_field(out, field, VARINT, number) if number else out


cdef inline uint8_t *put_bytes(uint8_t *out, int field, bytes data) except NULL:
    if not len(data):
        return out
    out = put_field(out, field, LENGTH_DELIMITED, len(data))
    memcpy(out, PyBytes_AS_STRING(data), len(data))
    return out + len(data)


cdef tuple fields_of(columns):
    """Read once, so that nothing can change between measuring and writing."""
    cdef uint32_t count = columns.count
    return (
        count,
        columns.offsets,
        columns.timestamps,
        columns.key_lengths,
        columns.value_lengths,
        columns.header_counts,
        columns.header_key_lengths,
        columns.header_value_lengths,
        columns.keys,
        columns.values,
        columns.header_keys,
        columns.header_values,
    )


cdef int64_t columns_size(tuple fields) except -1:
    cdef int64_t size = number_size(fields[0])
    for index in range(COUNT, LAST_COLUMN):
        size += bytes_size(fields[index])
    return size


cdef uint8_t *put_columns(uint8_t *out, int field, tuple fields) except NULL:
    out = put_field(out, field, LENGTH_DELIMITED, columns_size(fields))
    out = put_number(out, COUNT, fields[0])
    for index in range(COUNT, LAST_COLUMN):
        out = put_bytes(out, index + 1, fields[index])
    return out


def write_batch(uint64_t batch_id, str inlet not None, int partition, records):
    cdef bytes name = inlet.encode()
    cdef tuple fields = fields_of(records)
    cdef int64_t size = (
        number_size(batch_id) + bytes_size(name) + number_size(<int64_t>partition)
        + nested_size(columns_size(fields))
    )
    cdef bytes message = PyBytes_FromStringAndSize(NULL, nested_size(size))
    cdef uint8_t *out = put_field(<uint8_t *>PyBytes_AS_STRING(message), ONE, LENGTH_DELIMITED, size)
    out = put_number(out, BATCH_ID, batch_id)
    out = put_bytes(out, BATCH_INLET, name)
    out = put_number(out, BATCH_PARTITION, <int64_t>partition)
    put_columns(out, BATCH_RECORDS, fields)
    return message


cdef int64_t emits_size(bytes outlet, bytes sources, tuple parts) except -1:
    return bytes_size(outlet) + bytes_size(sources) + nested_size(columns_size(parts))


def write_answer(uint64_t batch_id, emits, bint ack):
    cdef list entries = [(name.encode(), sources, fields_of(parts)) for name, sources, parts in emits]
    cdef int64_t size = number_size(batch_id) + number_size(ack)
    for outlet, sources, parts in entries:
        size += nested_size(emits_size(outlet, sources, parts))
    cdef bytes message = PyBytes_FromStringAndSize(NULL, nested_size(size))
    cdef uint8_t *out = put_field(<uint8_t *>PyBytes_AS_STRING(message), ONE, LENGTH_DELIMITED, size)
    out = put_number(out, BATCH_ID, batch_id)
    out = put_number(out, ANSWER_ACK, ack)
    for outlet, sources, parts in entries:
        out = put_field(out, ANSWER_EMITS, LENGTH_DELIMITED, emits_size(outlet, sources, parts))
        out = put_bytes(out, EMITS_OUTLET, outlet)
        out = put_bytes(out, EMITS_SOURCES, sources)
        out = put_columns(out, EMITS_PARTS, parts)
    return message


# Reading.

class Unusual(Exception):
    pass


cdef struct Reader:
    const uint8_t *at
    const uint8_t *end
    # A bit for each field that has been read.
    uint32_t seen


cdef uint64_t read_varint(Reader *reader, uint64_t most) except? 0:
    cdef uint64_t number = 0
    cdef int shift = 0
    while reader.at < reader.end and shift < 63:
        number |= <uint64_t>(reader.at[0] & 0x7F) << shift
        reader.at += 1
        if reader.at[-1] < 0x80 and number <= most:
            return number
        if reader.at[-1] < 0x80:
            break
        shift += 7
    raise Unusual


cdef bint next_is(Reader *reader, int field, int kind, bint repeats=False) noexcept:
    """If so, it moves past the tag."""
    if reader.at == reader.end or reader.at[0] != field << 3 | kind or reader.seen & 1 << field:
        return False
    reader.at += 1
    if not repeats:
        reader.seen |= 1 << field
    return True


cdef Reader read_nested(Reader *reader) except *:
    cdef const uint8_t *start = reader.at
    cdef int64_t length = read_varint(reader, INT32_MAX)
    if length > reader.end - reader.at or reader.at - start > 5:
        raise Unusual
    reader.at += length
    return Reader(reader.at - length, reader.at, 0)


cdef bytes read_bytes(Reader *reader):
    cdef Reader inside = read_nested(reader)
    return PyBytes_FromStringAndSize(<const char *>inside.at, inside.end - inside.at)


cdef object read_columns(Reader reader):
    cdef list fields = [0] + [b""] * (LAST_COLUMN - COUNT)
    if next_is(&reader, COUNT, VARINT):
        fields[0] = read_varint(&reader, INT32_MAX)
    for field in range(COUNT + 1, LAST_COLUMN + 1):
        if next_is(&reader, field, LENGTH_DELIMITED):
            fields[field - 1] = read_bytes(&reader)
    if reader.at != reader.end:
        raise Unusual
    return Columns(*fields)


cdef object read_batch(Reader reader, Batch):
    batch_id, inlet, partition = <object>0, "", <object>0
    if next_is(&reader, BATCH_ID, VARINT):
        batch_id = read_varint(&reader, <uint64_t>-1)
    if next_is(&reader, BATCH_INLET, LENGTH_DELIMITED):
        inlet = read_bytes(&reader).decode()
    if next_is(&reader, BATCH_PARTITION, VARINT):
        partition = read_varint(&reader, INT32_MAX)
    if not next_is(&reader, BATCH_RECORDS, LENGTH_DELIMITED):
        raise Unusual
    records = read_columns(read_nested(&reader))
    if reader.at != reader.end:
        raise Unusual
    return tuple.__new__(Batch, (batch_id, inlet, partition, records, (), ""))


cdef object read_emits(Reader reader, Emits):
    outlet, sources = "", b""
    if next_is(&reader, EMITS_OUTLET, LENGTH_DELIMITED):
        outlet = read_bytes(&reader).decode()
    if next_is(&reader, EMITS_SOURCES, LENGTH_DELIMITED):
        sources = read_bytes(&reader)
    if not next_is(&reader, EMITS_PARTS, LENGTH_DELIMITED):
        raise Unusual
    parts = read_columns(read_nested(&reader))
    if reader.at != reader.end:
        raise Unusual
    return tuple.__new__(Emits, (outlet, sources, parts))


cdef object read_answer(Reader reader, Answer, Emits, int64_t *entries_left):
    cdef uint64_t batch_id = 0
    cdef bint ack = False
    cdef list emits = []
    while reader.at != reader.end:
        if next_is(&reader, BATCH_ID, VARINT):
            batch_id = read_varint(&reader, <uint64_t>-1)
        elif next_is(&reader, ANSWER_ACK, VARINT):
            ack = read_varint(&reader, 1)
        elif entries_left[0] > 0 and next_is(&reader, ANSWER_EMITS, LENGTH_DELIMITED, True):
            entries_left[0] -= 1
            emits.append(read_emits(read_nested(&reader), Emits))
        else:
            raise Unusual
    return tuple.__new__(Answer, (batch_id, emits, ack, 0, ()))


def read(bytes data not None, One, Emits, int64_t max_entries):
    """A `Batch` or, given `Emits`, an `Answer`. Or a list of several, or None."""
    cdef const uint8_t *start = <uint8_t *>PyBytes_AS_STRING(data)
    cdef Reader whole = Reader(start, start + len(data), 0), entries = whole
    cdef bint is_several = next_is(&whole, SEVERAL, LENGTH_DELIMITED)
    cdef int64_t emits_left = max_entries
    cdef list found = []
    try:
        if is_several:
            entries = read_nested(&whole)
            if whole.at != whole.end:
                return None
        while len(found) < max_entries and next_is(&entries, ONE, LENGTH_DELIMITED, is_several):
            if Emits is None:
                found.append(read_batch(read_nested(&entries), One))
            else:
                found.append(read_answer(read_nested(&entries), One, Emits, &emits_left))
    except (Unusual, UnicodeDecodeError):
        return None
    if entries.at != entries.end or not found:
        return None
    return found if is_several else found[0]
