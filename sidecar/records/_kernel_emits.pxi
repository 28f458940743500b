# Resolving an answer against its batch, and sharing the result among partitions.

cdef list shared_fields(const int32_t *column, View parts, View batch, bint in_order):
    """The fields that already hold one part of every emit, if any do, to be used without a copy."""
    cdef int64_t i, same = 0
    for i in range(parts.count):
        same += entry(column, i) == SAME
    if same == 0:
        return parts.fields
    return batch.fields if in_order and same == parts.count else None


cdef bint is_forwarded_whole(View batch, const int32_t *indexes, View parts) noexcept:
    if indexes == NULL or parts.count != batch.count or parts.timestamps or parts.header_counts:
        return False
    cdef bint in_order = not (parts.keys.lengths or parts.values.lengths)
    cdef int64_t i
    for i in range(parts.count):
        in_order &= indexes[i] == i
    return in_order


def resolve(records, bytes sources not None, answer, int64_t max_bytes):
    if answer.count * RECORD_OVERHEAD > max_bytes:
        raise EmitsTooLarge(max_bytes)  # Empty columns can claim any count at no cost.
    cdef View batch = unindexed_view_of(records)
    cdef View parts = unindexed_view_of(answer, True)
    parts.check_header_keys()
    cdef const int32_t *indexes = NULL
    if len(sources):
        checked_sum("sources", sources, parts.count, -1)
        indexes = <int32_t *>start_of(sources)

    if is_forwarded_whole(batch, indexes, parts) and records.nbytes <= max_bytes:
        return None
    batch.index()
    parts.index()
    cdef Extent size = parts.starts[parts.count]
    cdef bint in_order = parts.count == batch.count, retimed = False
    cdef int64_t i, index, timestamp
    for i in range(parts.count):
        index = -1 if indexes == NULL else indexes[i]
        timestamp = SAME if parts.timestamps == NULL else parts.timestamps[i]
        if index >= batch.count:
            raise MalformedColumns(f"emit {i} names record {index} of a batch of {batch.count}")
        if index < 0 and entry(parts.values.lengths, i) == SAME:
            raise MalformedColumns(f"emit {i} has neither a value nor a source to take one from")
        if timestamp < SAME:
            raise MalformedColumns(f"emit {i} has a negative timestamp")
        in_order &= index == i
        retimed |= timestamp != SAME
        if index < 0:
            continue
        if entry(parts.keys.lengths, i) == SAME:
            size.keys += stored(batch.keys.lengths[index])
        if entry(parts.values.lengths, i) == SAME:
            size.values += stored(batch.values.lengths[index])
        if entry(parts.header_counts, i) == SAME:
            batch.measure_headers(index, &size)
    if nbytes(&size) > max_bytes:
        raise EmitsTooLarge(max_bytes)

    cdef list keys = shared_fields(parts.keys.lengths, parts, batch, in_order)
    cdef list values = shared_fields(parts.values.lengths, parts, batch, in_order)
    cdef list headers = shared_fields(parts.header_counts, parts, batch, in_order)
    cdef list whole = batch.fields
    if in_order and not retimed:
        if not parts.count or (keys is whole and values is whole and headers is whole):
            return None
    if keys is not None:
        size.keys = 0
    if values is not None:
        size.values = 0
    if headers is not None:
        size.headers = size.header_keys = size.header_values = 0

    cdef Sink sink
    cdef list fields = open_sink(&sink, &size)
    for i in range(parts.count):
        index = -1 if indexes == NULL else indexes[i]
        timestamp = SAME if parts.timestamps == NULL else parts.timestamps[i]
        if timestamp == SAME:
            timestamp = -1 if index < 0 else batch.timestamps[index]
        put_place(&sink, -1 if index < 0 else batch.offsets[index], timestamp)
        if keys is None:
            if entry(parts.keys.lengths, i) != SAME:
                put(&sink.keys, parts.key(i))
            elif index >= 0:
                put(&sink.keys, batch.key(index))
            else:
                put(&sink.keys, Span(NULL, NULL_LENGTH))
        if values is None:
            if entry(parts.values.lengths, i) != SAME:
                put(&sink.values, parts.value(i))
            else:
                put(&sink.values, batch.value(index))
        if headers is None:
            if entry(parts.header_counts, i) != SAME:
                parts.copy_headers(i, &sink)
            elif index >= 0:
                batch.copy_headers(index, &sink)
            else:
                put_header_count(&sink, 0)

    if keys is not None:
        fields[KEY_LENGTHS], fields[KEYS] = keys[KEY_LENGTHS], keys[KEYS]
    if values is not None:
        fields[VALUE_LENGTHS], fields[VALUES] = values[VALUE_LENGTHS], values[VALUES]
    if headers is not None:
        fields[HEADER_COUNTS:KEYS] = headers[HEADER_COUNTS:KEYS]
        fields[HEADER_KEYS:] = headers[HEADER_KEYS:]
    return tuple(fields)


cdef struct Group:
    Extent size
    Sink sink


def partition(records, int32_t partitions, int32_t unkeyed):
    if not 0 <= unkeyed < partitions:
        raise ValueError(f"there is no partition {unkeyed} among {partitions}")
    cdef View view = unindexed_view_of(records)
    cdef Lane keys = view.keys
    cdef Span key
    cdef bytes scratch = unwritten(view.count * 4)
    cdef int32_t *numbers = <int32_t *>start_of(scratch)
    cdef bint together = view.count > 0
    cdef int64_t i
    for i in range(view.count):
        key = take(&keys)
        if key.length < 0:
            numbers[i] = unkeyed
        else:
            numbers[i] = (hash_key(key) & 0x7FFFFFFFU) % <uint32_t>partitions
        together &= numbers[i] == numbers[0]
    if together:
        return numbers[0]

    view.index()
    cdef Group *groups = <Group *>resized(NULL, partitions * sizeof(Group))
    cdef Group *group
    cdef dict result = {}
    try:
        memset(groups, 0, partitions * sizeof(Group))
        for i in range(view.count):
            group = &groups[numbers[i]]
            group.size.records += 1
            group.size.keys += stored(view.keys.lengths[i])
            group.size.values += stored(view.values.lengths[i])
            view.measure_headers(i, &group.size)
        for i in range(partitions):
            if groups[i].size.records:
                result[i] = tuple(open_sink(&groups[i].sink, &groups[i].size))
        for i in range(view.count):
            group = &groups[numbers[i]]
            put_place(&group.sink, view.offsets[i], view.timestamps[i])
            put(&group.sink.keys, view.key(i))
            put(&group.sink.values, view.value(i))
            view.copy_headers(i, &group.sink)
    finally:
        PyMem_Free(groups)
    return result


def cut_points(records, int64_t max_bytes):
    cdef View view = view_of(records)
    cdef int64_t i, run_start = 0
    cdef list cuts = []
    for i in range(1, view.count):
        if nbytes(&view.starts[i + 1]) - run_start > max_bytes:
            cuts.append(i)
            run_start = nbytes(&view.starts[i])
    return cuts
