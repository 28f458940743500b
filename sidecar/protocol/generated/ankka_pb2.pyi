from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ConfigType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STRING: _ClassVar[ConfigType]
    INTEGER: _ClassVar[ConfigType]
    DOUBLE: _ClassVar[ConfigType]
    BOOLEAN: _ClassVar[ConfigType]
    DURATION: _ClassVar[ConfigType]
    MEMORY_SIZE: _ClassVar[ConfigType]
STRING: ConfigType
INTEGER: ConfigType
DOUBLE: ConfigType
BOOLEAN: ConfigType
DURATION: ConfigType
MEMORY_SIZE: ConfigType

class SidecarInfo(_message.Message):
    __slots__ = ("protocol_version", "sidecar_version")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    SIDECAR_VERSION_FIELD_NUMBER: _ClassVar[int]
    protocol_version: str
    sidecar_version: str
    def __init__(self, protocol_version: _Optional[str] = ..., sidecar_version: _Optional[str] = ...) -> None: ...

class Spec(_message.Message):
    __slots__ = ("protocol_version", "sdk", "streamlet")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    SDK_FIELD_NUMBER: _ClassVar[int]
    STREAMLET_FIELD_NUMBER: _ClassVar[int]
    protocol_version: str
    sdk: SdkInfo
    streamlet: StreamletDescriptor
    def __init__(self, protocol_version: _Optional[str] = ..., sdk: _Optional[_Union[SdkInfo, _Mapping]] = ..., streamlet: _Optional[_Union[StreamletDescriptor, _Mapping]] = ...) -> None: ...

class SdkInfo(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class StreamletDescriptor(_message.Message):
    __slots__ = ("name", "description", "inlets", "outlets", "config_parameters", "states", "timers", "tables")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    INLETS_FIELD_NUMBER: _ClassVar[int]
    OUTLETS_FIELD_NUMBER: _ClassVar[int]
    CONFIG_PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    TIMERS_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    inlets: _containers.RepeatedCompositeFieldContainer[Port]
    outlets: _containers.RepeatedCompositeFieldContainer[Port]
    config_parameters: _containers.RepeatedCompositeFieldContainer[ConfigParameter]
    states: _containers.RepeatedCompositeFieldContainer[State]
    timers: _containers.RepeatedCompositeFieldContainer[Timer]
    tables: _containers.RepeatedCompositeFieldContainer[Port]
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., inlets: _Optional[_Iterable[_Union[Port, _Mapping]]] = ..., outlets: _Optional[_Iterable[_Union[Port, _Mapping]]] = ..., config_parameters: _Optional[_Iterable[_Union[ConfigParameter, _Mapping]]] = ..., states: _Optional[_Iterable[_Union[State, _Mapping]]] = ..., timers: _Optional[_Iterable[_Union[Timer, _Mapping]]] = ..., tables: _Optional[_Iterable[_Union[Port, _Mapping]]] = ...) -> None: ...

class State(_message.Message):
    __slots__ = ("name", "ttl_ms")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    name: str
    ttl_ms: int
    def __init__(self, name: _Optional[str] = ..., ttl_ms: _Optional[int] = ...) -> None: ...

class Timer(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Port(_message.Message):
    __slots__ = ("name", "contract")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTRACT_FIELD_NUMBER: _ClassVar[int]
    name: str
    contract: Contract
    def __init__(self, name: _Optional[str] = ..., contract: _Optional[_Union[Contract, _Mapping]] = ...) -> None: ...

class Contract(_message.Message):
    __slots__ = ("format", "schema_name", "fingerprint")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_NAME_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    format: str
    schema_name: str
    fingerprint: str
    def __init__(self, format: _Optional[str] = ..., schema_name: _Optional[str] = ..., fingerprint: _Optional[str] = ...) -> None: ...

class ConfigParameter(_message.Message):
    __slots__ = ("key", "description", "type", "default_value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_VALUE_FIELD_NUMBER: _ClassVar[int]
    key: str
    description: str
    type: ConfigType
    default_value: str
    def __init__(self, key: _Optional[str] = ..., description: _Optional[str] = ..., type: _Optional[_Union[ConfigType, str]] = ..., default_value: _Optional[str] = ...) -> None: ...

class Problems(_message.Message):
    __slots__ = ("problems",)
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.RepeatedCompositeFieldContainer[Problem]
    def __init__(self, problems: _Optional[_Iterable[_Union[Problem, _Mapping]]] = ...) -> None: ...

class Problem(_message.Message):
    __slots__ = ("message",)
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    message: str
    def __init__(self, message: _Optional[str] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ToProcess(_message.Message):
    __slots__ = ("start", "batch", "stop")
    START_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    start: Start
    batch: Batch
    stop: Stop
    def __init__(self, start: _Optional[_Union[Start, _Mapping]] = ..., batch: _Optional[_Union[Batch, _Mapping]] = ..., stop: _Optional[_Union[Stop, _Mapping]] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("conversation_id", "pipeline", "streamlet", "config_json", "inlets", "outlets", "max_message_bytes")
    CONVERSATION_ID_FIELD_NUMBER: _ClassVar[int]
    PIPELINE_FIELD_NUMBER: _ClassVar[int]
    STREAMLET_FIELD_NUMBER: _ClassVar[int]
    CONFIG_JSON_FIELD_NUMBER: _ClassVar[int]
    INLETS_FIELD_NUMBER: _ClassVar[int]
    OUTLETS_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    conversation_id: str
    pipeline: str
    streamlet: str
    config_json: str
    inlets: _containers.RepeatedCompositeFieldContainer[PortBinding]
    outlets: _containers.RepeatedCompositeFieldContainer[PortBinding]
    max_message_bytes: int
    def __init__(self, conversation_id: _Optional[str] = ..., pipeline: _Optional[str] = ..., streamlet: _Optional[str] = ..., config_json: _Optional[str] = ..., inlets: _Optional[_Iterable[_Union[PortBinding, _Mapping]]] = ..., outlets: _Optional[_Iterable[_Union[PortBinding, _Mapping]]] = ..., max_message_bytes: _Optional[int] = ...) -> None: ...

class PortBinding(_message.Message):
    __slots__ = ("port", "topic")
    PORT_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    port: str
    topic: str
    def __init__(self, port: _Optional[str] = ..., topic: _Optional[str] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("batch_id", "inlet", "partition", "records")
    BATCH_ID_FIELD_NUMBER: _ClassVar[int]
    INLET_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    batch_id: int
    inlet: str
    partition: int
    records: _containers.RepeatedCompositeFieldContainer[InputRecord]
    def __init__(self, batch_id: _Optional[int] = ..., inlet: _Optional[str] = ..., partition: _Optional[int] = ..., records: _Optional[_Iterable[_Union[InputRecord, _Mapping]]] = ...) -> None: ...

class InputRecord(_message.Message):
    __slots__ = ("offset", "timestamp_ms", "record")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_MS_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    offset: int
    timestamp_ms: int
    record: Record
    def __init__(self, offset: _Optional[int] = ..., timestamp_ms: _Optional[int] = ..., record: _Optional[_Union[Record, _Mapping]] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ("key", "headers", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    headers: _containers.RepeatedCompositeFieldContainer[Header]
    value: bytes
    def __init__(self, key: _Optional[bytes] = ..., headers: _Optional[_Iterable[_Union[Header, _Mapping]]] = ..., value: _Optional[bytes] = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: bytes
    def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...

class Stop(_message.Message):
    __slots__ = ("reason",)
    REASON_FIELD_NUMBER: _ClassVar[int]
    reason: str
    def __init__(self, reason: _Optional[str] = ...) -> None: ...

class FromProcess(_message.Message):
    __slots__ = ("emit", "ack", "fail")
    EMIT_FIELD_NUMBER: _ClassVar[int]
    ACK_FIELD_NUMBER: _ClassVar[int]
    FAIL_FIELD_NUMBER: _ClassVar[int]
    emit: Emit
    ack: Ack
    fail: Fail
    def __init__(self, emit: _Optional[_Union[Emit, _Mapping]] = ..., ack: _Optional[_Union[Ack, _Mapping]] = ..., fail: _Optional[_Union[Fail, _Mapping]] = ...) -> None: ...

class Emit(_message.Message):
    __slots__ = ("batch_id", "outlet", "record")
    BATCH_ID_FIELD_NUMBER: _ClassVar[int]
    OUTLET_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    batch_id: int
    outlet: str
    record: Record
    def __init__(self, batch_id: _Optional[int] = ..., outlet: _Optional[str] = ..., record: _Optional[_Union[Record, _Mapping]] = ...) -> None: ...

class Ack(_message.Message):
    __slots__ = ("batch_id",)
    BATCH_ID_FIELD_NUMBER: _ClassVar[int]
    batch_id: int
    def __init__(self, batch_id: _Optional[int] = ...) -> None: ...

class Fail(_message.Message):
    __slots__ = ("batch_id", "error")
    BATCH_ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    batch_id: int
    error: Error
    def __init__(self, batch_id: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("message",)
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    message: str
    def __init__(self, message: _Optional[str] = ...) -> None: ...
