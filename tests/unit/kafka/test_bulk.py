"""Our own Fetch and Produce agree with aiokafka's schemas, byte for byte."""

import struct

import pytest
from aiokafka.protocol.fetch import FetchRequest_v10, FetchResponse_v10
from aiokafka.protocol.produce import ProduceRequest_v7, ProduceResponse_v7

from sidecar.kafka.bulk import Fetched, FetchedPartition, fetch_request, produce_request

PARTITIONS = [
    (0, 0, 90, 80, 3, [(7, 2**40), (8, 5)], b"batches"),
    (1, 0, 90, -1, 3, [], b""),
    (2, 6, -1, -1, -1, None, None),
]
ANSWER = FetchResponse_v10(25, 0, 0, [("orders", PARTITIONS)]).encode()


def parse_fetched(data, read_committed=True):
    return fetch_request("orders", [], 0, 0, read_committed).parse(memoryview(data))


def test_a_fetch_is_encoded_as_aiokafka_would():
    ours = fetch_request("orders", [(3, 2**40, 1000), (0, 0, 1)], 500, 8000, True)
    wanted = [(3, -1, 2**40, -1, 1000), (0, -1, 0, -1, 1)]
    theirs = FetchRequest_v10(-1, 500, 1, 8000, 1, 0, -1, [("orders", wanted)], [])
    assert (ours.api_key, ours.version) == (theirs.API_KEY, theirs.API_VERSION)
    assert b"".join(ours.pieces) == theirs.encode()


@pytest.mark.parametrize(("read_committed", "end"), [(True, 80), (False, 90)])
def test_fetched_partitions_are_read(read_committed, end):
    assert parse_fetched(ANSWER, read_committed) == Fetched(
        error_code=0,
        throttle_ms=25,
        partitions=[
            FetchedPartition(0, 0, end, [(7, 2**40), (8, 5)], b"batches"),
            FetchedPartition(1, 0, 90, (), b""),
            FetchedPartition(2, 6, -1, (), b""),
        ],
    )


def test_a_throttled_fetch_names_no_topic():
    assert parse_fetched(FetchResponse_v10(900, 0, 0, []).encode()) == Fetched(0, 900, [])


def test_an_answer_that_is_cut_short_is_never_taken_for_a_whole_one():
    whole = FetchResponse_v10(0, 0, 0, [("orders", PARTITIONS[::-1])]).encode()
    for length in range(len(whole)):
        with pytest.raises((ValueError, struct.error)):
            parse_fetched(whole[:length])


def test_a_produce_and_its_answer_agree_with_aiokafka():
    batches = [(4, b"first"), (0, b"second")]
    ours = produce_request("orders", batches, 30_000)
    theirs = ProduceRequest_v7(None, -1, 30_000, [("orders", batches)])
    assert (ours.api_key, ours.version) == (theirs.API_KEY, theirs.API_VERSION)
    assert b"".join(ours.pieces) == theirs.encode()

    answer = ProduceResponse_v7([("orders", [(4, 0, 11, -1, 0), (0, 19, -1, -1, -1)])], 0)
    assert ours.parse(memoryview(answer.encode())) == {4: 0, 0: 19}
