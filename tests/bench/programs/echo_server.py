"""A grpc.aio server that sends each message back."""

import os

import grpc
import uvloop

from sidecar.records.allocator import reuse_large_buffers


async def echo(_, call):
    while isinstance(message := await call.read(), bytes):
        await call.write(message)


async def main():
    handlers = {"Run": grpc.stream_stream_rpc_method_handler(echo)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Echo", handlers)])
    server.add_insecure_port(f"127.0.0.1:{os.environ['FLOW_PROCESS_PORT']}")
    await server.start()
    await server.wait_for_termination()


reuse_large_buffers()
uvloop.run(main())
