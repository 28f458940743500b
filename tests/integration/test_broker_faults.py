"""A real broker behind a proxy that loses, holds and rewrites its answers."""

import itertools
import struct
import time

import pytest

from sidecar.config.settings import Connection
from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.producer import requests
from sidecar.kafka.protocol.errors import NetworkError
from sidecar.kafka.settings import client_config
from tests.support.kafka import Record, unique, values
from tests.support.processes import free_port
from tests.support.proxy import (
    Api,
    lose_the_answer,
    lose_the_request,
    offset_fetch_error,
    repeat_first_answers,
)
from tests.support.scripted import choke_on_poison
from tests.support.scripted_streamlet import asynchronous
from tests.support.wait import wait_until

LOADING, NOT_COORDINATOR, NOT_ENOUGH_REPLICAS, OUT_OF_ORDER_SEQUENCE = 14, 16, 19, 45


def in_turn(*handlers):
    """One handler for each request, and then the broker's own answers."""
    waiting = list(handlers)
    return lambda exchange: waiting.pop(0)(exchange) if waiting else exchange.forward()


def produce_error(topic, code):
    name = struct.pack(">ih", 1, len(topic)) + topic.encode()
    # In version 8: no record errors, no message, and then no throttle.
    partition = struct.pack(">iihqqqihi", 1, 0, code, -1, -1, -1, 0, -1, 0)
    return lambda exchange: exchange.request[4:8] + name + partition


@pytest.mark.parametrize("reset", ["earliest", "latest"])
def test_an_error_in_reading_the_offsets_is_not_taken_for_no_offsets(
    new_stage, scripted, proxy, reset
):
    stage = new_stage()
    stage.send(["done", "waiting"])
    stage.kafka.commit(stage.group(), stage.topics["in"], {0: 1})
    scripted(stage.port)
    errors = in_turn(offset_fetch_error(LOADING), offset_fetch_error(NOT_COORDINATOR))
    proxy.intercept(Api.OFFSET_FETCH, errors)
    stage.start_sidecar(
        FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers, FLOW_KAFKA_AUTO_OFFSET_RESET=reset
    )
    stage.wait_until_committed()
    assert values(stage.read()) == [b"waiting"]
    assert proxy.requests[Api.OFFSET_FETCH] == 3


def test_lost_and_failed_writes_and_commits_repeat_nothing(new_stage, scripted, proxy):
    stage, acks = new_stage(), set()
    troubles = in_turn(
        lose_the_answer,
        lose_the_answer,
        lambda exchange: exchange.forward(),
        lose_the_request,
        produce_error(stage.topics["out"], NOT_ENOUGH_REPLICAS),
        produce_error(stage.topics["out"], OUT_OF_ORDER_SEQUENCE),
        lose_the_answer,
    )

    def produce(exchange):
        after_client_id = 10 + int.from_bytes(exchange.request[8:10])
        acks.add(struct.unpack_from(">2xh", exchange.request, after_client_id)[0])
        return troubles(exchange)

    proxy.intercept(Api.PRODUCE, produce)
    proxy.intercept(Api.OFFSET_COMMIT, in_turn(*[lose_the_answer, lose_the_request] * 2))
    sent = [b"%d" % n for n in range(30)]
    stage.send(sent)
    streamlet = scripted(stage.port)
    stage.start_sidecar(FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers, FLOW_BATCH_MAX_RECORDS=10)
    stage.wait_until_committed()
    assert values(stage.read()) == sent
    assert list(itertools.chain(*streamlet.deliveries(0))) == list(range(30))
    assert acks == {-1}
    assert (proxy.requests[Api.PRODUCE], proxy.requests[Api.INIT_PRODUCER_ID]) == (9, 1)


def test_a_member_that_was_cut_off_cannot_rewind_the_next_owner_and_rejoins(
    new_stage, scripted, proxy, gate
):
    stage, other_port, held, late_answers = new_stage(), free_port(), [], []

    def hold(exchange):
        held.append(exchange)
        gate.wait()
        late_answers.append(exchange.forward())
        return late_answers[-1]

    scripted(stage.port)
    scripted(other_port)
    first = stage.start_sidecar(
        FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers, FLOW_KAFKA_SESSION_TIMEOUT_MS=2000
    )
    first.wait_until_ready()
    proxy.intercept(Api.OFFSET_COMMIT, hold)
    stage.send(["early"])
    wait_until(lambda: held, "the commit")
    for api in (Api.HEARTBEAT, Api.JOIN_GROUP):
        proxy.intercept(api, lose_the_request)
    second = stage.start_sidecar(other_port)
    stage.send(["later"])
    stage.wait_until_committed({0: 2})
    first.wait_until_not_ready("closed the connection")

    for api in (Api.HEARTBEAT, Api.JOIN_GROUP):
        proxy.intercept(api, None)
    assert second.child.stop() == 0
    first.child.wait_for_output("partitions revoked")
    gate.set()
    wait_until(lambda: late_answers, "the late commit to reach the broker")
    assert late_answers[0][-2:] != b"\0\0", "the broker took it"
    first.wait_until_ready()
    assert first.events("partitions assigned")[-1]["offsets"] == {"0": 2}
    assert stage.committed() == {0: 2}


def test_a_member_whose_session_may_have_ended_delivers_nothing_new(new_stage, scripted, proxy):
    stage = new_stage()
    streamlet = scripted(stage.port)
    sidecar = stage.start_sidecar(
        FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers, FLOW_KAFKA_SESSION_TIMEOUT_MS=2000
    )
    sidecar.wait_until_ready()
    proxy.intercept(Api.HEARTBEAT, lose_the_request)
    stage.kafka.wait_until_empty(stage.group())
    stage.send(["for the next owner"])
    wait_until(lambda: sidecar.metric("flow_partition_lag") == 1, "the record to be noticed")
    fetches = proxy.requests[Api.FETCH]
    wait_until(lambda: proxy.requests[Api.FETCH] > fetches + 1, "it to be fetched")
    assert not streamlet.batches

    proxy.intercept(Api.HEARTBEAT, None)
    stage.wait_until_committed()
    assert streamlet.deliveries(0) == [[0]]


@pytest.mark.parametrize("silently", [False, True], ids=["cut", "silent"])
def test_it_follows_brokers_that_all_move(new_stage, scripted, proxy, silently):
    stage = new_stage()
    scripted(stage.port)
    sidecar = stage.start_sidecar(
        FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers,
        FLOW_KAFKA_METADATA_MAX_AGE_MS=500,
        # Waiting for a request to time out would fail the test.
        FLOW_KAFKA_REQUEST_TIMEOUT_MS=600_000,
    )
    for value in ("first", "second", "third"):
        stage.send([value])
        stage.wait_until_committed()
        proxy.move(silently=silently)
    assert values(stage.read()) == [b"first", b"second", b"third"]
    assert sidecar.metric("flow_rebalances_total") == 1


@pytest.mark.heavy
def test_a_broker_that_is_out_of_date_is_not_believed_for_ever(new_stage, scripted, proxy, kafka):
    topic = unique()
    proxy.intercept(Api.METADATA, repeat_first_answers())
    stage = new_stage({"in": topic})
    scripted(stage.port)
    both = f"{proxy.bootstrap_servers},{kafka.bootstrap_servers}"
    stage.start_sidecar(FLOW_BOOTSTRAP_SERVERS=both).wait_until_not_ready(f"{topic} does not exist")
    kafka.create_topic(name=topic)
    stage.send(["seen"])
    stage.wait_until_committed()


def test_a_quiet_partition_s_long_poll_holds_up_no_other(new_stage, scripted):
    stage = new_stage({"in": 2})
    stage.send([Record("poison", partition=0)])
    scripted(stage.port, choke_on_poison)
    sidecar = stage.start_sidecar(FLOW_KAFKA_FETCH_MAX_WAIT_MS=600_000)
    # Each attempt fetches the batch again, while the other partition's poll is still out.
    sidecar.wait_for_stall(0, attempts=3)
    stage.send([Record("awaited", partition=1)])
    stage.wait_until_committed({1: 1})


def test_neither_idling_nor_retrying_spins(new_stage, scripted, proxy):
    stage = new_stage({"in": 2})
    scripted(stage.port)
    stage.start_sidecar(FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers).wait_until_ready()

    def assert_few_requests():
        before, started = proxy.requests.copy(), time.monotonic()
        wait_until(lambda: (proxy.requests - before)[Api.HEARTBEAT] > 3, "some heartbeats")
        most = max((proxy.requests - before).values())
        # The quickest poll waits 20 ms. A request that waits for nothing takes about 1 ms.
        assert most < 10 + 60 * (time.monotonic() - started), proxy.requests - before

    assert_few_requests()
    proxy.intercept(Api.PRODUCE, produce_error(stage.topics["out"], NOT_ENOUGH_REPLICAS))
    stage.send(["refused"])
    wait_until(lambda: proxy.requests[Api.PRODUCE], "the write")
    for api in (Api.FETCH, Api.LIST_OFFSETS):
        proxy.intercept(api, lose_the_request)
    assert_few_requests()


def test_another_member_s_unreadable_subscription_does_not_crash_the_leader(
    new_stage, scripted, proxy
):
    stage = new_stage()
    topics = struct.pack(">ih", 1, len(stage.topics["in"]))

    def garble(exchange):
        return exchange.forward().replace(topics, struct.pack(">ih", 1, 30_000))

    proxy.intercept(Api.JOIN_GROUP, garble)
    scripted(stage.port)
    sidecar = stage.start_sidecar(FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers)
    sidecar.wait_until_not_ready("subscription")
    proxy.intercept(Api.JOIN_GROUP, None)
    sidecar.wait_until_ready()


@asynchronous
async def test_a_request_that_timed_out_is_not_kept_for_a_frozen_broker(proxy):
    host, port = proxy.bootstrap_servers.split(",")[0].split(":")
    settings = Connection(bootstrap_servers=((host, int(port)),), client_id="test")
    connections = Connections(KafkaClient(client_config([settings])), ClientId("test"), timeout=2)
    broker = connections.at(settings.bootstrap_servers[0])
    await requests.init_producer_id(broker)
    transport = broker.connection._open[0].transport
    proxy.freeze()
    with pytest.raises(NetworkError, match="did not answer in time"):
        await requests.produce(broker, unique(), {0: bytes(32 << 20)}, 1)
    assert transport.get_write_buffer_size() == 0
