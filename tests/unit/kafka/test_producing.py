"""Request sizes, batches in flight, and sequences."""

import asyncio

from kio.schema.errors import ErrorCode

from sidecar.delivery.types import Reason
from sidecar.kafka.producer.accumulator import Accumulator, Part, ProducerId, Send
from sidecar.records import Columns, Row
from sidecar.records.layout import BatchHeader
from tests.fake_kafka.stage import Stage, now, simulated, until, values


def batches_written(stage):
    topics = (call.request.topic_data[0] for call in stage.requests("produce"))
    return [each.records for topic in topics for each in topic.partition_data]


@simulated
async def test_no_request_is_larger_than_max_request_size():
    stage = Stage(12, 30)
    stage.cluster.max_request_bytes = 1_000_000
    for number in range(12):
        stage.send(values(f"to {number}", 1000, size=1000), number, per_batch=500)
    stage.start(outlet={"max_request_bytes": 1_000_000})
    await until(stage.is_caught_up)
    assert len(stage.written()) == 12_000
    assert 900_000 < max(call.nbytes for call in stage.requests("produce")) <= 1_000_000


@simulated
async def test_the_largest_record_that_passes_the_check_makes_a_request_of_exactly_that_size():
    stage = Stage()
    stage.send([bytes(size) for size in range(1800, 2000)], per_batch=1)
    sidecar = stage.start({"batch_max_records": 1}, {"max_request_bytes": 2000})
    await until(sidecar.stall)
    assert "takes 2001 bytes, and max.request.size is 2000" in sidecar.stall().message
    assert stage.requests("produce")[-1].nbytes == 2000


@simulated
async def test_a_broker_that_hangs_up_on_large_requests_is_named_with_the_remedy():
    stage = Stage(12, 200)
    stage.cluster.max_request_bytes = 1_046_528
    for number in range(12):
        stage.send(values(f"to {number}", 100, size=10_000), number, per_batch=100)
    sidecar = stage.start()
    await until(lambda: any(map(sidecar.stall, range(12))))
    assert "lower max.request.size" in next(filter(None, map(sidecar.stall, range(12)))).message


@simulated
async def test_batches_grow_again_after_a_refusal_even_without_the_topic_s_settings():
    stage = Stage()
    refused = {"describe_configs": ErrorCode.topic_authorization_failed}
    stage.cluster.weather.error = lambda api, *_: refused.get(api)
    stage.cluster.state.topics["out"].max_message_bytes = 5000
    stage.send(values("small", 100, size=1000), per_batch=100)
    stage.start()
    await until(stage.is_caught_up)
    stage.cluster.state.topics["out"].max_message_bytes = 1_000_000
    await asyncio.sleep(90)
    stage.send(values("large", 100, size=1000), per_batch=100)
    await until(stage.is_caught_up)
    assert len(batches_written(stage)[-1]) > 100_000
    assert stage.written() == values("small", 100, 1000) + values("large", 100, 1000)


@simulated
async def test_five_batches_are_in_flight_once_the_broker_knows_the_producer():
    stage, arrivals = Stage(), []
    stage.cluster.weather.latency = lambda connection: 0.1
    stage.cluster.state.topics["out"].max_message_bytes = 101_000
    stage.cluster.on_append = lambda *_: arrivals.append(now())
    stage.send(values("large", 10, size=100_000))
    stage.start()
    await until(stage.is_caught_up)
    round_trips = [round((at - arrivals[0]) / 0.2) for at in arrivals]
    assert round_trips == [0, 1, 1, 1, 1, 1, 2, 2, 2, 2]


@simulated
async def test_order_holds_when_a_batch_fails_with_others_behind_it():
    stage = Stage()
    stage.cluster.state.topics["out"].max_message_bytes = 101_000
    verdicts = iter([ErrorCode.not_enough_replicas, 0, 0, ErrorCode.not_enough_replicas])
    stage.cluster.weather.error = lambda api, *_: api == "produce" and next(verdicts, 0)
    stage.send(values("large", 10, size=100_000))
    stage.start()
    await until(stage.is_caught_up)
    assert stage.written() == values("large", 10, size=100_000)


@simulated
async def test_an_acl_that_goes_after_a_lost_answer_repeats_nothing():
    stage = Stage()
    weather, refused = stage.cluster.weather, ErrorCode.topic_authorization_failed
    weather.loses_answer = lambda call: call.api == "produce" and len(batches_written(stage)) == 1
    weather.error = lambda api, *_: api == "produce" and stage.written() and refused
    stage.send([b"once"])
    sidecar = stage.start()
    await until(sidecar.stall)
    assert sidecar.stall().reason is Reason.NOT_AUTHORIZED
    del weather.error
    await until(stage.is_caught_up)
    assert stage.written() == [b"once"]


@simulated
async def test_a_sequence_and_an_epoch_are_each_used_up_before_they_can_wrap():
    accumulator, send = Accumulator("none"), Send(print)

    def write():
        accumulator.add(Part(send, Columns.from_rows([Row(n, 0, None, b"") for n in range(10)])))
        header = BatchHeader.read(accumulator.next_batch(1 << 20, 0).encode())
        accumulator.in_flight += 1
        accumulator.confirm(0)
        return header.producer_epoch, header.base_sequence

    accumulator.producer, accumulator._sequence = ProducerId(7, 32_765), 2**30 - 15
    assert [write(), write(), write()] == [(32_765, 2**30 - 15), (32_765, 2**30 - 5), (32_766, 0)]
    accumulator.start_new_epoch()
    assert (accumulator.producer, accumulator.spent_id) == (None, 7)
