"""Framing, against a server on loopback that answers as each test says."""

import asyncio
import struct

import pytest
import uvloop
from aiokafka.errors import CorrelationIdError, IncompatibleBrokerVersion, KafkaConnectionError
from aiokafka.protocol.admin import ApiVersionResponse_v0

from sidecar.kafka.pipe import Encoded, Pipe
from sidecar.kafka.sign_in import open_connection

API, VERSION = 1, 10


def frame(number, body):
    return struct.pack(">ii", 4 + len(body), number) + body


def request(*pieces, version=VERSION):
    return Encoded(API, version, pieces, bytes)


@pytest.fixture(params=[uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])
def converse(request):
    """`answer(number, body)` gives the pieces to write back, or None to hang up."""

    async def run(answer, use, timeout):
        async def read(reader):
            data = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
            return int.from_bytes(data[4:8]), data[10 + int.from_bytes(data[8:10]) :]

        async def serve(reader, writer):
            number, _ = await read(reader)
            writer.write(frame(number, ApiVersionResponse_v0(0, [(API, 4, VERSION)]).encode()))
            try:
                while (pieces := answer(*await read(reader))) is not None:
                    for piece in pieces:
                        writer.write(piece)
                        await asyncio.sleep(0)
            except (EOFError, ConnectionError):
                pass
            finally:
                writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1") as server:
            pipe = Pipe(await open_connection(*server.sockets[0].getsockname()), "test", timeout)
            try:
                return await use(pipe)
            finally:
                pipe.close()

    return lambda answer, use, timeout=60: request.param(run(answer, use, timeout))


def test_answers_of_any_size_come_whole_however_they_are_cut(converse):
    def echo(number, body):
        whole = frame(number, body)
        return [whole[:1], whole[1:3], whole[3:9], whole[9:]]

    async def use(pipe):
        # Around the first read's size, and past the first step of growth.
        for size in (0, 1, 4087, 4088, 4089, 100_000, 17_000_000, 2):
            body = (bytes(range(251)) * (size // 251 + 1))[:size]
            is_same = await pipe.send(request(body[:5], body[5:])) == body
            assert is_same, size

    converse(echo, use)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (lambda number, _: [frame(number + 1, b"")], CorrelationIdError),
        (lambda number, _: [frame(number, b"") * 2], KafkaConnectionError),
        (lambda *_: [struct.pack(">i", -9)], KafkaConnectionError),
        (lambda *_: None, KafkaConnectionError),
    ],
    ids=["another request's", "two", "a negative size", "hangs up"],
)
def test_a_wrong_answer_is_an_error(converse, answer, error):
    with pytest.raises(error):
        converse(answer, lambda pipe: pipe.send(request()))


def test_half_an_answer_times_out(converse):
    with pytest.raises(TimeoutError):
        converse(lambda n, _: [frame(n, b"body")[:-1]], lambda pipe: pipe.send(request()), 0.05)


def test_closing_fails_the_request_that_waits_and_any_later_one(converse):
    async def use(pipe):
        asyncio.get_running_loop().call_soon(pipe.close)
        for _ in range(2):
            with pytest.raises(KafkaConnectionError):
                await pipe.send(request())

    converse(lambda *_: [], use)


def test_a_version_that_the_broker_lacks_is_not_sent(converse):
    with pytest.raises(IncompatibleBrokerVersion):
        converse(lambda *_: None, lambda pipe: pipe.send(request(version=VERSION + 1)))
