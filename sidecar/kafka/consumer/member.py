"""A place in a consumer group, by Kafka's classic protocol."""

import asyncio
import contextlib
from collections.abc import Collection
from datetime import timedelta
from typing import TYPE_CHECKING, Protocol

from sidecar.kafka import admin
from sidecar.kafka.client.backoff import next_backoff
from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.coordinator import Coordinator
from sidecar.kafka.client.metadata import Topic, partition_count
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.consumer import assignors
from sidecar.kafka.consumer.assignors import COOPERATIVE_STICKY, Partitions, Subscription
from sidecar.kafka.consumer.config import ConsumerConfig
from sidecar.kafka.consumer.offsets import Generation
from sidecar.kafka.protocol import apis, errors
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import BrokerError, ErrorCode, KafkaError

if TYPE_CHECKING:
    from kio.schema.join_group.v5 import JoinGroupResponse


class Owner(Protocol):
    """Whoever works on the partitions that the member is given."""

    def claim(self) -> list[int]:
        """For a join: the partitions that must not go to another member yet."""

    def assign(self, partitions: list[int]) -> None:
        """The whole of the new assignment."""

    def assign_none(self) -> None:
        """Start to release every partition."""

    async def wait_until_released(self) -> None: ...

    def lose_all(self) -> None:
        """Others may have them already, so nothing more may be committed."""


class Member:
    """Joins, and joins again whenever the group or its owner asks.

    Under `cooperative-sticky` it joins at once, and the owner keeps working (KIP-429). Under
    `range` the owner first releases everything. Heartbeats have a task and a connection of their
    own, so nothing that the owner does, or fails to do, can cost the membership.

    With several topics, each has an owner, and all owners get the same partition numbers.
    """

    def __init__(
        self,
        client: KafkaClient,
        client_id: ClientId,
        config: ConsumerConfig,
        coordinator: Coordinator,
        owner: Owner,
    ) -> None:
        self._client = client
        self._config = config
        self._topic = client.topic(config.topic)
        self._coordinator = coordinator
        self._owners = {self._topic: owner}
        self._joins = Connections(client, client_id, config.request_timeout)
        # Short enough to find a new coordinator before the session expires.
        self._heartbeats = Connections(client, client_id, config.session_timeout / 3)
        self._member_id = ""
        self._last_generation = -1
        self._is_cooperative = self._is_joining = self._has_synced = False
        self._has_missed_an_answer = False
        self._partition_count = 0
        # While we lead: the topics that only other members read, as our plan counted them.
        self._other_counts: dict[str, int] = {}
        self._must_rejoin = asyncio.Event()
        self._generation_changed = asyncio.Event()
        self._join_error: KafkaError | None = self._joining()
        self._heartbeat_error: KafkaError | None = None
        # None while we are not in the group. A new object at each step of a join, so that an
        # answer to an earlier request is known for what it is.
        self.generation: Generation | None = None
        # Until when the partitions are surely ours. Later, another may be working on them.
        self.session_ends_at = 0.0

    @property
    def error(self) -> KafkaError | None:
        return self._join_error or self._heartbeat_error

    def subscribe(self, topic: Topic, owner: Owner) -> None:
        """To a further topic, before `run`."""
        self._owners[topic] = owner

    async def run(self) -> None:
        for topic in self._owners:
            await topic.found.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send_heartbeats())
            tasks.create_task(self._watch_other_topics())
            while True:
                if not self._is_cooperative:
                    await self._release_all()
                partitions = await self._join()
                self._must_rejoin.clear()
                for owner in self._owners.values():
                    owner.assign(partitions)
                self.watch_partition_count()
                await self._must_rejoin.wait()

    async def leave(self) -> None:
        async def request(coordinator: Broker) -> None:
            fields = Fields(group_id=self._config.group, member_id=self._member_id)
            response = await coordinator.request(apis.LEAVE_GROUP, fields)
            errors.raise_for(response.error_code, f"cannot leave the group {self._config.group}")

        # A static member keeps its place on purpose, so that a quick restart moves nothing.
        if self._member_id and self._config.group_instance_id is None:
            await self._coordinator.call(self._heartbeats, request)

    def rejoin(self) -> None:
        self._must_rejoin.set()

    def renew_generation(self) -> None:
        """Without waiting for a drain, which may itself be waiting for this."""
        if self._is_cooperative:
            self.rejoin()
        else:
            self.lose()

    def watch_partition_count(self) -> None:
        if len(self._topic.leaders) != self._partition_count:
            self.rejoin()

    def lose(self, error: KafkaError | None = None) -> None:
        """Give up every partition at once, and join again."""
        self._join_error, self._heartbeat_error = error or self._joining(), None
        self._set_generation(None)
        self._lose_all()
        self.rejoin()

    def commit_failed(self, generation: Generation, error: KafkaError) -> bool:
        """Whether it only crossed a rebalance, and may be made again in the next generation."""
        code = errors.code_of(error)
        is_rebalancing = code is ErrorCode.rebalance_in_progress
        if is_rebalancing and generation is self.generation and not self._is_cooperative:
            # Some brokers take no commit during a rebalance. A drain would only hold it up.
            self.lose()
        else:
            self._react(generation, error)
        return is_rebalancing or code is ErrorCode.illegal_generation

    async def wait_for_change(self, generation: Generation) -> None:
        while self.generation is generation:
            self._generation_changed.clear()
            await self._generation_changed.wait()

    async def _release_all(self) -> None:
        for owner in self._owners.values():
            owner.assign_none()
        for owner in self._owners.values():
            await owner.wait_until_released()

    def _lose_all(self) -> None:
        for owner in self._owners.values():
            owner.lose_all()

    def _react(self, generation: Generation, error: KafkaError) -> None:
        code = errors.code_of(error)
        if generation is not self.generation:
            return
        # While we join, the group can be a generation ahead of the answer that will say so.
        is_overtaken = self._is_joining and code is ErrorCode.illegal_generation
        if code is ErrorCode.rebalance_in_progress:
            self.rejoin()
        elif code in errors.MEMBERSHIP_LOST and not is_overtaken:
            self.lose(error)

    async def _send_heartbeats(self) -> None:
        async def request(coordinator: Broker) -> None:
            response = await coordinator.request(apis.HEARTBEAT, _naming(generation))
            errors.raise_for(response.error_code, f"cannot stay in the group {generation.group}")

        while True:
            await asyncio.sleep(self._config.heartbeat_interval)
            if self.generation is None:
                continue
            generation, sent_at = self.generation, asyncio.get_running_loop().time()
            try:
                await self._coordinator.call(self._heartbeats, request)
            except KafkaError as error:
                self._react(generation, error)
                if errors.code_of(error) is not ErrorCode.rebalance_in_progress:
                    if generation is self.generation and not self._is_joining:
                        self._heartbeat_error = error
                    continue
            self._renew_session(sent_at)

    async def _join(self) -> list[int]:
        backoff = self._client.config.retry_backoff
        self._is_joining, self._has_missed_an_answer = True, False
        while True:
            try:
                partitions = await self._join_and_sync()
            except KafkaError as error:
                code = errors.code_of(error)
                if code in (ErrorCode.unknown_member_id, ErrorCode.fenced_instance_id):
                    self.lose(error)
                if code is ErrorCode.unknown_member_id:
                    # Only a join tells this from another process having our group.instance.id.
                    # Joining afresh would throw that one out, and the two would take turns.
                    self._member_id = ""
                if code not in (ErrorCode.rebalance_in_progress, ErrorCode.illegal_generation):
                    self._join_error, self._has_missed_an_answer = error, True
                await asyncio.sleep(backoff)
                backoff = next_backoff(backoff)
            else:
                self._is_joining, self._join_error = False, None
                return partitions

    async def _join_and_sync(self) -> list[int]:
        await self._client.refresh()
        config, self._partition_count = self._config, len(self._topic.leaders)
        joined = await self._coordinator.call(self._joins, self._join_group)
        self._is_cooperative = joined.protocol_name == COOPERATIVE_STICKY
        # Only the cooperative assignor keeps others off what we own. A generation whose answer we
        # never saw may have used another.
        is_unseen = self._has_missed_an_answer and joined.generation_id > self._last_generation + 1
        if is_unseen or not self._is_cooperative:
            self._lose_all()
        self._last_generation, self._has_missed_an_answer = joined.generation_id, False
        generation = Generation(
            config.group, joined.generation_id, self._member_id, config.group_instance_id
        )
        self._set_generation(generation)

        self._other_counts = {}
        plan = await self._assign(joined) if joined.members else {}
        sent_at = asyncio.get_running_loop().time()
        ours = await self._coordinator.call(
            self._joins, lambda coordinator: self._sync_group(coordinator, generation, plan)
        )
        if config.group_instance_id and not (self._has_synced or joined.members):
            self._has_synced = True
            await self._check_old_assignment(ours)
        if self.generation is not generation:
            raise self._joining()
        self._has_synced = True
        self._set_generation(Generation(*generation))
        self._renew_session(sent_at)
        # A leader that knows nothing of tasks hands out each topic by itself.
        return [
            number
            for number in sorted({n for topic in self._owners for n in ours.get(topic.name, [])})
            if all(number in ours.get(x.name, []) or number >= len(x.leaders) for x in self._owners)
        ]

    async def _join_group(self, coordinator: Broker) -> "JoinGroupResponse":
        config = self._config
        api = apis.STATIC_JOIN_GROUP if config.group_instance_id else apis.JOIN_GROUP
        while True:
            # A follower's join starts a rebalance only if this has changed, and the generation in
            # it has. Without a new one, late commits for released partitions would still be taken.
            owned = {topic.name: owner.claim() for topic, owner in self._owners.items()}
            subscription = assignors.encode_subscription(
                Subscription([*owned], owned, self._last_generation, config.client_rack)
            )
            request = Fields(
                group_id=config.group,
                session_timeout=timedelta(seconds=config.session_timeout),
                rebalance_timeout=timedelta(seconds=config.rebalance_timeout),
                member_id=self._member_id,
                group_instance_id=config.group_instance_id,
                protocol_type="consumer",
                protocols=[
                    Fields(name=name, metadata=subscription) for name in assignors.ASSIGNORS
                ],
            )
            # Answered only when the slowest member has joined.
            response = await coordinator.request(
                api, request, wait=config.rebalance_timeout, may_resend=not any(owned.values())
            )
            if response.error_code is not ErrorCode.member_id_required:
                errors.raise_for(response.error_code, f"cannot join the group {config.group}")
            self._member_id = response.member_id
            if not response.error_code:
                return response

    async def _assign(self, joined: "JoinGroupResponse") -> dict[str, Partitions]:
        # A static member's id changes when it restarts, and its instance id does not.
        members = sorted(
            joined.members, key=lambda m: getattr(m, "group_instance_id", None) or m.member_id
        )
        subscriptions = {m.member_id: assignors.decode_subscription(m.metadata) for m in members}
        others = {topic for each in subscriptions.values() for topic in each.topics}
        self._other_counts = await self._count_partitions(others - {self._config.topic})
        counts = {self._config.topic: self._partition_count, **self._other_counts}
        together = [self._config.topic] if self._config.is_copartitioned else []
        return assignors.assign(joined.protocol_name, subscriptions, counts, together)

    async def _count_partitions(self, topics: Collection[str]) -> dict[str, int]:
        described = (await self._client.describe(sorted(topics))).topics if topics else ()
        return {str(topic.name): partition_count(topic) for topic in described}

    async def _watch_other_topics(self) -> None:
        """Their readers see no change in a topic that was missing only from our own answer."""
        while True:
            await asyncio.sleep(self._client.config.metadata_max_age)
            with contextlib.suppress(KafkaError):
                if await self._count_partitions(self._other_counts) != self._other_counts:
                    self.rejoin()

    async def _sync_group(
        self, coordinator: Broker, generation: Generation, plan: dict[str, Partitions]
    ) -> Partitions:
        request = _naming(generation)
        request.assignments = [
            Fields(member_id=member, assignment=assignors.encode_assignment(partitions))
            for member, partitions in plan.items()
        ]
        # Answered only when the leader has sent its plan, or its session has ended.
        wait = 0.0 if plan else self._config.session_timeout
        response = await coordinator.request(apis.SYNC_GROUP, request, wait=wait)
        errors.raise_for(response.error_code, f"cannot join the group {generation.group}")
        return assignors.decode_assignment(response.assignment)

    async def _check_old_assignment(self, ours: Partitions) -> None:
        """A static member that restarts is handed its old assignment, with no rebalance (KIP-345).

        That is so even if it now reads another topic, or the topic has grown. Raising here leads
        to a second join, which does start one.
        """
        group, topic = self._config.group, self._config.topic
        members = await self._coordinator.call(
            self._joins, lambda coordinator: admin.describe_group(coordinator, group)
        )
        assignments = [assignors.decode_assignment(member.assignment) for member in members]
        assigned = {number for each in assignments for number in each.get(topic, [])}
        if (
            ours.keys() - {each.name for each in self._owners}
            or len(assigned) < self._partition_count
        ):
            raise self._joining()

    def _set_generation(self, generation: Generation | None) -> None:
        self.generation = generation
        self._generation_changed.set()

    def _renew_session(self, heard_from_at: float) -> None:
        ends_at = heard_from_at + self._config.session_timeout
        self.session_ends_at, self._heartbeat_error = max(self.session_ends_at, ends_at), None

    def _joining(self) -> BrokerError:
        return BrokerError(
            ErrorCode.rebalance_in_progress,
            f"joining the group {self._config.group}, which waits for any member that was killed "
            "until its session.timeout.ms",
        )


def _naming(generation: Generation) -> Fields:
    return Fields(
        group_id=generation.group,
        generation_id=generation.number,
        member_id=generation.member_id,
        group_instance_id=generation.instance_id,
    )
