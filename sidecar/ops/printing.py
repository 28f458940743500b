"""Records as lines: for a person to read, or as the JSON that `flow send` takes back."""

import base64
import json
from datetime import UTC, datetime, timedelta

from sidecar.ops.message import Message
from sidecar.text.terminal import printable

_EPOCH = datetime.fromtimestamp(0, UTC)


def as_line(message: Message) -> str:
    """`partition@offset  time  key  [headers]  value`, with nothing that can steer a terminal."""
    parts = [
        f"{message.partition}@{message.offset}",
        shown_time(message.timestamp),
        shown_bytes(message.key),
    ]
    if message.headers:
        headers = (f"{printable(name)}={shown_bytes(value)}" for name, value in message.headers)
        parts.append(f"[{', '.join(headers)}]")
    if message.decoded:
        schema_id, value = message.decoded
        return "  ".join([*parts, f"(schema {schema_id}) {json_line(value)}"])
    return "  ".join([*parts, shown_bytes(message.value)])


def as_json(message: Message) -> str:
    document = {
        "partition": message.partition,
        "offset": message.offset,
        "timestamp": message.timestamp,
        **json_field("key", message.key),
        "headers": [{"key": name, **json_field("value", value)} for name, value in message.headers],
        **json_field("value", message.value),
    }
    if message.decoded:
        document |= {"schema_id": message.decoded.schema_id, "decoded": message.decoded.value}
    return json_line(document)


def json_line(document: object) -> str:
    text = json.dumps(document, ensure_ascii=False)
    # JSON itself escapes only the first 32 control characters.
    return text if text.isprintable() else json.dumps(document)


def shown_bytes(data: bytes | None) -> str:
    if data is None:
        return "(null)"
    return printable(data) or "(empty)"


def json_field(name: str, data: bytes | None) -> dict[str, str | None]:
    if data is None:
        return {name: None}
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(data).decode()}


def shown_time(milliseconds: int) -> str:
    if milliseconds < 0:
        return "(no time)"
    try:
        moment = _EPOCH + timedelta(milliseconds=milliseconds)
    except OverflowError:
        return str(milliseconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
