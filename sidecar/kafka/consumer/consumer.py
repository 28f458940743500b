"""A consumer of one topic. It owns partitions one by one, and fetches and commits when told to.

    assigned by the group -> started -> draining -> released

Kafka checks that a commit comes from a member of the current generation, and not that the member
owns the partition. So that is checked here: a commit is sent, or sent again in a later generation,
only for a partition that has been ours without a break.
"""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping

from sidecar.kafka.client.backoff import MAX_RETRY_BACKOFF
from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.coordinator import Coordinator
from sidecar.kafka.client.metadata import NO_NODE
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.consumer import offsets, skips
from sidecar.kafka.consumer.commit_metadata import NEW_START, CommitMetadata, Skips, StateCommit
from sidecar.kafka.consumer.config import ConsumerConfig
from sidecar.kafka.consumer.fetcher import Fetcher
from sidecar.kafka.consumer.listener import ConsumerListener
from sidecar.kafka.consumer.member import Member
from sidecar.kafka.consumer.offset_reset import OffsetReset
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.consumer.stable_offsets import StableOffsets
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import KafkaError, Starting

# Partitions that drain within this time of the first go in the same rebalance.
_GATHER_RELEASES = 0.3
# A commit that crosses a rebalance waits this long for it, before it counts as failed.
_COMMIT_WAITS_FOR_REBALANCE = 4.0


class Consumer:
    """Given `first`, it shares that consumer's place in the group, and its partition numbers."""

    def __init__(
        self, client: KafkaClient, config: ConsumerConfig, first: "Consumer | None" = None
    ) -> None:
        self.client_id = client_id = ClientId(config.client_id)
        self.group = config.group
        self._client = client
        self._config = config
        self.topic = client.topic(config.topic)
        self._skips_coordinator = Coordinator(client, client_id, skips.request_group(config.group))
        self._commits = Connections(client, client_id, config.request_timeout)
        self._lookups = Connections(client, client_id, config.request_timeout)
        self._is_first = first is None
        if first is None:
            self._coordinator = Coordinator(client, client_id, config.group)
            self._member = Member(client, client_id, config, self._coordinator, self)
        else:
            self._coordinator, self._member = first._coordinator, first._member
            self._member.subscribe(self.topic, self)
        self._fetcher = Fetcher(client, client_id, config, self._lookups, self._session_ends_at)
        self._reset = OffsetReset(config, self.topic, self._lookups)
        self._stable = StableOffsets(
            config, self.topic, self._coordinator, self._commits, self._member
        )
        self._identity = (client.metadata.cluster_changes, self.topic.recreations)
        self._assigned: set[int] = set()
        # What our last join told the group that we own.
        self._claimed: set[int] = set()
        # The started partitions, each with the epoch in which it was.
        self._owned: dict[int, int] = {}
        self._epoch = 0
        self._draining: dict[int, asyncio.Task[None]] = {}
        self._starting: asyncio.Task[None] | None = None
        self._start_error: KafkaError | None = None
        self._released = asyncio.Event()
        self._rejoin_timer: asyncio.TimerHandle | None = None
        # What the group's commits say, by partition. An owned one's goes into its next commit.
        self.state_commits: dict[int, StateCommit] = {}

    @property
    def error(self) -> KafkaError | None:
        """What keeps it from reading all that it should."""
        return self.topic.error or self._member.error or self._start_error

    async def run(self, listener: ConsumerListener) -> None:
        self._listener = listener
        self._client.on_refresh.append(self._on_refresh)
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._tasks.create_task(self._fetcher.run(listener))
                if self._is_first:
                    await self._member.run()
        finally:
            self._client.on_refresh.remove(self._on_refresh)
            self.lose_all()

    async def leave(self) -> None:
        if self._is_first:
            await self._member.leave()

    def fetch(self, partition: int, offset: int, max_bytes: int) -> None:
        """The request stands until it is answered, replaced or revoked."""
        self._fetcher.fetch(partition, offset, max_bytes)

    async def commit(
        self,
        offsets: Mapping[int, int],
        epochs: Mapping[int, int],
        named: Mapping[int, Skips],
        transaction: Fields | None = None,
    ) -> None:
        """Those whose epoch is over are left out. After a `KafkaError` any may have been stored."""
        # Leader epochs are looked up once. Later the same offset may be of another record.
        positions = {
            number: self._fetcher.position(number, offset)
            for number, offset in offsets.items()
            if self._owned.get(number) == epochs[number]
        }
        while positions and (generation := self._member.generation):
            try:
                await self._commit(generation, positions, named, transaction)
                return
            except KafkaError as error:
                if not self._member.commit_failed(generation, error):
                    raise
                try:
                    async with asyncio.timeout(_COMMIT_WAITS_FOR_REBALANCE):
                        await self._member.wait_for_change(generation)
                except TimeoutError:
                    raise error from None
            positions = self._still_owned(positions, epochs)

    def owns(self, epochs: Mapping[int, int]) -> bool:
        """Whether all these partitions have been ours since their epochs, without a break."""
        return epochs.items() <= self._owned.items()

    def has_started(self, partition: int) -> bool:
        return partition in self._owned

    async def read_stable(self, epochs: Mapping[int, int]) -> dict[int, Position]:
        """Where the group has those that are still ours, once no transaction can change that."""
        wanted = [number for number in epochs if self._owned.get(number) == epochs[number]]
        usable = self._reset.usable(await self._stable.read(wanted)) if wanted else {}
        if not usable.keys() >= {*wanted}:
            # Their offsets have vanished, which a new start will explain and mend.
            self.start_again()
        return {number: usable[number] for number in wanted if number in usable}

    def start_again(self) -> None:
        """Give up every partition at once, and join the group again."""
        self._member.lose()

    def rewind(
        self, positions: Mapping[int, Position], epochs: Mapping[int, int]
    ) -> dict[int, int]:
        """Forget what was read of those that are still ours, and their fetches. Gives offsets."""
        positions = self._still_owned(positions, epochs)
        self._fetcher.remove(positions)
        self._fetcher.add(positions)
        return {number: at.offset for number, at in positions.items()}

    async def read_skips(self, partitions: Iterable[int]) -> dict[int, Skips]:
        return await self._skips_coordinator.call(
            self._lookups,
            lambda broker: skips.requested(broker, self.group, self.topic, partitions),
        )

    def _still_owned(
        self, positions: Mapping[int, Position], epochs: Mapping[int, int]
    ) -> dict[int, Position]:
        return {n: at for n, at in positions.items() if self._owned.get(n) == epochs[n]}

    # What the member calls.

    def claim(self) -> list[int]:
        self._stable.joining()
        self._claimed = self._assigned | {*self._owned}
        return sorted(self._claimed)

    def assign(self, partitions: list[int]) -> None:
        self._stable.joined()
        self._listener.rebalanced()
        self._assigned = {*partitions}
        self._drain(self._owned.keys() - self._assigned)
        self._start_the_rest()
        self._rejoin_if_released()

    def assign_none(self) -> None:
        self._assigned = self._claimed = set()
        self._start_the_rest()
        self._drain(self._owned)

    async def wait_until_released(self) -> None:
        while self._owned:
            self._released.clear()
            await self._released.wait()

    def lose_all(self) -> None:
        # What a join under way has claimed stays, since the leader will hold that back.
        self._assigned = set()
        self._start_the_rest()
        for task in self._draining.values():
            task.cancel()
        self._revoke(sorted(self._owned))

    # Partitions that come.

    def _start_the_rest(self) -> None:
        # Offsets that were read for an earlier assignment may have been overtaken since.
        if self._starting is not None:
            self._starting.cancel()
        self._starting = None
        if self._assigned <= self._owned.keys():
            self._start_error = None
            return
        if not self._owned:
            group = self._config.group
            self._start_error = self._start_error or Starting(f"reading the offsets of {group}")
        self._starting = self._tasks.create_task(self._start())

    async def _start(self) -> None:
        while generation := self._member.generation:
            try:
                await self._try_to_start(generation)
            except KafkaError as error:
                if not self._member.commit_failed(generation, error):
                    self._start_error = error
                    self._client.request_refresh()
                await asyncio.sleep(MAX_RETRY_BACKOFF / 2)
            else:
                self._start_error = None
                return

    async def _try_to_start(self, generation: offsets.Generation) -> None:
        wanted = sorted(self._assigned - self._owned.keys())
        stored = await self._stable.read(wanted)
        usable = self._reset.usable(stored)
        if self._config.is_copartitioned:
            said = {n: CommitMetadata.read(each.metadata).state for n, each in stored.items()}
            ours = {n: each for n, each in self.state_commits.items() if n in self._owned}
            self.state_commits = {n: each for n, each in said.items() if each} | ours
        resumed = {number: usable[number] for number in wanted if number in usable}
        self._own(resumed, {n: CommitMetadata.read(stored[n].metadata).skips for n in resumed})
        missing = [number for number in wanted if number not in usable]
        if led := [number for number in missing if self.topic.leader(number).node != NO_NODE]:
            chosen = await self._reset.choose(led, self._listener)
            if self._config.is_copartitioned:
                self.state_commits = dict.fromkeys(chosen, NEW_START) | self.state_commits
            with self._stable.plain_commit(generation):
                await self._commit(generation, chosen, {})
            self._own(chosen, {})
        if led != missing:
            raise self.topic.no_leader()
        self._reset.started()

    def _own(self, positions: Mapping[int, Position], named: Mapping[int, Skips]) -> None:
        if positions:
            self._epoch += 1
            self._owned |= dict.fromkeys(positions, self._epoch)
            self._reset.ever_committed.update(positions)
            self._fetcher.add(positions)
            committed = {number: at.offset for number, at in positions.items()}
            self._listener.assigned(self._epoch, committed, named)

    # Partitions that go.

    def _drain(self, partitions: Iterable[int]) -> None:
        if new := sorted({*partitions} - self._draining.keys()):
            task = self._tasks.create_task(self._listener.drain(new, self._release))
            self._draining |= dict.fromkeys(new, task)

    def _release(self, partitions: list[int]) -> None:
        self._revoke(partitions)
        if self._assigned.intersection(partitions):
            # A later rebalance gave it back while it drained.
            self._start_the_rest()
        self._rejoin_if_released()

    def _revoke(self, partitions: list[int]) -> None:
        for number in partitions:
            del self._owned[number]
            self._draining.pop(number, None)
        if partitions:
            self._fetcher.remove(partitions)
            self._listener.revoked(partitions)
            self._released.set()

    def _rejoin_if_released(self) -> None:
        """The leader hands a partition on only once a join of ours no longer claims it."""

        def rejoin() -> None:
            self._rejoin_timer = None
            if self._claimed - self._assigned - self._owned.keys():
                self._member.rejoin()

        if not self._draining:
            rejoin()
        elif self._rejoin_timer is None:
            self._rejoin_timer = asyncio.get_running_loop().call_later(_GATHER_RELEASES, rejoin)

    async def _commit(
        self,
        generation: offsets.Generation,
        positions: Mapping[int, Position],
        named: Mapping[int, Skips],
        transaction: Fields | None = None,
    ) -> None:
        def request(broker: Broker) -> Awaitable[None]:
            arguments = broker, generation, topic, positions, metadata
            if transaction is not None:
                return offsets.commit_in_transaction(*arguments, transaction)
            return offsets.commit_offsets(*arguments, may_resend=not self._config.is_transactional)

        topic, common = self._config.topic, self._reset.metadata
        metadata = dict.fromkeys(positions, str(common))
        for number in positions.keys() & {*named, *self.state_commits}:
            own = common._replace(skips=named.get(number, {}), state=self.state_commits.get(number))
            metadata[number] = str(own)
        await self._coordinator.call(self._commits, request)

    def _session_ends_at(self) -> float:
        return self._member.session_ends_at

    def _on_refresh(self) -> None:
        cluster_changes, _ = identity = (
            self._client.metadata.cluster_changes,
            self.topic.recreations,
        )
        if identity == self._identity:
            self._member.watch_partition_count()
            return
        if cluster_changes != self._identity[0]:
            # A mirror has other topic ids, and its own offsets. Judge them as a new process would.
            self._coordinator.forget()
            self._skips_coordinator.forget()
            self._reset = OffsetReset(self._config, self.topic, self._lookups)
        self._identity = identity
        self._member.lose()
