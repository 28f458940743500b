"""The fake cluster answers as Apache Kafka does, request by request."""

import asyncio
import contextlib
from datetime import timedelta

from kio.schema.errors import ErrorCode

from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.coordinator import Coordinator
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.consumer import assignors, offsets
from sidecar.kafka.consumer.fetch_session import FetchSession
from sidecar.kafka.consumer.offsets import Committed, Generation, Position
from sidecar.kafka.producer import requests
from sidecar.kafka.protocol import apis
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import MEMBERSHIP_LOST, TRANSACTION_WAITS, BrokerError, code_of
from sidecar.kafka.settings import client_config
from sidecar.records import Columns, Row, encode_batch
from tests.fake_kafka.either import TOPIC_MAX_BYTES, on_either_cluster

OK = ErrorCode.none


@contextlib.asynccontextmanager
async def connections(cluster):
    """Gives a function that makes one more connection to the cluster's only broker."""
    with contextlib.closing(KafkaClient(client_config([cluster.connection]))) as client:

        def new():
            return Connections(client, ClientId("test"), 30)

        async def has_loaded(broker):
            await offsets.fetch_committed(broker, cluster.group, cluster.input, [0])
            return await requests.init_producer_id(broker)

        while True:
            with contextlib.suppress(BrokerError):
                await Coordinator(client, ClientId("test"), cluster.group).call(new(), has_loaded)
                break
        yield lambda: new().at(cluster.connection.bootstrap_servers[0])


async def code_from(request):
    try:
        await request
    except BrokerError as error:
        return code_of(error)
    return OK


@on_either_cluster
async def test_producer_sequences(cluster):
    async with connections(cluster) as connect:
        broker = connect()
        producer = await requests.init_producer_id(broker)

        async def write(sequence, epoch=0, key=b"k", value=b"v", number=0):
            batch = encode_batch(
                [Columns.from_rows([Row(-1, -1, key, value)])],
                compression="none",
                producer_id=producer.id,
                producer_epoch=epoch,
                base_sequence=sequence,
                now_ms=1_800_000_000_000 - 10**11,
            )
            response = await requests.produce(broker, cluster.output, {number: batch}, 30)
            (answer,) = response.responses[0].partition_responses
            return answer.error_code or answer.base_offset

        assert [await write(sequence) for sequence in range(6)] == [0, 1, 2, 3, 4, 5]
        # The last five are known as repeats.
        assert [await write(5), await write(1)] == [5, 1]
        assert await write(0) is await write(7) is ErrorCode.out_of_order_sequence_number
        assert await write(6, key=None) is ErrorCode.invalid_record
        assert await write(6, value=bytes(TOPIC_MAX_BYTES)) is ErrorCode.message_too_large
        assert await write(6, number=2) is ErrorCode.unknown_topic_or_partition

        # A new epoch starts at 0, and fences the old one.
        assert await write(6, epoch=1) is ErrorCode.out_of_order_sequence_number
        assert await write(0, epoch=1) == 6
        assert await write(6) is ErrorCode.invalid_producer_epoch

        # In a log that has records, a producer that is not known may start anywhere.
        producer = await requests.init_producer_id(broker)
        assert await write(3) == 7
        assert await write(2) is ErrorCode.out_of_order_sequence_number


@on_either_cluster
async def test_fetches_and_their_sessions(cluster):
    cluster.produce(3)
    async with connections(cluster) as connect:
        broker = connect()
        session = FetchSession(
            cluster.input, max_bytes=999, read_committed=True, is_incremental=True
        )

        async def fetch(wanted, max_bytes=999, epoch=0):
            asked = {n: (offset, max_bytes, epoch) for n, offset in wanted.items()}
            answers = (await session.fetch(broker, asked, 0.01)).partitions.items()
            return {n: x.error_code or (x.high_watermark, bool(x.records)) for n, x in answers}

        assert await fetch({0: 3, 1: 0}) == {0: (3, False), 1: (0, False)}
        assert await fetch({0: 3, 1: 0}) == {}
        cluster.produce(2)
        assert await fetch({0: 3, 1: 0}) == {0: (5, True)}
        assert await fetch({1: 0}) == {}
        assert await fetch({0: 0}, max_bytes=1) == {0: (5, True)}
        assert await fetch({0: 6}) == {0: ErrorCode.offset_out_of_range}
        assert await fetch({0: 0}, epoch=1) == {0: ErrorCode.unknown_leader_epoch}

        for session_id, epoch, code in (
            (session._id, 99, ErrorCode.invalid_fetch_session_epoch),
            (session._id ^ 0x5555, 1, ErrorCode.fetch_session_id_not_found),
        ):
            request = session._request({}, {}, 0.01)
            request.session_id, request.session_epoch = session_id, epoch
            assert (await broker.request(apis.FETCH, request)).error_code is code


@on_either_cluster
async def test_where_an_epoch_ends(cluster):
    cluster.produce(3)
    async with connections(cluster) as connect:

        async def end_of(epoch, current=0):
            asked = Fields(partition=0, current_leader_epoch=current, leader_epoch=epoch)
            request = Fields(
                replica_id=-1, topics=[Fields(topic=cluster.input, partitions=[asked])]
            )
            response = await connect().request(apis.OFFSET_FOR_LEADER_EPOCH, request)
            (answer,) = response.topics[0].partitions
            return answer.error_code or (answer.leader_epoch, answer.end_offset)

        assert [await end_of(0), await end_of(1)] == [(0, 3), (-1, -1)]
        assert await end_of(0, current=1) is ErrorCode.unknown_leader_epoch


class Member:
    def __init__(self, cluster, connect, instance_id=None):
        self._cluster, self._joins, self._others = cluster, connect(), connect()
        self.generation = Generation(cluster.group, -1, "", instance_id)

    async def join(self, topic="a", assignor="range"):
        subscription = assignors.encode_subscription(assignors.Subscription([topic], {}, -1))
        request = self._fields(
            session_timeout=timedelta(seconds=30),
            rebalance_timeout=timedelta(seconds=30),
            protocol_type="consumer",
            protocols=[Fields(name=assignor, metadata=subscription)],
        )
        answer = await self._joins.request(apis.JOIN_GROUP, request)
        self.generation = self.generation._replace(
            number=answer.generation_id if not answer.error_code else self.generation.number,
            member_id=answer.member_id or self.generation.member_id,
        )
        return answer.error_code or (answer.generation_id, len(answer.members))

    async def sync(self, plan=()):
        plan = [Fields(member_id=x.generation.member_id, assignment=data) for x, data in plan]
        answer = await self._joins.request(apis.SYNC_GROUP, self._fields(assignments=plan))
        return answer.error_code or answer.assignment

    async def heartbeat(self):
        return (await self._others.request(apis.HEARTBEAT, self._fields())).error_code

    async def hear_of_a_rebalance(self):
        while not (code := await self.heartbeat()):
            pass
        assert code is ErrorCode.rebalance_in_progress

    async def leave(self):
        return (await self._others.request(apis.LEAVE_GROUP, self._fields())).error_code

    async def commit(self, generation=None):
        generation, at = generation or self.generation, {0: Position(5, 3)}
        topic = self._cluster.input
        return await code_from(offsets.commit_offsets(self._others, generation, topic, at, "text"))

    def _fields(self, **more):
        group, number, member_id, instance_id = self.generation
        names = {"group_id": group, "generation_id": number, "member_id": member_id}
        return Fields(group_instance_id=instance_id, **names, **more)


@on_either_cluster
async def test_a_rebalance_and_the_commits_that_cross_it(cluster):
    async with connections(cluster) as connect:
        leader, follower, stranger = (Member(cluster, connect) for _ in range(3))
        assert await stranger.commit(Generation.outsider(cluster.group)) is OK
        stored = await offsets.fetch_committed(connect(), cluster.group, cluster.input, [0, 1])
        assert stored == {0: Committed(Position(5, 3), "text")}

        assert await leader.join() is ErrorCode.member_id_required
        assert (await leader.join(), await leader.sync()) == ((1, 1), b"")
        assert await follower.join() is ErrorCode.member_id_required
        joining, number = asyncio.create_task(follower.join()), 2
        await leader.hear_of_a_rebalance()
        assert (await leader.join(), await joining) == ((number, 2), (number, 0))

        assert await leader.commit() is ErrorCode.rebalance_in_progress
        assert await leader.heartbeat() is OK
        waiting = asyncio.create_task(follower.sync())
        assert (await leader.sync([(follower, b"yours")]), await waiting) == (b"", b"yours")
        # Whoever owns the partition.
        assert await leader.commit() is await follower.commit() is OK
        assert (
            await stranger.commit(Generation.outsider(cluster.group)) is ErrorCode.unknown_member_id
        )
        assert await stranger.join(assignor="other") is ErrorCode.inconsistent_group_protocol

        # A follower's join starts a rebalance only if it says something new.
        assert (await follower.join(), await leader.heartbeat()) == ((number, 0), OK)
        earlier, rejoining = leader.generation, asyncio.create_task(follower.join(topic="b"))
        await leader.hear_of_a_rebalance()
        assert await leader.commit() is OK
        assert (await leader.join(), await rejoining) == ((number + 1, 2), (number + 1, 0))
        assert await leader.commit(earlier) is ErrorCode.illegal_generation

        assert await follower.leave() is OK
        assert await follower.heartbeat() is ErrorCode.unknown_member_id
        assert await leader.sync() is ErrorCode.rebalance_in_progress


@on_either_cluster
async def test_a_static_member_that_restarts_gets_its_old_assignment(cluster):
    async with connections(cluster) as connect:
        old, new = Member(cluster, connect, "same"), Member(cluster, connect, "same")
        assert (await old.join(), await old.sync([(old, b"")])) == ((1, 1), b"")
        assert (await new.join(topic="another"), await new.heartbeat()) == ((1, 0), OK)
        assert await old.heartbeat() is await old.commit() is ErrorCode.fenced_instance_id
        assert await new.join(topic="another") == (2, 1)


@on_either_cluster
async def test_transactions(cluster):
    async def ask(api, **fields):
        """Gives the first answer that is not to wait."""
        while True:
            answer = await broker.request(api, Fields(**fields))
            if answer.error_code not in TRANSACTION_WAITS:
                return answer

    async def init(name):
        await broker.request(apis.FIND_COORDINATOR, Fields(key=name, key_type=1))
        answer = await ask(
            apis.INIT_PRODUCER_ID, transactional_id=name, transaction_timeout=timedelta(seconds=60)
        )
        return {
            "transactional_id": name,
            "producer_id": answer.producer_id,
            "producer_epoch": answer.producer_epoch,
        }

    async def end(producer, commit=True):
        return (await ask(apis.END_TXN, **producer, committed=commit)).error_code

    async def send_offset(producer, offset, generation=None):
        await ask(apis.ADD_OFFSETS_TO_TXN, **producer, group_id=cluster.group)
        named = Fields(**producer)
        member = generation or Generation.outsider(cluster.group)
        what = cluster.input, {0: Position(offset)}, {0: ""}
        return await code_from(offsets.commit_in_transaction(broker, member, *what, named))

    async def stable():
        while await code_from(read(stable=True)):
            pass
        return (await read(stable=True))[0].position.offset

    def read(stable):
        return offsets.fetch_committed(broker, cluster.group, cluster.input, [0], stable=stable)

    async with connections(cluster) as connect:
        broker, name = connect(), f"{cluster.group}.writer"
        first = await init(name)
        assert await end(first) is ErrorCode.invalid_txn_state
        assert await send_offset(first, 5) is OK
        assert await read(stable=False) == {}
        assert await code_from(read(stable=True)) is ErrorCode.unstable_offset_commit
        assert [await end(first), await end(first), await stable()] == [OK, OK, 5]
        assert await end(first, commit=False) is ErrorCode.invalid_txn_state

        # A repeat of that commit ends whichever transaction is open by then (KAFKA-17754).
        assert await send_offset(first, 6) is OK
        assert [await end(first), await stable()] == [OK, 6]

        # Asking for the id again aborts what is open, and fences the epoch.
        assert await send_offset(first, 7) is OK
        second = await init(name)
        assert second["producer_id"] == first["producer_id"]
        assert second["producer_epoch"] == first["producer_epoch"] + 2
        assert [await end(first), await stable()] == [ErrorCode.producer_fenced, 6]

        # Of two that are both committed, the one whose offset was sent last wins.
        other = await init(f"{name}.1")
        assert [await send_offset(second, 8), await send_offset(other, 9)] == [OK, OK]
        assert await end(other) is OK
        await init(f"{name}.1")
        assert [await end(second), await stable()] == [OK, 9]

        stranger = Generation(cluster.group, 3, "stranger")
        assert await send_offset(second, 10, stranger) in MEMBERSHIP_LOST
