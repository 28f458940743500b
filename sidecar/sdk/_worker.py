"""A worker process of a `Pool`. It runs the streamlet as a single process would, without gRPC."""

import asyncio
import pickle
import signal
import socket
from functools import partial

from sidecar.sdk import _forks
from sidecar.sdk._host import Refused, ThisProcess
from sidecar.sdk._link import Link
from sidecar.sdk._processing import Processing
from sidecar.sdk._runner import Runner
from sidecar.sdk._threads import wait_for
from sidecar.sdk._tuning import set_up_process


def main(end: socket.socket, make_streamlet: bytes, workers: int) -> None:
    # A terminal or a service manager signals the whole group, and the pool must drain first.
    # Unlike SIG_IGN, a handler is not passed on to programs that the streamlet starts.
    _forks.handle_sigterm(_ignore)
    signal.signal(signal.SIGINT, _ignore)
    _forks.allow_forks()
    set_up_process()
    host = ThisProcess(Runner(pickle.loads(make_streamlet)()), workers)
    try:
        host.start()
        wait_for(_obey(Link(end), host))
    finally:
        host.stop()


async def _obey(link: Link, host: ThisProcess) -> None:
    """Until the pool says to stop, or is gone. Conversations go by their numbers."""
    conversations: dict[int, Processing] = {}
    link.send("started")
    async with asyncio.TaskGroup() as closing:
        async for message in link.messages():
            match message:
                case "open", number, config_json, dialect, limits:
                    answered = partial(link.send, "answered", number)
                    try:
                        opened = await host.open(config_json, dialect, limits, answered)
                    except Refused as refusal:
                        link.send("opened", number, str(refusal))
                    else:
                        conversations[number] = opened
                        link.send("opened", number, None)
                case "close", number if number in conversations:
                    closing.create_task(conversations.pop(number).close())
                case "call", number, method, arguments if number in conversations:
                    getattr(conversations[number], method)(*arguments)
                case ["stop"]:
                    break
        for conversation in conversations.values():
            closing.create_task(conversation.close())


def _ignore(*_: object) -> None:
    pass
