"""Framing and connecting, against servers on loopback that answer as each test says."""

import asyncio
import contextlib
import socket
import struct

import pytest
import uvloop

from sidecar.config.security import Security
from sidecar.kafka import admin
from sidecar.kafka.client.connect import Connector
from sidecar.kafka.client.connection import Broker, Connection
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.protocol import apis
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import Disconnected, NetworkError
from tests.fake_kafka.cluster import Cluster
from tests.fake_kafka.server import listening


def broker_at(address, timeout=60, connector=None):
    connection = Connection(address, connector or Connector(Security()), lambda: None)
    return Broker(connection, ClientId("test"), timeout)


def frame(number, data=b""):
    """An answer to SyncGroup v0, which is an error code and any bytes."""
    return struct.pack(">iihi", 10 + len(data), number, 0, len(data)) + data


def ask(broker, size=0):
    fields = Fields(group_id="", generation_id=size, member_id="", assignments=())
    return broker.request(apis.SYNC_GROUP, fields)


def pattern(size):
    return (bytes(range(251)) * (size // 251 + 1))[:size]


@pytest.fixture(params=[uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])
def converse(request):
    """`answer(number, size)` gives the pieces to write back, or None to hang up."""

    async def run(answer, use, timeout):
        async def read(reader):
            data = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
            return int.from_bytes(data[4:8]), int.from_bytes(data[-10:-6])

        async def serve(reader, writer):
            number, _ = await read(reader)
            writer.write(struct.pack(">iihihhh", 16, number, 0, 1, apis.SYNC_GROUP.key, 0, 0))
            with contextlib.suppress(EOFError, ConnectionError), contextlib.closing(writer):
                while (pieces := answer(*await read(reader))) is not None:
                    for piece in pieces:
                        writer.write(piece)
                        await asyncio.sleep(0)

        async with await asyncio.start_server(serve, "127.0.0.1") as server:
            broker = broker_at(server.sockets[0].getsockname(), timeout)
            with contextlib.closing(broker.connection):
                return await use(broker)

    return lambda answer, use, timeout=60: request.param(run(answer, use, timeout))


@pytest.mark.parametrize("cuts", [(), (1, 3, 9)], ids=["run together", "in pieces"])
def test_answers_of_any_size_come_whole_and_in_order(converse, cuts):
    # Around the small buffer's size, and past the first step of growth.
    sizes = (0, 1, 4081, 4082, 4083, 5, 100_000, 3, 17_000_000, 2)
    held = []

    def answer(number, size):
        held.append(whole := frame(number, pattern(size)))
        if cuts:
            return [whole[start:end] for start, end in zip((0, *cuts), (*cuts, None), strict=True)]
        return [b"".join(held)] if len(held) == len(sizes) else []

    async def use(broker):
        answers = await asyncio.gather(*(ask(broker, size) for size in sizes))
        return [each.assignment == pattern(size) for each, size in zip(answers, sizes, strict=True)]

    assert all(converse(answer, use))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda number, _: [frame(number + 1)], "cannot be read"),
        (lambda number, _: [struct.pack(">ii", 4, number)], "cannot be read"),
        (lambda *_: [struct.pack(">i", -9)], "cannot be read"),
        (lambda *_: None, "closed the connection"),
    ],
    ids=["another request's", "cut short", "a negative size", "hangs up"],
)
def test_a_wrong_answer_is_an_error(converse, answer, message):
    with pytest.raises(NetworkError, match=message):
        converse(answer, ask)


def test_half_an_answer_times_out(converse):
    with pytest.raises(NetworkError, match="did not answer in time"):
        converse(lambda number, _: [frame(number, b"body")[:-1]], ask, 0.5)


def test_a_request_is_sent_again_once_if_the_broker_closes_a_connection_that_worked(converse):
    script = iter([True, False, True, False, False])

    async def use(broker):
        await ask(broker)
        await ask(broker)
        with pytest.raises(Disconnected):
            await ask(broker)

    converse(lambda number, _: [frame(number)] if next(script) else None, use)
    assert next(script, "spent") == "spent"


def test_closing_fails_the_request_that_waits(converse):
    async def use(broker):
        asyncio.get_running_loop().call_soon(broker.connection.close, "has left the cluster")
        await ask(broker)

    with pytest.raises(NetworkError, match="has left the cluster"):
        converse(lambda *_: [], use)


def test_a_name_whose_first_address_says_nothing_leads_to_its_second():
    class TwoAddresses(asyncio.SelectorEventLoop):
        async def getaddrinfo(self, host, port, **_):
            assert host == "kafka.test"
            return [(socket.AF_INET, 1, 6, "", (ip, port)) for ip in ("127.0.0.2", "127.0.0.1")]

    async def main():
        async with listening(Cluster()) as cluster:
            port, connector = cluster.brokers[1].address[1], Connector(Security())
            with socket.create_server(("127.0.0.2", port)) as silent:
                for _ in range(2):
                    broker = broker_at(("kafka.test", port), connector=connector)
                    with contextlib.closing(broker.connection):
                        assert await admin.describe_group(broker, "group") == []
                # The second time it went straight to the one that had worked.
                silent.setblocking(False)
                silent.accept()[0].close()
                with pytest.raises(BlockingIOError):
                    silent.accept()

    with asyncio.Runner(loop_factory=TwoAddresses) as runner:
        runner.run(main())
