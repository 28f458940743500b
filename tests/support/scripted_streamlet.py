"""A real gRPC server that a test steers message by message, and a listener that takes notes.

The server speaks through protobuf's own classes, and not through the codecs under test.
"""

import asyncio
import contextlib
import functools

import grpc

from sidecar.config.settings import Connection, Inlet, Outlet, Settings
from sidecar.delivery.types import Partition
from sidecar.descriptor import Contract, Descriptor, Port, fingerprint
from sidecar.process import GrpcStreamlet
from sidecar.protocol.generated import ankka_pb2, packed_pb2
from sidecar.protocol.spec import to_spec
from sidecar.records import Columns, Row

CONTRACT = Contract("json", "thing.v1", fingerprint("thing.v1"))
DESCRIPTOR = Descriptor(
    name="scripted",
    inlets=(Port("in", CONTRACT),),
    outlets=(Port("out", CONTRACT), Port("spare", CONTRACT)),
)
# Nothing connects to it.
CONNECTION = Connection(bootstrap_servers=(), client_id="test")


def asynchronous(test):
    """Run a coroutine test on a loop of its own."""

    @functools.wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(asyncio.wait_for(test(*arguments, **keywords), 60))

    return run


def settings_for(address, inlets=("in",), outlets=("out",), **overrides):
    return Settings(
        pipeline="shop",
        streamlet="stage",
        inlets=tuple(
            Inlet(name=name, topic=f"{name}-topic", group="g", connection=CONNECTION)
            for name in inlets
        ),
        outlets=tuple(
            Outlet(name=name, topic=f"{name}-topic", connection=CONNECTION) for name in outlets
        ),
        process_address=address,
        **overrides,
    )


def batch_of(*values, first_offset=0):
    return Columns.from_rows(
        Row(first_offset + n, 1000 + n, b"key", value) for n, value in enumerate(values)
    )


class Sidecar:
    """One `converse` call, and its listener."""

    def __init__(self, settings):
        self.events = asyncio.Queue()
        self.nulls = []
        self.emitted, self.without_room = {}, set()
        self.task = asyncio.create_task(GrpcStreamlet(settings).converse(self))

    def conversation_started(self, conversation):
        self.conversation = conversation
        self.events.put_nowait(("started", conversation.protocol))

    async def make_room(self, batch_id, nbytes):
        self.emitted[batch_id] = nbytes
        return batch_id not in self.without_room

    def acknowledged(self, batch_id, emits, rest=None):
        self.left_over = rest and rest.rows()
        rows = {outlet: records.rows() for outlet, records in emits.items()}
        self.events.put_nowait(("acknowledged", batch_id, rows))

    def failed(self, batch_id, failure):
        self.events.put_nowait(("failed", batch_id, failure))

    def overflowed(self, batch_id, failure):
        self.events.put_nowait(("overflowed", batch_id, failure))

    def nulls_flattened(self, inlet, count):
        self.nulls.append((inlet, count))

    def send(self, batch_id, records, inlet="in"):
        self.conversation.send(batch_id, Partition(inlet, batch_id), records)

    async def hears(self, *expected):
        """Check the start of the next event, and give its last part."""
        event = asyncio.create_task(self.events.get())
        await asyncio.wait([event, self.task], return_when=asyncio.FIRST_COMPLETED)
        if not event.done():
            event.cancel()
            raise AssertionError(f"the conversation ended before {expected}: {self.task}")
        assert event.result()[: len(expected)] == expected
        return event.result()[-1]

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)


class ScriptedStreamlet:
    """`overrides` replaces methods by name: with a handler, or with None for UNIMPLEMENTED."""

    def __init__(self, *, packed=True, spec=None, address="127.0.0.1:0", **overrides):
        self.packed = packed
        self.spec = to_spec(DESCRIPTOR) if spec is None else spec
        self.address = address
        self.reports = []
        self.ended = asyncio.Event()
        self._overrides = overrides
        self._received = asyncio.Queue()
        self._to_send = asyncio.Queue()

    async def __aenter__(self):
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        methods = [
            ("ankka.flow.v1.Discovery", "Discover", unary, self._discover),
            ("ankka.flow.v1.Discovery", "ReportError", unary, self._report_error),
            ("ankka.flow.v1.Streamlet", "Run", stream, self._run),
        ]
        if self.packed:
            methods += [
                ("flow.packed.v1.Streamlet", "Probe", unary, self._probe),
                ("flow.packed.v1.Streamlet", "Run", stream, self._run),
            ]
        self._server = grpc.aio.server()
        for service, name, kind, default in methods:
            if handler := self._overrides.get(name, default):
                generic = grpc.method_handlers_generic_handler(service, {name: kind(handler)})
                self._server.add_generic_rpc_handlers([generic])
        port = self._server.add_insecure_port(self.address)
        if self.address.endswith(":0"):
            self.address = f"127.0.0.1:{port}"
        await self._server.start()
        return self

    async def __aexit__(self, *_):
        await self.crash()

    async def crash(self):
        await self._server.stop(None)

    async def _discover(self, request, context):
        self.sidecar_info = ankka_pb2.SidecarInfo.FromString(request)
        return self.spec.SerializeToString()

    async def _report_error(self, request, context):
        self.reports.append([p.message for p in ankka_pb2.Problems.FromString(request).problems])
        return b""

    async def _probe(self, request, context):
        return b""

    async def _run(self, requests, context):
        async def read():
            async for request in requests:
                self._received.put_nowait(request)
            self._received.put_nowait(None)

        reader = asyncio.create_task(read())
        try:
            while isinstance(item := await self._to_send.get(), bytes):
                await context.write(item)
            context.set_code(item[0])
            context.set_details(item[1])
        finally:
            reader.cancel()
            self.ended.set()

    async def receive(self, kind):
        """The next message, which must be of this kind. None stands for the end of the stream."""
        data = await self._received.get()
        if kind is None:
            assert data is None
            return None
        message = (packed_pb2 if self.packed else ankka_pb2).ToProcess.FromString(data)
        assert message.WhichOneof("message") == kind
        return getattr(message, kind)

    def send_bytes(self, data):
        self._to_send.put_nowait(data)

    def send(self, **message):
        kind = (packed_pb2 if self.packed else ankka_pb2).FromProcess
        self.send_bytes(kind(**message).SerializeToString())

    def close(self, code=grpc.StatusCode.OK, details=""):
        self._to_send.put_nowait((code, details))

    # The same steps in either protocol.

    def emit(self, batch_id, value, outlet="out"):
        if self.packed:
            parts = {"count": 1, "value_lengths": [len(value)], "values": value}
            self.send(answer={"batch_id": batch_id, "emits": [{"outlet": outlet, "parts": parts}]})
        else:
            self.send(emit={"batch_id": batch_id, "outlet": outlet, "record": {"value": value}})

    def ack(self, batch_id):
        if self.packed:
            self.send(answer={"batch_id": batch_id, "ack": True})
        else:
            self.send(ack={"batch_id": batch_id})

    def fail(self, batch_id, message):
        reason = {"message": message} if self.packed else {"error": {"message": message}}
        self.send(fail={"batch_id": batch_id, **reason})


@contextlib.asynccontextmanager
async def conversation(packed, batches=0, features=(), **settings):
    """A conversation that has started, with batches 1 to `batches` in flight."""
    async with (
        ScriptedStreamlet(packed=packed) as streamlet,
        Sidecar(settings_for(streamlet.address, **settings)) as sidecar,
    ):
        streamlet.start = await streamlet.receive("start")
        if packed:
            streamlet.send(ready={"features": features})
        await sidecar.hears("started", "flow.packed.v1" if packed else "ankka.flow.v1")
        for batch_id in range(1, batches + 1):
            sidecar.send(batch_id, batch_of(b"secret"))
            await streamlet.receive("batch")
        yield sidecar, streamlet
