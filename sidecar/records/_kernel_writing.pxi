# From columns to a Kafka batch.

cdef inline uint64_t zigzag(int64_t number) noexcept nogil:
    return (<uint64_t>number << 1) ^ <uint64_t>(number >> 63)


cdef inline int64_t varint_size(int64_t number) noexcept nogil:
    cdef uint64_t rest = zigzag(number)
    cdef int64_t size = 1
    while rest > 0x7F:
        rest >>= 7
        size += 1
    return size


cdef inline int64_t span_size(int64_t length) noexcept nogil:
    return varint_size(length) + stored(length)


cdef inline uint8_t *write_varint(uint8_t *out, int64_t number) noexcept nogil:
    cdef uint64_t rest = zigzag(number)
    while rest > 0x7F:
        out[0] = <uint8_t>(rest | 0x80)
        out += 1
        rest >>= 7
    out[0] = <uint8_t>rest
    return out + 1


cdef inline uint8_t *write_span(uint8_t *out, Span span) noexcept nogil:
    out = write_varint(out, span.length)
    if span.length > 0:
        memcpy(out, span.data, span.length)
    return out + stored(span.length)


cdef inline uint8_t *write_int(uint8_t *out, int64_t number, int width) noexcept nogil:
    cdef int i
    for i in range(width):
        out[i] = <uint8_t>(number >> 8 * (width - 1 - i))
    return out + width


cdef inline int64_t timestamp_of(View view, int64_t i, int64_t now_ms) noexcept nogil:
    return now_ms if view.timestamps[i] < 0 else view.timestamps[i]


cdef inline int64_t record_size(
    View view, int64_t i, int64_t time_delta, int64_t index
) noexcept nogil:
    cdef int64_t header
    cdef int64_t size = (
        1 + varint_size(time_delta) + varint_size(index) + span_size(view.keys.lengths[i])
        + span_size(view.values.lengths[i]) + varint_size(view.header_counts[i])
    )
    for header in range(view.starts[i].headers, view.starts[i + 1].headers):
        size += span_size(view.header_keys.lengths[header])
        size += span_size(view.header_values.lengths[header])
    return size


cdef inline uint8_t *write_record(
    uint8_t *out, View view, int64_t i, int64_t time_delta, int64_t index
) noexcept nogil:
    cdef Lane names, values
    out = write_varint(out, record_size(view, i, time_delta, index))
    out = write_int(out, 0, 1)  # The attributes, which are unused.
    out = write_varint(out, time_delta)
    out = write_varint(out, index)
    out = write_span(out, view.key(i))
    out = write_span(out, view.value(i))
    out = write_varint(out, view.header_counts[i])
    view.find_headers(i, &names, &values)
    cdef int32_t header
    for header in range(view.header_counts[i]):
        out = write_span(out, take(&names))
        out = write_span(out, take(&values))
    return out


cdef struct Output:
    uint8_t *at
    # The CRC of all before `checked`.
    uint8_t *checked
    uint32_t crc


cdef void write_records(
    Output *out, View view, int64_t first_index, int64_t first_time, int64_t now_ms
) noexcept nogil:
    cdef int64_t i
    for i in range(view.count):
        out.at = write_record(
            out.at, view, i, timestamp_of(view, i, now_ms) - first_time, first_index + i
        )
        # While the bytes are still in the processor's nearest cache.
        if out.at - out.checked >= 24 * 1024 or i == view.count - 1:
            out.crc = crc32c_fastest(out.crc, out.checked, out.at - out.checked)
            out.checked = out.at


def write_batch(
    parts,
    int64_t producer_id,
    short producer_epoch,
    int32_t base_sequence,
    int64_t now_ms,
    short attributes,
):
    cdef list views = [view_of(part) for part in parts]
    cdef View view
    cdef int64_t i, timestamp, first = 0, latest = 0, count = 0, size = HEADER_BYTES
    for view in views:
        for i in range(view.count):
            timestamp = timestamp_of(view, i, now_ms)
            if count == 0:
                first = latest = timestamp
            latest = max(latest, timestamp)
            size += span_size(record_size(view, i, timestamp - first, count))
            count += 1
    if count == 0:
        raise ValueError("a Kafka batch needs at least one record")
    if size > INT32_MAX:
        raise OverflowError("a Kafka batch must be smaller than 2 GiB")

    cdef bytes batch = unwritten(size)
    cdef uint8_t *start = start_of(batch)
    cdef uint8_t *out = write_int(start, 0, 8)  # The base offset, which the broker assigns.
    out = write_int(out, size - LENGTH_END, 4)
    out = write_int(out, -1, 4)  # The leader's epoch, likewise.
    out = write_int(out, MAGIC, 1)
    out = write_int(out + 4, attributes, 2)  # The CRC comes last.
    out = write_int(out, count - 1, 4)
    out = write_int(out, first, 8)
    out = write_int(out, latest, 8)
    out = write_int(out, producer_id, 8)
    out = write_int(out, producer_epoch, 2)
    out = write_int(out, base_sequence, 4)
    out = write_int(out, count, 4)
    count = 0
    cdef Output output = Output(out, start + ATTRIBUTES_AT, 0)
    for view in views:
        if size < RELEASE_GIL_BYTES:
            write_records(&output, view, count, first, now_ms)
        else:
            with nogil:
                write_records(&output, view, count, first, now_ms)
        count += view.count
    write_int(start + CRC_AT, output.crc, 4)
    return batch
