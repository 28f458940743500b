# cython: language_level=3, infer_types=True, binding=True
"""What the SDK does for every record, compiled.

Each function here takes the commonest case alone, and hands the rest to the plain Python code,
which also does everything when this module is not built. The classes stay plain Python too: their
`__slots__` are reached by offset, which is also how a frozen `Record` gets filled in.
"""

from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from types import MemberDescriptorType

from sidecar.records import RECORD_OVERHEAD

cdef extern from *:
    """
    #include <structmember.h>
    #define member_offset(descriptor) (((PyMemberDescrObject *)(descriptor))->d_member->offset)
    """
    Py_ssize_t member_offset(object descriptor)
    object PyType_GenericAlloc(PyTypeObject *cls, Py_ssize_t items)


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


cdef inline object allocate(type cls):
    return PyType_GenericAlloc(<PyTypeObject *>cls, 0)


def records(type Record, delivery, offsets, timestamps, list keys, list values):
    at_key, at_value = slot(Record, "key"), slot(Record, "value")
    at_offset, at_timestamp = slot(Record, "offset"), slot(Record, "timestamp_ms")
    at_delivery, at_index = slot(Record, "_delivery"), slot(Record, "_index")
    at_tombstone, at_headers = slot(Record, "tombstone"), slot(Record, "_headers")
    cdef Py_ssize_t index
    made = []
    for index in range(len(values)):
        record, value = allocate(Record), values[index]
        fill(record, at_key, keys[index])
        fill(record, at_value, b"" if value is None else value)
        fill(record, at_tombstone, value is None)
        fill(record, at_offset, offsets[index])
        fill(record, at_timestamp, timestamps[index])
        fill(record, at_delivery, delivery)
        fill(record, at_index, index)
        fill(record, at_headers, None)
        made.append(record)
    return made


def emitter(general, type Record, type Emit, tuple UNCHANGED):
    """`Outlet.emit`, quick for a delivered record as it is or with a new value."""
    KEEP = UNCHANGED[0]
    cdef Py_ssize_t at_headers = slot(Record, "_headers"), at_outlet = slot(Emit, "outlet")
    cdef Py_ssize_t at_source = slot(Emit, "_source"), at_changes = slot(Emit, "_changes")

    def emit(
        self, record=None, *, value=None, key=KEEP, headers=None, timestamp_ms=None, tombstone=False
    ):
        if (
            type(record) is Record
            and peek(record, at_headers) == <PyObject *>None
            and (value is None or type(value) is bytes)
            and key is KEEP
            and headers is None
            and timestamp_ms is None
            and tombstone is False
        ):
            made = allocate(Emit)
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


def add_all(answer, emits, type Record, type Emit, tuple UNCHANGED):
    """`answer.add` for each, quick for what `emitter` is quick to make."""
    at_outlet, at_source = slot(Emit, "outlet"), slot(Emit, "_source")
    at_changes = slot(Emit, "_changes")
    at_delivery, at_index = slot(Record, "_delivery"), slot(Record, "_index")
    cdef dict sources_by_outlet = answer._sources, changes_by_outlet = answer._changes
    cdef int64_t room = answer._room, overhead = RECORD_OVERHEAD, size
    cdef list sources
    delivery = answer._delivery
    for emit in emits:
        if type(emit) is Emit and peek(emit, at_outlet) and peek(emit, at_changes):
            outlet, changes = <object>peek(emit, at_outlet), <object>peek(emit, at_changes)
            record = <object>peek(emit, at_source) if peek(emit, at_source) else None
            size = 0 if changes is UNCHANGED else new_value_size(changes, UNCHANGED[0])
            sources = sources_by_outlet.get(outlet)
            if (
                sources is not None
                and 0 <= size <= room - overhead
                and type(record) is Record
                and peek(record, at_delivery) == <PyObject *>delivery
                and peek(record, at_index)
            ):
                if changes is not UNCHANGED:
                    changes_by_outlet[outlet][len(sources)] = changes
                sources.append(<object>peek(record, at_index))
                room -= overhead + size
                continue
        answer._room = room
        answer.add(emit)
        room = answer._room
    answer._room = room


cdef int64_t new_value_size(object changes, object KEEP) except -2:
    """-1 unless the value is the only part that takes room."""
    if changes is None:
        return -1
    key, value, headers, _ = changes
    return len(<bytes>value) if type(value) is bytes and key is KEEP and headers is KEEP else -1
