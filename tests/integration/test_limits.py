"""Each limit stalls its own partition, and says where and which."""

import asyncio
import contextlib
import random
import socket
import struct

import pytest

from tests.support.kafka import Record, values
from tests.support.proxy import Api
from tests.support.scripted import choke_on_poison, forward
from tests.support.scripted_streamlet import ScriptedStreamlet, asynchronous
from tests.support.wait import wait_until

KIB, MIB = 1 << 10, 1 << 20
TOPIC_AUTHORIZATION_FAILED = 29


def inflate(streamlet, batch):
    for record in batch:
        yield streamlet.out.emit(record, value=record.value * (99_999 if record.key else 1))


@pytest.mark.parametrize("protocol", ["packed", pytest.param("ankka", marks=pytest.mark.heavy)])
def test_each_limit_stalls_one_partition_and_names_topic_offset_and_setting(
    new_stage, scripted, kafka, proxy, protocol
):
    inlet = kafka.create_topic(partitions=6, config={"max.message.bytes": 8 * MIB})
    outlet = kafka.create_topic(config={"max.message.bytes": 50_000})
    stage = new_stage({"in": inlet}, {"out": outlet})
    # Partition 0 is healthy, so it comes before the corrupt one in a broker's answer.
    limits = {
        1: (Record(b"to be damaged"), "its CRC does not match"),
        2: (Record(b"x" * 5 * MIB), "FLOW_RECORD_MAX_BYTES"),
        3: (Record(bytes(30 * MIB)), "FLOW_DECOMPRESS_MAX_BYTES"),
        4: (Record(b"!", b"inflate"), f"max.message.bytes of {outlet}"),
        5: (Record(b"without end"), "FLOW_EMITS_MAX_BYTES"),
    }

    def script(streamlet, batch):
        for record in batch:
            while record.value == b"without end":
                yield streamlet.out.emit(value=bytes(40_000))
        if batch.partition in (0, 4):
            yield from inflate(streamlet, batch)

    proxy.intercept(Api.FETCH, lambda fetch: fetch.forward().replace(b"damaged", b"DAMAGED"))
    scripted(stage.port, script)
    sidecar = stage.start_sidecar(
        FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers,
        FLOW_PROTOCOL=protocol,
        FLOW_DECOMPRESS_MAX_BYTES="8 MiB",
        FLOW_EMITS_MAX_BYTES="4 MiB",
    )
    stage.send([Record("first", partition=n) for n in range(6)])
    stage.wait_until_committed()
    records = [record._replace(partition=n) for n, (record, _) in limits.items()]
    stage.send([Record("beside", partition=0), records[0]])
    stage.send(records[1:], config={"compression.type": "zstd"})

    for partition, (_, cause) in limits.items():
        assert sidecar.wait_for_stall(partition, error=cause)["offset"] == 1
    stage.send(["after"], partition=0)
    stage.wait_until_committed({0: 3})
    assert stage.committed() == {0: 3} | dict.fromkeys(limits, 1)
    assert values(stage.read()) == [b"first", b"first", b"beside", b"after"]
    lines = sidecar.events("partition blocked; retrying")
    assert sorted(line["partition"] for line in lines) == list(limits)
    for line in lines:
        assert (line["topic"], line["offset"]) == (inlet, 1)
        assert limits[line["partition"]][1] in line["error"]
    assert sidecar.metric("flow_reconnects_total") == 0
    assert sidecar.get("/readyz")[0] == 200

    proxy.intercept(Api.FETCH, None)
    stage.wait_until_committed({1: 2})


@pytest.mark.parametrize("packed", [False, True], ids=["ankka", "packed"])
@asynchronous
async def test_a_streamlet_that_emits_without_end_stalls_that_partition_alone(new_stage, packed):
    stage = new_stage({"in": 2})
    stage.send(["endless"], partition=0)

    def check():
        stall = sidecar.wait_for_stall(0, error="FLOW_EMITS_MAX_BYTES")
        stage.send(["healthy"], partition=1)
        stage.wait_until_committed({0: 0, 1: 1})
        assert (stall["offset"], stall["fault"], values(stage.read())) == (0, "limit", [b"fine"])
        assert sidecar.metric("flow_reconnects_total") == 0

    async def emit_for_ever(batch):
        while True:
            streamlet.emit(batch.batch_id, bytes(100_000))
            await asyncio.sleep(0.01)

    # Our own SDK stops itself at the limit, so this one speaks the protocol directly.
    async with ScriptedStreamlet(packed=packed, address=f"127.0.0.1:{stage.port}") as streamlet:
        sidecar = stage.start_sidecar(FLOW_EMITS_MAX_BYTES="1 MiB")
        await streamlet.receive("start")
        if packed:
            streamlet.send(ready={})
        async with asyncio.TaskGroup() as tasks:
            emitting = tasks.create_task(emit_for_ever(await streamlet.receive("batch")))
            checking = tasks.create_task(asyncio.to_thread(check))
            healthy = await streamlet.receive("batch")
            streamlet.emit(healthy.batch_id, b"fine")
            streamlet.ack(healthy.batch_id)
            await checking
            emitting.cancel()


def test_without_describe_configs_the_broker_s_refusal_finds_the_one_emit(
    new_stage, scripted, kafka, proxy
):
    outlet = kafka.create_topic(config={"max.message.bytes": 10_000})
    stage = new_stage({"in": 2}, {"out": outlet})

    def refuse(exchange):
        answer = exchange.forward()
        return answer[:12] + struct.pack(">h", TOPIC_AUTHORIZATION_FAILED) + answer[14:]

    proxy.intercept(Api.DESCRIBE_CONFIGS, refuse)
    stalled = [Record("before"), Record("!", "inflate"), Record("after")]
    stage.send(stalled, partition=0, config={"linger.ms": 1000})
    scripted(stage.port, inflate)
    sidecar = stage.start_sidecar(FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers)
    stall = sidecar.wait_for_stall(0, attempts=2, error="max.message.bytes")
    assert (stall["offset"], stall["fault"]) == (1, "limit")
    assert outlet in stall["error"]

    # Together these are far too large as well. The size that fits is found once, and kept.
    healthy = [b"%01000d" % n for n in range(2000)]
    stage.send(healthy, partition=1)
    stage.wait_until_committed({1: 2000})
    attempts = sidecar.wait_for_stall(0)["attempts"]
    assert proxy.requests[Api.INIT_PRODUCER_ID] < attempts + 50
    assert stage.committed()[0] == 0

    kafka.configure(outlet, {"max.message.bytes": MIB})
    stage.wait_until_committed()
    assert values(stage.read()) == [b"before", *healthy, b"!" * 99_999, b"after"]


def test_stalled_partitions_leave_the_buffer_to_the_healthy(new_stage, scripted):
    stage, chance = new_stage({"in": 17}), random.Random(1)
    # Each stalled partition has a quarter of the buffer waiting, and the healthy one twice it.
    stalled = [b"poison", *[chance.randbytes(8 * KIB)] * 32]
    stage.send([Record(value, partition=n) for n in range(1, 17) for value in stalled])
    scripted(stage.port, choke_on_poison)
    sidecar = stage.start_sidecar(FLOW_BUFFER_MAX_BYTES="1 MiB")
    for partition in range(1, 17):
        sidecar.wait_for_stall(partition)
    stage.send([chance.randbytes(8 * KIB)] * 256, partition=0, config={"batch.size": 100_000})
    stage.wait_until_committed({0: 256})
    wait_until(lambda: sidecar.metric("flow_buffered_bytes") == 0, "an empty buffer")
    assert stage.committed() == {0: 256} | dict.fromkeys(range(1, 17), 0)


def test_a_streamlet_that_never_answers_is_reported_and_costs_no_membership(
    new_stage, scripted, gate
):
    stage = new_stage({"in": 2})

    def hang(streamlet, batch):
        return forward(streamlet, batch) if batch.partition or gate.wait() else None

    streamlet = scripted(stage.port, hang)
    stage.send(["never answered"], partition=0)
    sidecar = stage.start_sidecar(
        FLOW_BATCH_TIMEOUT="1s", FLOW_SHUTDOWN_TIMEOUT="1s", FLOW_KAFKA_MAX_POLL_INTERVAL_MS=1500
    )
    assert sidecar.wait_for_stall(0, error="has not answered")["offset"] == 0
    code, text = sidecar.get("/streamletz")
    assert code == 503
    assert "FLOW_BATCH_TIMEOUT" in text
    wait_until(lambda: sidecar.wait_for_stall(0)["seconds"] > 2, "max.poll.interval.ms to pass")
    stage.send(["healthy"], partition=1)
    stage.wait_until_committed({0: 0, 1: 1})
    assert streamlet.deliveries(0) == [[0]]
    assert sidecar.metric("flow_rebalances_total") == 1
    assert [sidecar.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]

    scripted(stage.port)
    stage.wait_until_committed()
    assert sidecar.get("/streamletz")[0] == 200
    assert values(stage.read()) == [b"healthy", b"never answered"]


MALFORMED = [
    b"\x16\x03\x01\x02\x00\x01\x00\xff\xfe\r\n\r\n",
    b"GET\r\n\r\n",
    b"GET /status HTTP/9.9\r\n\r\n",
    b"POST /status HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
    b"GET /<script>\xff HTTP/1.1\r\n\r\n",
    b"GET /" + b"a" * 100_000 + b" HTTP/1.1\r\n\r\n",
]


def test_bad_http_clients_and_a_proxy_variable_disturb_nothing(new_stage, scripted):
    stage = new_stage()
    scripted(stage.port)
    with contextlib.ExitStack() as sockets:
        web_proxy = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        url = f"http://127.0.0.1:{web_proxy.getsockname()[1]}"
        variables = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY"], url)
        sidecar = stage.start_sidecar(**variables, no_proxy=None, NO_PROXY=None)
        sidecar.wait_until_ready()

        def client(sending):
            address = "127.0.0.1", int(sidecar.url.rpartition(":")[2])
            connection = sockets.enter_context(socket.create_connection(address, 60))
            with contextlib.suppress(ConnectionError):
                connection.sendall(sending)
            return connection

        def answer(connection):
            with contextlib.suppress(ConnectionError), connection.makefile("rb") as stream:
                return stream.read()
            return b""

        for request in MALFORMED:
            reply = answer(client(request))
            assert b" 200 " not in reply
            assert b"<script>" not in reply
        # Headers without end are not waited for, and so not kept.
        endless = client(b"GET /healthz HTTP/1.1\r\n" + (b"A: " + b"a" * 60_000 + b"\r\n") * 2)
        endless.settimeout(5)
        answer(endless)
        for _ in range(50):
            client(b"")
            client(b"GET /metrics HTTP/1.1\r\nHost")
            client(b"GET /metrics HTTP/1.1\r\n\r\n")

        stage.send(["delivered"])
        stage.wait_until_committed()
        assert [sidecar.get(path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
        assert not [line for line in sidecar.events() if line["level"] == "error"]
        web_proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            web_proxy.accept()

    # As a cleaner of temporary files would.
    (sidecar.state_dir / "ready").unlink()
    wait_until((sidecar.state_dir / "ready").exists, "the ready file to be put back", 10)
