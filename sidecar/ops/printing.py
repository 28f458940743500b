"""Records as lines: for a person to read, or as the JSON that `flow send` takes back."""

import base64
import json
from datetime import UTC, datetime, timedelta

from sidecar.ops.message import Message
from sidecar.text.terminal import printable

_EPOCH = datetime.fromtimestamp(0, UTC)


def as_line(message: Message) -> str:
    """`partition@offset  time  key  [headers]  value`, with nothing that can steer a terminal."""
    parts = [f"{message.partition}@{message.offset}", _time(message.timestamp), _shown(message.key)]
    if message.headers:
        headers = (f"{printable(name)}={_shown(value)}" for name, value in message.headers)
        parts.append(f"[{', '.join(headers)}]")
    if message.decoded:
        schema_id, value = message.decoded
        return "  ".join([*parts, f"(schema {schema_id}) {_json(value)}"])
    return "  ".join([*parts, _shown(message.value)])


def as_json(message: Message) -> str:
    document = {
        "partition": message.partition,
        "offset": message.offset,
        "timestamp": message.timestamp,
        **_field("key", message.key),
        "headers": [{"key": name, **_field("value", value)} for name, value in message.headers],
        **_field("value", message.value),
    }
    if message.decoded:
        document |= {"schema_id": message.decoded.schema_id, "decoded": message.decoded.value}
    return _json(document)


def _json(document: object) -> str:
    text = json.dumps(document, ensure_ascii=False)
    # JSON itself escapes only the first 32 control characters.
    return text if text.isprintable() else json.dumps(document)


def _shown(data: bytes | None) -> str:
    if data is None:
        return "(null)"
    return printable(data) or "(empty)"


def _field(name: str, data: bytes | None) -> dict[str, str | None]:
    if data is None:
        return {name: None}
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(data).decode()}


def _time(milliseconds: int) -> str:
    if milliseconds < 0:
        return "(no time)"
    try:
        moment = _EPOCH + timedelta(milliseconds=milliseconds)
    except OverflowError:
        return str(milliseconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
