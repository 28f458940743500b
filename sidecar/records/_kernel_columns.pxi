# Columns in (`View`) and out (`Sink`), and the loops over a single column.

# How much a run of records holds. For the run before a record, that is also where its parts start.
cdef struct Extent:
    int64_t records
    int64_t keys
    int64_t values
    int64_t headers
    int64_t header_keys
    int64_t header_values


cdef inline int64_t nbytes(const Extent *extent) noexcept:
    return (
        extent.keys + extent.values + extent.header_keys + extent.header_values
        + extent.records * RECORD_OVERHEAD + extent.headers * HEADER_OVERHEAD
    )


# A column of lengths and its contents.
cdef struct Lane:
    int32_t *lengths
    uint8_t *data


cdef inline void put(Lane *lane, Span span) noexcept:
    lane.lengths[0] = <int32_t>span.length
    lane.lengths += 1
    if span.length > 0:
        memcpy(lane.data, span.data, span.length)
        lane.data += span.length


cdef inline Span take(Lane *lane) noexcept nogil:
    cdef Span span = Span(lane.data, lane.lengths[0])
    lane.lengths += 1
    lane.data += stored(span.length)
    return span


# Where the next record goes in columns that are being written.
cdef struct Sink:
    int64_t *offsets
    int64_t *timestamps
    int32_t *header_counts
    Lane keys
    Lane values
    Lane header_keys
    Lane header_values


cdef enum Field:  # The order of `layout.Fields`.
    COUNT, OFFSETS, TIMESTAMPS, KEY_LENGTHS, VALUE_LENGTHS, HEADER_COUNTS, HEADER_KEY_LENGTHS
    HEADER_VALUE_LENGTHS, KEYS, VALUES, HEADER_KEYS, HEADER_VALUES


cdef inline Lane lane_of(list fields, Field lengths, Field contents):
    return Lane(<int32_t *>start_of(fields[lengths]), start_of(fields[contents]))


cdef list open_sink(Sink *sink, const Extent *size):
    """Returns the fields of new columns. The caller must write exactly `size` to the sink."""
    cdef list fields = [
        size.records,
        unwritten(size.records * 8),
        unwritten(size.records * 8),
        unwritten(size.records * 4),
        unwritten(size.records * 4),
        unwritten(size.records * 4),
        unwritten(size.headers * 4),
        unwritten(size.headers * 4),
        unwritten(size.keys),
        unwritten(size.values),
        unwritten(size.header_keys),
        unwritten(size.header_values),
    ]
    sink.offsets = <int64_t *>start_of(fields[OFFSETS])
    sink.timestamps = <int64_t *>start_of(fields[TIMESTAMPS])
    sink.header_counts = <int32_t *>start_of(fields[HEADER_COUNTS])
    sink.keys = lane_of(fields, KEY_LENGTHS, KEYS)
    sink.values = lane_of(fields, VALUE_LENGTHS, VALUES)
    sink.header_keys = lane_of(fields, HEADER_KEY_LENGTHS, HEADER_KEYS)
    sink.header_values = lane_of(fields, HEADER_VALUE_LENGTHS, HEADER_VALUES)
    return fields


cdef inline void put_place(Sink *sink, int64_t offset, int64_t timestamp) noexcept:
    sink.offsets[0] = offset
    sink.offsets += 1
    sink.timestamps[0] = timestamp
    sink.timestamps += 1


cdef inline void put_header_count(Sink *sink, int64_t count) noexcept:
    sink.header_counts[0] = <int32_t>count
    sink.header_counts += 1


cdef int check_numbers(str name, bytes column, int64_t count, int width) except -1:
    if len(column) % width or len(column) // width != count:
        raise MalformedColumns(f"{name} should hold {count} numbers of {width} bytes")
    return 0


cdef int64_t checked_sum(str name, bytes column, int64_t count, int32_t least) except -1:
    check_numbers(name, column, count, 4)
    cdef const int32_t *lengths = <int32_t *>start_of(column)
    cdef int64_t i, size = 0
    cdef int32_t lowest = 0
    for i in range(count):
        size += stored(lengths[i])
        lowest = min(lowest, lengths[i])
    if lowest < least:
        raise MalformedColumns(f"{name} holds {lowest}")
    return size


cdef int check_contents(str name, bytes data, int64_t size) except -1:
    if len(data) != size:
        raise MalformedColumns(f"{name} has {len(data)} bytes, but its lengths come to {size}")
    return 0


@cython.final
@cython.internal
cdef class View:
    """Columns that have been checked, with direct access to each record."""

    cdef list fields
    cdef int64_t count
    # In an answer, a column with an entry for each record is NULL when it is all SAME.
    cdef const int64_t *offsets
    cdef const int64_t *timestamps
    cdef const int32_t *header_counts
    cdef Lane keys, values, header_keys, header_values
    # One for each record, and one for the end, once `index` has run.
    cdef Extent *starts

    def __dealloc__(self):
        PyMem_Free(self.starts)

    cdef void *per_record(self, Field field, str name, int width, bint answer) except? NULL:
        cdef bytes column = self.fields[field]
        if answer and not len(column):
            return NULL
        check_numbers(name, column, self.count, width)
        return start_of(column)

    cdef int64_t sum_per_record(self, Field field, str name, int least, bint answer) except -1:
        cdef bytes column = self.fields[field]
        if answer and not len(column):
            return 0
        return checked_sum(name, column, self.count, SAME if answer else least)

    cdef int check(self, bint answer) except -1:
        cdef list fields = self.fields
        if self.count < 0:
            raise MalformedColumns("the record count is negative")
        if answer and len(fields[OFFSETS]):
            raise MalformedColumns("emits cannot set offsets")
        self.offsets = <int64_t *>self.per_record(OFFSETS, "offsets", 8, answer)
        self.timestamps = <int64_t *>self.per_record(TIMESTAMPS, "timestamps", 8, answer)

        cdef int64_t size = self.sum_per_record(KEY_LENGTHS, "key_lengths", NULL_LENGTH, answer)
        check_contents("keys", fields[KEYS], size)
        size = self.sum_per_record(VALUE_LENGTHS, "value_lengths", NULL_LENGTH, answer)
        check_contents("values", fields[VALUES], size)
        self.keys = lane_of(fields, KEY_LENGTHS, KEYS)
        self.values = lane_of(fields, VALUE_LENGTHS, VALUES)
        if not len(fields[KEY_LENGTHS]):
            self.keys.lengths = NULL
        if not len(fields[VALUE_LENGTHS]):
            self.values.lengths = NULL

        cdef int64_t i, headers = self.sum_per_record(HEADER_COUNTS, "header_counts", 0, answer)
        self.header_counts = <int32_t *>self.per_record(HEADER_COUNTS, "header_counts", 4, answer)
        if answer and self.header_counts != NULL:
            for i in range(self.count):
                if self.header_counts[i] == NULL_LENGTH:
                    raise MalformedColumns("header_counts holds -1")
        size = checked_sum("header_key_lengths", fields[HEADER_KEY_LENGTHS], headers, 0)
        cdef int64_t values_size = checked_sum(
            "header_value_lengths", fields[HEADER_VALUE_LENGTHS], headers, NULL_LENGTH
        )
        check_contents("header_keys", fields[HEADER_KEYS], size)
        check_contents("header_values", fields[HEADER_VALUES], values_size)
        self.header_keys = lane_of(fields, HEADER_KEY_LENGTHS, HEADER_KEYS)
        self.header_values = lane_of(fields, HEADER_VALUE_LENGTHS, HEADER_VALUES)
        return 0

    cdef int index(self) except -1:
        cdef Extent at = Extent(0, 0, 0, 0, 0, 0)
        cdef int64_t i
        self.starts = <Extent *>resized(NULL, (self.count + 1) * sizeof(Extent))
        for i in range(self.count):
            self.starts[i] = at
            at.records += 1
            at.keys += stored(entry(self.keys.lengths, i))
            at.values += stored(entry(self.values.lengths, i))
            for _ in range(entry(self.header_counts, i)):
                at.header_keys += self.header_keys.lengths[at.headers]
                at.header_values += stored(self.header_values.lengths[at.headers])
                at.headers += 1
        self.starts[self.count] = at
        return 0

    cdef int check_header_keys(self) except -1:
        cdef Lane names = self.header_keys
        cdef Span name
        if is_ascii(Span(names.data, len(self.fields[HEADER_KEYS]))):
            return 0
        for _ in range(len(self.fields[HEADER_KEY_LENGTHS]) // 4):
            name = take(&names)
            if not is_ascii(name):
                try:
                    copy_of(name).decode("utf-8")
                except UnicodeDecodeError:
                    raise MalformedColumns("a header key is not UTF-8") from None
        return 0

    cdef inline Span key(self, int64_t i) noexcept nogil:
        return Span(self.keys.data + self.starts[i].keys, self.keys.lengths[i])

    cdef inline Span value(self, int64_t i) noexcept nogil:
        return Span(self.values.data + self.starts[i].values, self.values.lengths[i])

    cdef inline void find_headers(self, int64_t i, Lane *names, Lane *values) noexcept nogil:
        cdef const Extent *at = &self.starts[i]
        names.lengths = self.header_keys.lengths + at.headers
        names.data = self.header_keys.data + at.header_keys
        values.lengths = self.header_values.lengths + at.headers
        values.data = self.header_values.data + at.header_values

    cdef inline void measure_headers(self, int64_t i, Extent *size) noexcept:
        size.headers += self.header_counts[i]
        size.header_keys += self.starts[i + 1].header_keys - self.starts[i].header_keys
        size.header_values += self.starts[i + 1].header_values - self.starts[i].header_values

    cdef inline void copy_headers(self, int64_t i, Sink *sink) noexcept:
        cdef Lane names, values
        self.find_headers(i, &names, &values)
        put_header_count(sink, self.header_counts[i])
        for _ in range(self.header_counts[i]):
            put(&sink.header_keys, take(&names))
            put(&sink.header_values, take(&values))


cdef inline int32_t entry(const int32_t *column, int64_t i) noexcept:
    return SAME if column == NULL else column[i]


cdef View view_of(columns, bint answer=False):
    cdef View view = unindexed_view_of(columns, answer)
    view.index()
    return view


cdef View unindexed_view_of(columns, bint answer=False):
    cdef View view = View.__new__(View)
    view.fields = [
        columns.count,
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
    ]
    view.count = view.fields[COUNT]
    view.check(answer)
    return view


def validate(records):
    unindexed_view_of(records).check_header_keys()


def split_column(bytes lengths not None, bytes data not None):
    cdef int64_t count = len(lengths) // 4
    check_contents("contents", data, checked_sum("lengths", lengths, count, NULL_LENGTH))
    cdef Lane lane = Lane(<int32_t *>start_of(lengths), start_of(data))
    cdef list items = []
    cdef Span item
    for _ in range(count):
        item = take(&lane)
        items.append(None if item.length < 0 else copy_of(item))
    return items


def pack_column(items):
    cdef list own = list(items)  # So that nothing can change between measuring and writing.
    cdef int64_t i, size = 0
    for i, item in enumerate(own):
        if type(item) is not bytes:
            if item is None or (type(item) is int and item == SAME):
                continue
            if not isinstance(item, (bytes, bytearray, memoryview)):
                raise TypeError(f"expected bytes or None, not {type(item).__name__}")
            item = own[i] = bytes(memoryview(item))
        if PyBytes_GET_SIZE(item) > INT32_MAX:
            raise OverflowError("a key or value must be smaller than 2 GiB")
        size += PyBytes_GET_SIZE(item)
    cdef bytes lengths = unwritten(len(own) * 4), data = unwritten(size)
    cdef Lane lane = Lane(<int32_t *>start_of(lengths), start_of(data))
    for item in own:
        if type(item) is bytes:
            put(&lane, Span(start_of(<bytes>item), PyBytes_GET_SIZE(item)))
        else:
            put(&lane, Span(NULL, NULL_LENGTH if item is None else SAME))
    return lengths, data


def total(bytes lengths not None, int64_t start, int64_t stop):
    if not 0 <= start <= stop <= len(lengths) // 4:
        raise MalformedColumns("a column of lengths is too short")
    cdef const int32_t *numbers = <int32_t *>start_of(lengths)
    cdef int64_t i, size = 0
    for i in range(start, stop):
        size += stored(numbers[i])
    return size


def empty_to_null(bytes lengths not None):
    cdef int64_t i, count = len(lengths) // 4
    cdef bytes result = unwritten(count * 4)
    cdef const int32_t *old = <int32_t *>start_of(lengths)
    cdef int32_t *new = <int32_t *>start_of(result)
    for i in range(count):
        new[i] = old[i] if old[i] else NULL_LENGTH
    return result
