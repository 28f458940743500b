"""A small schema registry on loopback, with Confluent's REST API, and schemas to try it with."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from google.protobuf import message_factory

from sidecar.registry import protoc
from tests.support.certificates import Identity, save
from tests.support.contracts import flow

ID = {"name": "id", "type": "string"}
TOTAL = {"name": "total", "type": "long"}
NOTE = {"name": "note", "type": "string", "default": "none"}


def record(*fields, name="Order"):
    return {"type": "record", "name": name, "namespace": "shop", "fields": list(fields)}


ORDER, ORDER_WITH_NOTE = record(ID, TOTAL), record(ID, TOTAL, NOTE)
ORDER_JSON = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "title": "Order",
    "type": "object",
    "properties": {"id": {"type": "string"}, "total": {"type": "integer"}},
    "required": ["id"],
}
PROTOS = {
    "parts/money.proto": 'syntax = "proto3"; package shop; message Money { int64 cents = 1; }',
    "bill.proto": """syntax = "proto3"; package shop;
        import "parts/money.proto"; import "google/protobuf/timestamp.proto";
        message Refund { string id = 1; }
        message Books {
          message Bill { string id = 1; Money total = 2; google.protobuf.Timestamp at = 3; }
        }""",
}


def message_class(name, text=PROTOS["bill.proto"]):
    """As generated code has it, but in a pool of its own, so that tests can hold many versions."""
    image = protoc.compile_files({**PROTOS, "bill.proto": text}, "bill.proto")
    for file in image.file:
        file.ClearField("source_code_info")
    return message_factory.GetMessageClass(protoc.build_pool(image).FindMessageTypeByName(name))


class Answer(Exception):
    def __init__(self, status, code, message):
        self.status, self.body = status, {"error_code": code, "message": message}


class FakeRegistry:
    """It judges Avro schemas only. `before(method, path)` runs first, and may raise `Answer`.

    With `tls`, a folder, it writes ca.pem, client.pem and client.key there and demands them.
    """

    def __init__(self, authorization=None, tls=None):
        self.schemas, self.subjects, self.modes = [], {}, {}
        self.requests, self.artifacts = [], {}
        # Other names for ids, and the (subject, version) pairs that are soft-deleted.
        self.guids, self.global_ids, self.deleted = {}, {}, set()
        self.authorization = authorization
        self.before = lambda method, path: None
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self._server.handle_error = lambda *_: None  # A client that gave up.
        if tls:
            self._server.socket = _context(tls).wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, subject, schema, kind="AVRO", references=()):
        """Without any check. Gives the id."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        names = ("name", "subject", "version")
        references = [dict(zip(names, each, strict=True)) for each in references]
        return self._store(subject, {"schema": text, "schemaType": kind, "references": references})

    def _store(self, subject, entry):
        if entry not in self.schemas:
            self.schemas.append(entry)
        schema_id = self.schemas.index(entry) + 1
        if schema_id not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(schema_id)
        return schema_id

    def answer(self, method, path, headers, body, query):
        self.requests.append((method, path))
        given = headers.get("Authorization")
        if self.authorization and given != self.authorization:
            raise Answer(401, 401, f"not accepted: {given}")
        self.before(method, path)
        if path == "/apis/registry/v2/groups/default/artifacts":
            versions = self.artifacts.setdefault(headers["X-Registry-ArtifactId"], {})
            return {"version": versions.setdefault(body.decode(), headers["X-Registry-Version"])}
        if path.startswith("/apis/registry/v2/"):
            return self._by_global_id(path.split("/")[4:], query)
        steps = map(unquote, path.removeprefix("/apis/ccompat/v6").split("/")[1:])
        with self._lock:
            return self._route([method, *steps], json.loads(body or "{}"), query)

    def _by_global_id(self, steps, query):
        schema_id = self.global_ids.get(int(query.get("globalId") or steps[2]))
        found = [self.schemas[schema_id - 1]] if schema_id else []
        if steps == ["search", "artifacts"]:
            return {"artifacts": [{"type": each["schemaType"]} for each in found]}
        return [] if steps[-1] == "references" else found[0]["schema"].encode()

    def _route(self, request, body, query):
        match request:
            case ["GET", "schemas", "guids", guid] if guid in self.guids:
                return self.schemas[self.guids[guid] - 1]
            case ["GET", "schemas", "ids", number]:
                if not 0 < int(number) <= len(self.schemas):
                    raise Answer(404, 40403, "Schema not found")
                return self.schemas[int(number) - 1]
            case ["GET", "subjects", subject, "versions"]:
                return [version["version"] for version in self._versions(subject)]
            case ["GET", "subjects", subject, "versions", number]:
                if (subject, int(number)) in self.deleted and query.get("deleted") != "true":
                    raise Answer(404, 40402, "Version not found")
                return self._versions(subject)[int(number) - 1]
            case ["POST", "subjects", subject]:
                for version in self._versions(subject):
                    if body.items() <= version.items():
                        return version
                raise Answer(404, 40403, "Schema not found")
            case ["POST", "subjects", subject, "versions"]:
                if reasons := self._objections(subject, body):
                    raise Answer(409, 409, f"Schema is incompatible: {reasons}")
                return {"id": self._store(subject, body)}
            case ["POST", "compatibility", "subjects", subject, "versions", "latest"]:
                return {"is_compatible": not self._objections(subject, body)}
            case ["GET", "config"]:
                return {"compatibilityLevel": "BACKWARD"}
            case ["GET", "config", subject]:
                if subject not in self.modes:
                    raise Answer(404, 40408, "Subject has no mode of its own")
                return {"compatibilityLevel": self.modes[subject]}
            case ["PUT", "config", subject]:
                self.modes[subject] = body["compatibility"]
                return body
            case ["DELETE", "config", subject]:
                return self.modes.pop(subject)
        raise Answer(404, 404, "HTTP 404 Not Found")

    def _versions(self, subject):
        if subject not in self.subjects:
            raise Answer(404, 40401, "Subject not found")
        return [
            {**self.schemas[each - 1], "id": each, "version": number, "subject": subject}
            for number, each in enumerate(self.subjects[subject], 1)
        ]

    def _objections(self, subject, entry):
        mode = self.modes.get(subject, "BACKWARD")
        if entry["schemaType"] != "AVRO" or mode == "NONE":
            return []
        new, reasons = avro.schema.parse(entry["schema"]), []
        for each in self.subjects.get(subject, ()):
            old = avro.schema.parse(self.schemas[each - 1]["schema"])
            ways = {"BACKWARD": [(new, old)], "FORWARD": [(old, new)]}
            for pair in ways.get(mode.split("_")[0], [(new, old), (old, new)]):
                result = ReaderWriterCompatibilityChecker().get_compatibility(*pair)
                if result.compatibility is not SchemaCompatibilityType.compatible:
                    reasons += sorted(result.messages)
        return reasons


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        _, _, path, query, _ = urlsplit(self.path)
        try:
            status, answer = (
                200,
                self.server.registry.answer(
                    self.command, path, self.headers, body, dict(parse_qsl(query))
                ),
            )
        except Answer as refusal:
            status, answer = refusal.status, refusal.body
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass


def _context(folder):
    authority = Identity("authority")
    server, client = Identity("registry", authority), Identity("client", authority)
    save(folder / "client.pem", client.pem)
    save(folder / "client.key", client.key_pem("key-secret"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(save(folder / "server.pem", server.pem + server.key_pem()))
    context.load_verify_locations(save(folder / "ca.pem", authority.pem))
    context.verify_mode = ssl.CERT_REQUIRED
    return context


DOUBLER = """\
from pathlib import Path
from sidecar.sdk import AvroInlet, AvroOutlet, Streamlet

SCHEMA = Path(__file__).with_name("doubler.avsc")

class Doubler(Streamlet):
    name = "stage"
    orders = AvroInlet("in", schema_name="orders.v1", schema=SCHEMA)
    out = AvroOutlet("out", schema_name="doubled.v1", schema=SCHEMA)

    def process(self, batch):
        for record in batch:
            order = self.orders.decode(record)
            yield self.out.emit(record, value=order and {**order, "total": 2 * order["total"]})
"""


def write_doubler(project):
    """A streamlet with Avro ports, and its descriptor. Gives the path of its source."""
    project.write("doubler.avsc", ORDER_WITH_NOTE)
    source = project.write("doubler.py", DOUBLER)
    descriptor = project.folder / "descriptors" / "stage.json"
    assert flow("descriptor", source, "--output", descriptor).exit_code == 0
    return source
