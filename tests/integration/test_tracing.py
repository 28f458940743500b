"""A real sidecar's spans, as an OTLP receiver on loopback gets them."""

import gzip
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support.kafka import Record
from tests.support.scripted import choke_on_poison


class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.requests = []

    def Export(self, request, context):
        self.requests.append(request)
        return trace_service_pb2.ExportTraceServiceResponse()

    @property
    def spans(self):
        resources = [each for request in self.requests for each in request.resource_spans]
        return [span for each in resources for scope in each.scope_spans for span in scope.spans]


@pytest.fixture
def over_grpc():
    receiver, server = Receiver(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(receiver, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield receiver, f"http://127.0.0.1:{port}"
    server.stop(0)


@pytest.fixture
def over_http():
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
            receiver.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(body), None)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield receiver, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def attributes(thing):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in thing.attributes}


def traced(number):
    header = f"00-{number:032x}-{number:016x}-01"
    return Record("secret-value", "secret-key", [("other", "secret"), ("traceparent", header)])


def test_a_batch_is_a_span_with_links_and_no_data_and_a_stop_flushes_it(
    new_stage, scripted, over_grpc
):
    stage, (receiver, endpoint) = new_stage(inlets={"in": 2}), over_grpc
    malformed = [Record("x", headers=[("traceparent", each)]) for each in (b"\xffsecret", None)]
    stage.send(["plain", traced(1), traced(1), *malformed, *map(traced, range(2, 9))], partition=0)
    stage.send(["fine", "poison"], partition=1)
    scripted(stage.port, choke_on_poison)
    sidecar = stage.start_sidecar(
        OTEL_EXPORTER_OTLP_ENDPOINT=endpoint,
        OTEL_BSP_SCHEDULE_DELAY=3_600_000,
        OTEL_SPAN_LINK_COUNT_LIMIT=4,
    )
    sidecar.wait_for_stall(1)
    stage.wait_until_committed({0: 12})
    assert receiver.spans == []
    assert sidecar.child.stop() == 0

    by_partition = {attributes(s)["messaging.destination.partition.id"]: s for s in receiver.spans}
    good, bad = by_partition["0"], by_partition["1"]
    assert (good.name, good.kind) == (f"process {stage.topics['in']}", Span.SPAN_KIND_CONSUMER)
    assert attributes(good) == {
        "messaging.system": "kafka",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": stage.topics["in"],
        "messaging.destination.partition.id": "0",
        "messaging.consumer.group.name": stage.group(),
        "messaging.client.id": stage.group(),
        "messaging.batch.message_count": 12,
        "flow.inlet": "in",
        "flow.batch.first_offset": 0,
        "flow.batch.last_offset": 11,
        "flow.batch.redelivery": False,
        "flow.batch.outcome": "acknowledged",
    }
    # The malformed header uses up one of the four, so that such headers cost no more than others.
    links = [
        (int(k.trace_id.hex(), 16), attributes(k)["messaging.kafka.offset"]) for k in good.links
    ]
    assert links == [(1, 1), (2, 5), (3, 6)]
    assert (good.status.code, bad.status.code) == (
        Status.STATUS_CODE_UNSET,
        Status.STATUS_CODE_ERROR,
    )
    assert {"error.type": "streamlet", "flow.batch.failed_offset": 1}.items() <= attributes(
        bad
    ).items()
    resource = attributes(receiver.requests[0].resource_spans[0].resource)
    assert resource["service.name"] == f"{stage.pipeline}.stage"
    sent = b"".join(request.SerializeToString() for request in receiver.requests)
    assert not any(word in sent for word in (b"secret", b"poison", b"digest"))


def test_the_standard_variables_choose_http_the_name_and_the_sample(new_stage, scripted, over_http):
    stage, (receiver, endpoint) = new_stage(), over_http
    stage.send(["x"] * 60)
    scripted(stage.port)
    sidecar = stage.start_sidecar(
        FLOW_BATCH_MAX_RECORDS=1,
        OTEL_EXPORTER_OTLP_ENDPOINT=endpoint,
        OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
        OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
        OTEL_EXPORTER_OTLP_HEADERS="a secret with no name",
        OTEL_SERVICE_NAME="billing",
        OTEL_TRACES_SAMPLER="traceidratio",
        OTEL_TRACES_SAMPLER_ARG=0.5,
    )
    stage.wait_until_committed()
    assert sidecar.child.stop() == 0
    assert 0 < len(receiver.spans) < 60
    assert attributes(receiver.requests[0].resource_spans[0].resource)["service.name"] == "billing"
    assert sidecar.events("tracing error") and "a secret" not in sidecar.child.output


def test_a_collector_that_never_answers_holds_up_neither_records_nor_a_stop(new_stage, scripted):
    stage = new_stage()
    # More spans than our queue and one export hold, and fewer than the library's own queue.
    stage.send(["x"] * 400)
    scripted(stage.port)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        sidecar = stage.start_sidecar(
            FLOW_BATCH_MAX_RECORDS=1,
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT=3600,
        )
        stage.wait_until_committed()
        assert sidecar.child.stop() == 0
    assert len(stage.read()) == 400
    assert [line["event"] for line in sidecar.events()][-2:] == [
        "the last spans were not exported in time",
        "stopped",
    ]
    assert sidecar.child.output.count("Queue full") == 1


STARTS = """
import os, sys
from sidecar import daemon
from sidecar.config.settings import Settings

def start(**variables):
    os.environ.update(variables)
    assert daemon.start_tracing(Settings(pipeline="p", streamlet="s", inlets=())) is None
    for name in variables:
        del os.environ[name]

daemon.configure_logging()
start()
start(OTEL_COLLECTOR_SERVICE_HOST="127.0.0.1", OTEL_COLLECTOR_PORT_4317_TCP_PROTO="tcp")
start(OTEL_TRACES_EXPORTER="console", OTEL_SDK_DISABLED="True")
start(OTEL_TRACES_EXPORTER="none", OTEL_SERVICE_NAME="x")
start(OTEL_SERVICE_NAME="x")
assert not [name for name in sys.modules if name.startswith("opentelemetry")]
sys.modules["opentelemetry"] = None
start(OTEL_TRACES_EXPORTER="console")
del sys.modules["opentelemetry"]
start(OTEL_TRACES_EXPORTER="zipkin")
start(OTEL_TRACES_EXPORTER="otlp", OTEL_EXPORTER_OTLP_PROTOCOL="http/json")
"""


def test_tracing_that_is_off_imports_nothing_and_tracing_that_cannot_start_says_why(processes):
    child = processes.run([sys.executable, "-c", STARTS])
    assert child.returncode == 0
    causes = ["ENDPOINT is not set", "otel extra is not installed", "not zipkin", "not http/json"]
    for cause, line in zip(causes, child.output.splitlines(), strict=True):
        assert cause in line and '"warning"' in line
