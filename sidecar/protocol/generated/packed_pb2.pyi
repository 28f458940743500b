from sidecar.protocol.generated import ankka_pb2 as _ankka_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Columns(_message.Message):
    __slots__ = ("count", "offsets", "timestamps", "key_lengths", "value_lengths", "header_counts", "header_key_lengths", "header_value_lengths", "keys", "values", "header_keys", "header_values")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMPS_FIELD_NUMBER: _ClassVar[int]
    KEY_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    VALUE_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    HEADER_COUNTS_FIELD_NUMBER: _ClassVar[int]
    HEADER_KEY_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    HEADER_VALUE_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    HEADER_KEYS_FIELD_NUMBER: _ClassVar[int]
    HEADER_VALUES_FIELD_NUMBER: _ClassVar[int]
    count: int
    offsets: _containers.RepeatedScalarFieldContainer[int]
    timestamps: _containers.RepeatedScalarFieldContainer[int]
    key_lengths: _containers.RepeatedScalarFieldContainer[int]
    value_lengths: _containers.RepeatedScalarFieldContainer[int]
    header_counts: _containers.RepeatedScalarFieldContainer[int]
    header_key_lengths: _containers.RepeatedScalarFieldContainer[int]
    header_value_lengths: _containers.RepeatedScalarFieldContainer[int]
    keys: bytes
    values: bytes
    header_keys: bytes
    header_values: bytes
    def __init__(self, count: _Optional[int] = ..., offsets: _Optional[_Iterable[int]] = ..., timestamps: _Optional[_Iterable[int]] = ..., key_lengths: _Optional[_Iterable[int]] = ..., value_lengths: _Optional[_Iterable[int]] = ..., header_counts: _Optional[_Iterable[int]] = ..., header_key_lengths: _Optional[_Iterable[int]] = ..., header_value_lengths: _Optional[_Iterable[int]] = ..., keys: _Optional[bytes] = ..., values: _Optional[bytes] = ..., header_keys: _Optional[bytes] = ..., header_values: _Optional[bytes] = ...) -> None: ...

class ToProcess(_message.Message):
    __slots__ = ("start", "batch", "stop", "batches", "drain", "offer")
    START_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    DRAIN_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    start: _ankka_pb2.Start
    batch: Batch
    stop: _ankka_pb2.Stop
    batches: Batches
    drain: Drain
    offer: Offer
    def __init__(self, start: _Optional[_Union[_ankka_pb2.Start, _Mapping]] = ..., batch: _Optional[_Union[Batch, _Mapping]] = ..., stop: _Optional[_Union[_ankka_pb2.Stop, _Mapping]] = ..., batches: _Optional[_Union[Batches, _Mapping]] = ..., drain: _Optional[_Union[Drain, _Mapping]] = ..., offer: _Optional[_Union[Offer, _Mapping]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("features", "batch_time_ms")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    BATCH_TIME_MS_FIELD_NUMBER: _ClassVar[int]
    features: _containers.RepeatedScalarFieldContainer[str]
    batch_time_ms: int
    def __init__(self, features: _Optional[_Iterable[str]] = ..., batch_time_ms: _Optional[int] = ...) -> None: ...

class Drain(_message.Message):
    __slots__ = ("inlet", "partition", "timeout_ms")
    INLET_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    inlet: str
    partition: int
    timeout_ms: int
    def __init__(self, inlet: _Optional[str] = ..., partition: _Optional[int] = ..., timeout_ms: _Optional[int] = ...) -> None: ...

class Batches(_message.Message):
    __slots__ = ("batches",)
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    batches: _containers.RepeatedCompositeFieldContainer[Batch]
    def __init__(self, batches: _Optional[_Iterable[_Union[Batch, _Mapping]]] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("batch_id", "inlet", "partition", "records", "entries", "timer")
    BATCH_ID_FIELD_NUMBER: _ClassVar[int]
    INLET_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    TIMER_FIELD_NUMBER: _ClassVar[int]
    batch_id: int
    inlet: str
    partition: int
    records: Columns
    entries: _containers.RepeatedCompositeFieldContainer[Entries]
    timer: str
    def __init__(self, batch_id: _Optional[int] = ..., inlet: _Optional[str] = ..., partition: _Optional[int] = ..., records: _Optional[_Union[Columns, _Mapping]] = ..., entries: _Optional[_Iterable[_Union[Entries, _Mapping]]] = ..., timer: _Optional[str] = ...) -> None: ...

class Entries(_message.Message):
    __slots__ = ("name", "entries")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    name: str
    entries: Columns
    def __init__(self, name: _Optional[str] = ..., entries: _Optional[_Union[Columns, _Mapping]] = ...) -> None: ...

class FromProcess(_message.Message):
    __slots__ = ("ready", "answer", "fail", "answers")
    READY_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    FAIL_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    ready: Ready
    answer: Answer
    fail: Fail
    answers: Answers
    def __init__(self, ready: _Optional[_Union[Ready, _Mapping]] = ..., answer: _Optional[_Union[Answer, _Mapping]] = ..., fail: _Optional[_Union[Fail, _Mapping]] = ..., answers: _Optional[_Union[Answers, _Mapping]] = ...) -> None: ...

class Answers(_message.Message):
    __slots__ = ("answers", "fails")
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    FAILS_FIELD_NUMBER: _ClassVar[int]
    answers: _containers.RepeatedCompositeFieldContainer[Answer]
    fails: _containers.RepeatedCompositeFieldContainer[Fail]
    def __init__(self, answers: _Optional[_Iterable[_Union[Answer, _Mapping]]] = ..., fails: _Optional[_Iterable[_Union[Fail, _Mapping]]] = ...) -> None: ...

class Ready(_message.Message):
    __slots__ = ("features",)
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, features: _Optional[_Iterable[str]] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("batch_id", "emits", "ack", "ack_first", "changes")
    BATCH_ID_FIELD_NUMBER: _ClassVar[int]
    EMITS_FIELD_NUMBER: _ClassVar[int]
    ACK_FIELD_NUMBER: _ClassVar[int]
    ACK_FIRST_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    batch_id: int
    emits: _containers.RepeatedCompositeFieldContainer[Emits]
    ack: bool
    ack_first: int
    changes: _containers.RepeatedCompositeFieldContainer[Changes]
    def __init__(self, batch_id: _Optional[int] = ..., emits: _Optional[_Iterable[_Union[Emits, _Mapping]]] = ..., ack: _Optional[bool] = ..., ack_first: _Optional[int] = ..., changes: _Optional[_Iterable[_Union[Changes, _Mapping]]] = ...) -> None: ...

class Changes(_message.Message):
    __slots__ = ("name", "sources", "parts")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    sources: _containers.RepeatedScalarFieldContainer[int]
    parts: Columns
    def __init__(self, name: _Optional[str] = ..., sources: _Optional[_Iterable[int]] = ..., parts: _Optional[_Union[Columns, _Mapping]] = ...) -> None: ...

class Emits(_message.Message):
    __slots__ = ("outlet", "sources", "parts")
    OUTLET_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    outlet: str
    sources: _containers.RepeatedScalarFieldContainer[int]
    parts: Columns
    def __init__(self, outlet: _Optional[str] = ..., sources: _Optional[_Iterable[int]] = ..., parts: _Optional[_Union[Columns, _Mapping]] = ...) -> None: ...

class Fail(_message.Message):
    __slots__ = ("batch_id", "message", "offset", "trace", "retry_after_ms")
    BATCH_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    batch_id: int
    message: str
    offset: int
    trace: str
    retry_after_ms: int
    def __init__(self, batch_id: _Optional[int] = ..., message: _Optional[str] = ..., offset: _Optional[int] = ..., trace: _Optional[str] = ..., retry_after_ms: _Optional[int] = ...) -> None: ...
