# From fetched Kafka batches to columns.

cdef enum:  # Where each field of a batch's header starts.
    BASE_OFFSET_AT = 0
    LENGTH_AT = 8
    LENGTH_END = 12
    MAGIC_AT = 16
    CRC_AT = 17
    ATTRIBUTES_AT = 21
    LAST_DELTA_AT = 23
    BASE_TIMESTAMP_AT = 27
    MAX_TIMESTAMP_AT = 35
    RECORD_COUNT_AT = 57
    HEADER_BYTES = 61

cdef enum:
    MAGIC = 2

cdef int CODEC_MASK = layout.CODEC_MASK
cdef int LOG_APPEND_TIME = layout.LOG_APPEND_TIME
cdef int CONTROL = layout.CONTROL
cdef int64_t MAX_OFFSET = layout.MAX_OFFSET
cdef int64_t MAX_HEADERS = layout.MAX_HEADERS


cdef inline uint32_t uint32_at(const uint8_t *at) noexcept:
    return <uint32_t>at[0] << 24 | <uint32_t>at[1] << 16 | <uint32_t>at[2] << 8 | at[3]


cdef inline int64_t int32_at(const uint8_t *at) noexcept:
    return <int32_t>uint32_at(at)


cdef inline int64_t int64_at(const uint8_t *at) noexcept:
    return <int64_t>(<uint64_t>uint32_at(at) << 32 | uint32_at(at + 4))


def scan(bytes data not None):
    cdef int64_t at = 0, next_offset = 0, largest = 0, last_at = 0, last_next_offset = 0
    cdef int64_t size, base_offset, last_delta
    cdef const uint8_t *batch
    while len(data) - at > MAGIC_AT:
        batch = start_of(data) + at
        size = LENGTH_END + int32_at(batch + LENGTH_AT)
        if batch[MAGIC_AT] != MAGIC and size > MAGIC_AT:
            return at, next_offset, largest, "magic"
        if size < HEADER_BYTES:
            return at, next_offset, largest, "length"
        if size > len(data) - at:
            break
        base_offset = int64_at(batch + BASE_OFFSET_AT)
        last_delta = int32_at(batch + LAST_DELTA_AT)
        if not 0 <= base_offset < MAX_OFFSET or last_delta < 0:
            return at, next_offset, largest, "offset"
        if base_offset < next_offset:
            return last_at, last_next_offset, largest, "offset"
        last_at, last_next_offset = at, next_offset
        at += size
        next_offset = base_offset + last_delta + 1
        largest = max(largest, size)
    return at, next_offset, largest, ""


# Reading past the end gives zeros and empty spans, and sets `failed`, which is checked afterwards.
cdef struct Reader:
    const uint8_t *at
    const uint8_t *end
    bint failed


cdef inline int64_t read_varint(Reader *reader) noexcept:
    cdef uint64_t number = 0
    cdef uint8_t byte
    cdef int shift = 0
    while reader.at < reader.end and shift < 64:
        byte = reader.at[0]
        reader.at += 1
        number |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            return <int64_t>(number >> 1) ^ -<int64_t>(number & 1)
        shift += 7
    reader.failed = True
    return 0


cdef inline Span read_span(Reader *reader) noexcept:
    cdef int64_t length = read_varint(reader)
    if length < 0:
        return Span(NULL, NULL_LENGTH)
    if length > reader.end - reader.at or length > INT32_MAX:
        reader.failed = True
        length = 0
    reader.at += length
    return Span(reader.at - length, length)


cdef struct Batch:  # As `layout.OpenBatch`.
    int64_t base_offset
    int64_t last_delta
    int64_t base_timestamp
    int64_t max_timestamp
    int attributes
    Reader body
    int64_t remaining
    int64_t next_delta


# A record where it lies in its batch.
cdef struct Found:
    int64_t offset
    int64_t timestamp
    Span key
    Span value
    int64_t header_count
    Reader headers


cdef bint read_record(const Batch *batch, Reader *body, Found *record, Extent *size) noexcept:
    """Checks the whole record, and adds it to `size` as if no header key needed repair."""
    cdef Span whole = read_span(body)
    if body.failed or whole.length < 1 or (batch.remaining == 1 and body.at != body.end):
        return False
    cdef Reader reader = Reader(whole.data + 1, whole.data + whole.length, False)
    record.timestamp = <int64_t>(<uint64_t>batch.base_timestamp + <uint64_t>read_varint(&reader))
    if batch.attributes & LOG_APPEND_TIME:
        record.timestamp = batch.max_timestamp
    cdef int64_t delta = read_varint(&reader)
    record.key = read_span(&reader)
    record.value = read_span(&reader)
    record.header_count = read_varint(&reader)
    record.headers = reader
    if not batch.next_delta <= delta <= batch.last_delta:
        return False
    if not 0 <= record.header_count <= MAX_HEADERS:
        return False
    record.offset = batch.base_offset + delta
    size.records += 1
    size.keys += stored(record.key.length)
    size.values += stored(record.value.length)
    size.headers += record.header_count
    for _ in range(record.header_count):
        size.header_keys += stored(read_span(&reader).length)
        size.header_values += stored(read_span(&reader).length)
        if reader.failed:
            return False
    return not reader.failed and reader.at == reader.end


cdef inline bint is_plain(Span name) noexcept:
    return name.length >= 0 and is_ascii(name)


cdef bytes as_utf8(Span name):
    return copy_of(name).decode("utf-8", "replace").encode("utf-8") if name.length > 0 else b""


cdef int64_t measure_repairs(const Found *record, Extent *size) except -1:
    """Corrects `size` for the header keys that need repair, and returns how many do."""
    cdef Reader reader = record.headers
    cdef Span name
    cdef int64_t repaired = 0
    for _ in range(record.header_count):
        name = read_span(&reader)
        read_span(&reader)
        if not is_plain(name):
            text = as_utf8(name)
            size.header_keys += len(text) - stored(name.length)
            repaired += name.length < 0 or text != copy_of(name)
    return repaired


@cython.final
cdef class Collector:
    cdef public int64_t position
    cdef readonly bint full
    cdef readonly int64_t repaired_header_keys
    cdef int64_t before, max_records, max_bytes
    cdef Extent size
    cdef Found *found
    cdef int64_t capacity
    # What `found` points into.
    cdef list buffers

    def __cinit__(self, int64_t position, int64_t before, int64_t max_records, int64_t max_bytes):
        self.position = position
        self.before = before
        self.max_records = max_records
        self.max_bytes = max_bytes
        self.buffers = []

    def __dealloc__(self):
        PyMem_Free(self.found)

    def add_whole_batches(self, bytes data not None, int64_t at, int64_t stop):
        """Adds whole batches until one needs more than that: it is left as though never seen.

        Opening one in Python costs as much as reading a hundred records here.
        """
        cdef const uint8_t *start
        cdef int64_t size
        if not 0 <= at <= stop <= len(data):
            raise ValueError("the range lies outside the data")
        self.buffers.append(data)
        while stop - at >= HEADER_BYTES:
            start = start_of(data) + at
            size = LENGTH_END + int32_at(start + LENGTH_AT)
            if not HEADER_BYTES <= size <= stop - at:
                break
            if self.full or not self.add_whole(start, size):
                break
            at += size
        return at

    cdef bint add_whole(self, const uint8_t *start, int64_t size) except -1:
        cdef Batch batch = Batch(
            base_offset=int64_at(start + BASE_OFFSET_AT),
            last_delta=int32_at(start + LAST_DELTA_AT),
            base_timestamp=int64_at(start + BASE_TIMESTAMP_AT),
            max_timestamp=int64_at(start + MAX_TIMESTAMP_AT),
            attributes=start[ATTRIBUTES_AT + 1],
            body=Reader(start + HEADER_BYTES, start + size, False),
            remaining=int32_at(start + RECORD_COUNT_AT),
            next_delta=0,
        )
        if batch.attributes & CODEC_MASK or batch.remaining < 0:
            return False
        if not self.position <= batch.base_offset < MAX_OFFSET:
            return False
        cdef int64_t end = batch.base_offset + batch.last_delta + 1
        if end > self.before:
            return False
        # One that turns out not to fit is read twice, so do not try one that is unlikely to.
        if batch.remaining > self.max_records - self.size.records:
            return False
        if size + batch.remaining * RECORD_OVERHEAD > self.max_bytes - nbytes(&self.size):
            return False
        if crc32c_fastest(0, start + ATTRIBUTES_AT, size - ATTRIBUTES_AT) != uint32_at(
            start + CRC_AT
        ):
            return False

        cdef Extent size_before = self.size
        cdef int64_t position = self.position, repaired = self.repaired_header_keys
        if batch.attributes & CONTROL or (self.read_on(&batch) and not batch.remaining):
            self.position = end
            return True
        self.size, self.position, self.repaired_header_keys = size_before, position, repaired
        self.full = False
        return False

    def add_records(self, opened):
        cdef Span body
        self.buffers.append(pin(opened.body, &body))
        cdef int64_t at = opened.at
        header = opened.header
        if not 0 <= at <= body.length:
            raise ValueError("the place to read lies outside the batch")
        cdef Batch batch = Batch(
            base_offset=header.base_offset,
            last_delta=header.last_offset_delta,
            base_timestamp=header.base_timestamp,
            max_timestamp=header.max_timestamp,
            attributes=header.attributes,
            body=Reader(body.data + at, body.data + body.length, False),
            remaining=opened.remaining,
            next_delta=opened.next_delta,
        )
        cdef bint sound = self.read_on(&batch)
        opened.at = batch.body.at - body.data
        opened.remaining = batch.remaining
        opened.next_delta = batch.next_delta
        return sound

    cdef bint read_on(self, Batch *batch) except -1:
        cdef Found record
        cdef Reader body
        cdef Extent size
        cdef int64_t repaired
        while batch.remaining > 0:
            body, size = batch.body, self.size
            if not read_record(batch, &body, &record, &size):
                return False
            if record.offset >= self.position:
                self.position = max(self.position, min(record.offset, self.before))
                if record.offset >= self.before:
                    break
                repaired = measure_repairs(&record, &size) if record.header_count else 0
                if self.full or (self.size.records and nbytes(&size) > self.max_bytes):
                    self.full = True
                    break
                if size.records > self.capacity:
                    self.found = <Found *>resized(self.found, 4 * size.records * sizeof(Found))
                    self.capacity = 4 * size.records
                self.found[self.size.records] = record
                self.size = size
                self.full = size.records >= self.max_records
                self.repaired_header_keys += repaired
                self.position = record.offset + 1
            batch.body = body
            batch.remaining -= 1
            batch.next_delta = record.offset - batch.base_offset + 1
        return True

    def fields(self):
        cdef Sink sink
        cdef list fields = open_sink(&sink, &self.size)
        cdef Found record
        cdef Span name
        cdef int64_t i
        for i in range(self.size.records):
            record = self.found[i]
            put_place(&sink, record.offset, record.timestamp)
            put(&sink.keys, record.key)
            put(&sink.values, record.value)
            put_header_count(&sink, record.header_count)
            for _ in range(record.header_count):
                name = read_span(&record.headers)
                if not is_plain(name):
                    text = as_utf8(name)
                    name = Span(start_of(text), len(text))
                put(&sink.header_keys, name)
                put(&sink.header_values, read_span(&record.headers))
        return tuple(fields)
