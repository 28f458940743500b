"""The floor under any streamlet: a message to another process and back, with grpc.aio alone."""

import asyncio
import statistics
import sys
import time
from typing import NamedTuple

import grpc
import uvloop

from sidecar.local.tether import scratch_folder
from tests.bench.contenders import cpu_seconds
from tests.bench.environments import PROGRAMS
from tests.support.processes import Processes, free_port

_WARM_UP_SECONDS = 0.3


class Echo(NamedTuple):
    name: str
    title: str
    nbytes: int
    pause: float


ECHOES = [
    Echo("echo-small", "300 B, every 10 ms", 300, 0.010),
    Echo("echo-large", "1 MiB, one after another", 2**20, 0),
]


def measure_echo(echo, seconds):
    with scratch_folder("flow-bench-") as folder, Processes(folder) as processes:
        port = free_port()
        command = [sys.executable, PROGRAMS / "echo_server.py"]
        server = processes.start(command, env={"FLOW_PROCESS_PORT": port})
        return uvloop.run(_measure(echo, f"127.0.0.1:{port}", server, seconds))


async def _measure(echo, address, server, seconds):
    message = bytes(echo.nbytes)

    async def round_trips(duration):
        times, end = [], time.monotonic() + duration
        while (began := time.monotonic()) < end:
            await call.write(message)
            assert len(await call.read()) == echo.nbytes
            times.append(time.monotonic() - began)
            await asyncio.sleep(max(0, echo.pause - times[-1]))
        return times

    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        await asyncio.wait_for(channel.channel_ready(), 30)
        call = channel.stream_stream("/Echo/Run")()
        await round_trips(_WARM_UP_SECONDS)
        before = time.process_time() + cpu_seconds(server)
        times = await round_trips(seconds)
        cpu = time.process_time() + cpu_seconds(server) - before
    return {
        "p50_ms": statistics.median(times) * 1000,
        "cpu_ms": cpu / len(times) * 1000,
        "cpu_percent": cpu / seconds * 100,
    }
