# cython: language_level=3, infer_types=True, binding=True, auto_pickle=False
"""What the SDK does for every record, compiled.

Each function here takes the commonest case alone, and hands the rest to the plain Python code,
which also does everything when this module is not built. `Emit` stays a plain Python class, whose
`__slots__` are reached by offset.
"""

cimport cython
from cpython cimport array
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.list cimport PyList_Append, PyList_GET_ITEM, PyList_GET_SIZE, PyList_GetItem, PyList_Size
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.time cimport monotonic
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from types import MemberDescriptorType

from sidecar.records import RECORD_OVERHEAD, MalformedColumns
from sidecar.sdk._unused_emits import dropped

cdef extern from *:
    """
    #include <structmember.h>
    #define member_offset(descriptor) (((PyMemberDescrObject *)(descriptor))->d_member->offset)
    """
    Py_ssize_t member_offset(object descriptor)
    object PyType_GenericAlloc(PyTypeObject *cls, Py_ssize_t items)
    Py_ssize_t Py_REFCNT(PyObject *each)
    bint PyGen_CheckExact(object each)
    # 1 with what was yielded, or 0 with what was returned. Either is a new reference.
    int PyIter_Send(object generator, object value, PyObject **result) except -1

cdef tuple NO_ARGUMENTS = ()


@cython.final
@cython.internal
@cython.no_gc
cdef class Buffers:
    """A batch's columns, whose lengths have been checked."""

    cdef bytes offsets, timestamps, key_lengths, value_lengths, keys, values


cdef inline int64_t int64_at(bytes column, Py_ssize_t index) noexcept:
    return (<int64_t *>PyBytes_AS_STRING(column))[index]


cdef inline int32_t int32_at(bytes column, Py_ssize_t index) noexcept:
    return (<int32_t *>PyBytes_AS_STRING(column))[index]


cdef inline bytes copy_of(bytes data, int64_t at, int32_t length):
    return PyBytes_FromStringAndSize(PyBytes_AS_STRING(data) + at, length)


cdef class RecordSlots:
    """`_record._Slots`, except that a delivered record makes each part only when it is read."""

    cdef public object _delivery, _headers
    cdef readonly Py_ssize_t _index
    # Where its parts are, until it is detached. After that they are all in `own_key` and the rest.
    cdef Buffers buffers
    cdef int64_t key_at, value_at
    cdef object own_key, own_value, own_offset, own_timestamp, own_tombstone

    cdef int detach(self) except -1:
        if self.buffers is not None:
            self.own_key, self.own_value = self.key, self.value
            self.own_offset, self.own_timestamp = self.offset, self.timestamp_ms
            self.own_tombstone, self.buffers = self.tombstone, None
        return 0

    @property
    def key(self):
        if self.own_key is None and self.buffers is not None:
            length = int32_at(self.buffers.key_lengths, self._index)
            if length >= 0:
                self.own_key = copy_of(self.buffers.keys, self.key_at, length)
        return self.own_key

    @key.setter
    def key(self, key):
        self.detach()
        self.own_key = key

    @property
    def value(self):
        if self.own_value is None and self.buffers is not None:
            length = max(int32_at(self.buffers.value_lengths, self._index), 0)
            self.own_value = copy_of(self.buffers.values, self.value_at, length)
        return self.own_value

    @value.setter
    def value(self, value):
        self.detach()
        self.own_value = value

    @property
    def offset(self):
        if self.buffers is None:
            return self.own_offset
        return int64_at(self.buffers.offsets, self._index)

    @offset.setter
    def offset(self, offset):
        self.detach()
        self.own_offset = offset

    @property
    def timestamp_ms(self):
        if self.buffers is None:
            return self.own_timestamp
        return int64_at(self.buffers.timestamps, self._index)

    @timestamp_ms.setter
    def timestamp_ms(self, timestamp_ms):
        self.detach()
        self.own_timestamp = timestamp_ms

    @property
    def tombstone(self):
        if self.buffers is None:
            return self.own_tombstone
        return int32_at(self.buffers.value_lengths, self._index) < 0

    @tombstone.setter
    def tombstone(self, tombstone):
        self.detach()
        self.own_tombstone = tombstone


def add_records(made, type Record, delivery, columns):
    cdef Buffers buffers = Buffers.__new__(Buffers)
    buffers.offsets, buffers.timestamps = columns.offsets, columns.timestamps
    buffers.key_lengths, buffers.keys = columns.key_lengths, columns.keys
    buffers.value_lengths, buffers.values = columns.value_lengths, columns.values
    cdef Py_ssize_t index, count = len(buffers.offsets) // 8
    cdef int64_t key_at = 0, value_at = 0
    cdef RecordSlots record
    if not (
        len(buffers.timestamps) == 8 * count
        and len(buffers.key_lengths) == len(buffers.value_lengths) == 4 * count
    ):
        raise MalformedColumns("the columns hold different numbers of records")
    for index in range(count):
        record = (<PyTypeObject *>Record).tp_new(Record, <PyObject *>NO_ARGUMENTS, NULL)
        record._delivery, record._index, record.buffers = delivery, index, buffers
        record.key_at, record.value_at = key_at, value_at
        key_at += max(int32_at(buffers.key_lengths, index), 0)
        value_at += max(int32_at(buffers.value_lengths, index), 0)
        if key_at > len(buffers.keys) or value_at > len(buffers.values):
            record.buffers = None
            raise MalformedColumns("the lengths come to more than the keys or values")
        PyList_Append(made, record)


def detach_kept(records):
    """Give its own parts to each record that something besides this list refers to."""
    cdef Py_ssize_t index
    cdef PyObject *each
    for index in range(PyList_Size(records)):
        each = PyList_GET_ITEM(records, index)
        if Py_REFCNT(each) > 1:
            (<RecordSlots?>each).detach()


@cython.final
cdef class Loop:
    """`WatchedRecords.__iter__`."""

    cdef object records, current
    cdef Py_ssize_t taken

    def __cinit__(self, records):
        PyList_Size(records)  # It raises for anything but a list.
        self.records = records

    def __iter__(self):
        return self

    def __next__(self):
        if self.records is None or self.taken >= PyList_GET_SIZE(self.records):
            self.records = self.current = None
            raise StopIteration
        self.current = <object>PyList_GET_ITEM(self.records, self.taken)
        self.taken += 1
        return self.current

    def close(self):
        self.records = self.current = None

    def __del__(self):
        if self.records is not None and self.taken:
            self.records.note_left(self.current, 1)


cdef class Watched:
    """`_emit._Watched`."""

    cdef public bint _is_used

    def __del__(self):
        if not self._is_used:
            dropped(getattr(self, "outlet", ""), 0)


cdef Py_ssize_t slot(type cls, str name) except -1:
    descriptor = getattr(cls, name)
    if type(descriptor) is not MemberDescriptorType:
        raise TypeError(f"{cls.__name__}.{name} is not a slot")
    return member_offset(descriptor)


cdef inline PyObject *peek(object owner, Py_ssize_t at) noexcept:
    """NULL if the slot is empty. `owner` must be of the class that gave the offset."""
    return (<PyObject **>(<char *><PyObject *>owner + at))[0]


cdef inline void fill(object new, Py_ssize_t at, object value) noexcept:
    Py_INCREF(value)
    (<PyObject **>(<char *><PyObject *>new + at))[0] = <PyObject *>value


cdef inline bint has_kept_headers(record) noexcept:
    """Only a delivered record has None there."""
    return isinstance(record, RecordSlots) and (<RecordSlots>record)._headers is None


def emitter(general, type Record, type Emit, tuple UNCHANGED):
    """`Outlet.emit`, quick for a delivered record as it is or with a new value."""
    KEEP = UNCHANGED[0]
    cdef Py_ssize_t at_outlet = slot(Emit, "outlet")
    cdef Py_ssize_t at_source = slot(Emit, "_source"), at_changes = slot(Emit, "_changes")

    def emit(
        self, record=None, *, value=None, key=KEEP, headers=None, timestamp_ms=None, tombstone=False
    ):
        if (
            type(record) is Record
            and has_kept_headers(record)
            and (value is None or type(value) is bytes)
            and key is KEEP
            and headers is None
            and timestamp_ms is None
            and tombstone is False
        ):
            made = PyType_GenericAlloc(<PyTypeObject *>Emit, 0)
            fill(made, at_outlet, self.name)
            fill(made, at_source, record)
            fill(made, at_changes, UNCHANGED if value is None else (KEEP, value, KEEP, KEEP))
            return made
        return general(
            self,
            record,
            value=value,
            key=key,
            headers=headers,
            timestamp_ms=timestamp_ms,
            tombstone=tombstone,
        )

    return emit


@cython.final
cdef class Adder:
    """`Answer.add`, quick for what `emitter` is quick to make. It keeps the answer's room in C."""

    cdef type Emit
    cdef tuple UNCHANGED
    cdef Py_ssize_t at_outlet, at_source, at_changes
    cdef object answer, delivery
    cdef dict sources, changes, owners
    cdef int64_t overhead, largest, room
    cdef int done
    cdef bint is_large

    def __cinit__(self, answer, type Emit, tuple UNCHANGED):
        self.Emit, self.UNCHANGED, self.overhead = Emit, UNCHANGED, RECORD_OVERHEAD
        self.at_outlet, self.at_source = slot(Emit, "outlet"), slot(Emit, "_source")
        self.at_changes = slot(Emit, "_changes")
        self.answer, self.delivery, self.done = answer, answer._delivery, answer.done
        self.sources, self.changes, self.owners = answer._sources, answer._changes, answer._owners
        self.largest = min(answer._limits.message_bytes, INT32_MAX)
        self.room, self.is_large = answer._room, answer.is_large

    def add_all(self, emits):
        for emit in emits:
            self.add(emit)
        self.answer._room = self.room

    def call_in_turn(self, run, handler, records, int end, gather, throw_into):
        """The loop of `RecordRun._call_in_turn`, quick for a generator or a single emit."""
        cdef PyObject *sent
        cdef bint has_yielded
        while self.done < min(end, <int>run._before) and not self.is_large:
            if monotonic() > <double>run._deadline and self.done:
                break
            result = handler(<object>PyList_GetItem(records, self.done))
            if PyGen_CheckExact(result):
                generator, has_yielded = result, True
                while has_yielded:
                    has_yielded = PyIter_Send(generator, None, &sent)
                    result = <object>sent
                    Py_DECREF(result)
                    if has_yielded:
                        try:
                            self.add(result)
                        except Exception as error:
                            throw_into(generator, error)
                            raise
            if type(result) is self.Emit:
                self.add(result)
            elif result is not None:
                self.in_python(gather, result)
            self.done += 1
            self.answer.done = self.done
        self.answer._room = self.room

    cdef int add(self, emit) except -1:
        cdef array.array sources
        cdef int64_t size
        if type(emit) is self.Emit and peek(emit, self.at_outlet) and peek(emit, self.at_changes):
            outlet = <object>peek(emit, self.at_outlet)
            changes = <object>peek(emit, self.at_changes)
            record = <object>peek(emit, self.at_source) if peek(emit, self.at_source) else None
            size = 0 if changes is self.UNCHANGED else new_value_size(changes, self.UNCHANGED[0])
            if (
                0 <= size <= min(self.largest, self.room - self.overhead)
                and isinstance(record, RecordSlots)
                and self.delivery is not None
                and (<RecordSlots>record)._delivery is self.delivery
            ):
                (<Watched>emit)._is_used = True
                sources = self.sources.get(outlet)
                if sources is None:
                    sources = self.answer._open(outlet)
                if changes is not self.UNCHANGED:
                    self.changes[outlet][len(sources)] = changes
                append(sources, <int>(<RecordSlots>record)._index)
                if self.owners is not None:
                    append(self.owners[outlet], self.done)
                self.room -= self.overhead + size
                return 0
        return self.in_python(self.answer.add, emit)

    cdef int in_python(self, function, argument) except -1:
        self.answer._room = self.room
        function(argument)
        self.room, self.is_large = self.answer._room, self.answer.is_large
        return 0


cdef inline int append(array.array numbers, int number) except -1:
    cdef Py_ssize_t count = len(numbers)
    array.resize_smart(numbers, count + 1)
    numbers.data.as_ints[count] = number
    return 0


cdef int64_t new_value_size(object changes, object KEEP) except -2:
    """-1 unless the value is the only part that takes room."""
    if changes is None:
        return -1
    key, value, headers, _ = changes
    return len(<bytes>value) if type(value) is bytes and key is KEEP and headers is KEEP else -1
