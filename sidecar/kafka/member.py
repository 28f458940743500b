"""One inlet's place in its consumer group, by Kafka's classic protocol."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog

from sidecar.config.settings import Inlet
from sidecar.kafka import errors, wire
from sidecar.kafka.channel import Address, Channel
from sidecar.kafka.cluster import Cluster
from sidecar.kafka.errors import KafkaTrouble
from sidecar.kafka.fetcher import Fetcher
from sidecar.kafka.pacing import MAX_RETRY_BACKOFF, next_backoff, wait_at_most
from sidecar.kafka.starts import Starts
from sidecar.runtime.log import CommitFailed, LogListener

logger = structlog.get_logger()


@dataclass(slots=True)
class _Term:
    """The time from one join to the next."""

    epoch: int
    generation: wire.Generation
    partitions: list[int]
    # What the topic had when the partitions were handed out.
    partition_count: int
    has_started: bool = False
    ending: asyncio.Event = field(default_factory=asyncio.Event)
    # Nothing more can be committed, so there is no sense in draining.
    lost: asyncio.Event = field(default_factory=asyncio.Event)


class _TermOver(Exception):
    """Ends a term's task group."""


class Member:
    """Joins, holds its partitions until the group changes, and joins again, for ever.

    Heartbeats have a task and a connection of their own, so nothing that delivery does, or fails
    to do, can cost the membership.
    """

    def __init__(self, inlet: Inlet, cluster: Cluster, starts: Starts, fetcher: Fetcher) -> None:
        self._inlet = inlet
        self._cluster = cluster
        self._starts = starts
        self._fetcher = fetcher
        # A join is answered only when the slowest member has drained.
        self._joins = cluster.channel(inlet.rebalance_timeout + 5)
        # Short enough to find a new coordinator before the session expires.
        self._heartbeats = cluster.channel(inlet.session_timeout / 3)
        self._commits = cluster.channel()
        self._coordinator: Address | None = None
        self._member_id = ""
        self._epoch = 0
        self._insisted_on: int | None = None
        self._term: _Term | None = None
        self.problem: str | None = f"waiting for the outlets, to join the group {inlet.group}"
        cluster.on_refresh.append(self._watch_topic)

    async def run(self, listener: LogListener) -> None:
        self.problem = f"joining the group {self._inlet.group}"
        await self._cluster.found.wait()
        while True:
            self._term = await self._join()
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._beat(self._term))
                    tasks.create_task(self._hold(self._term, listener))
                    await self._term.lost.wait()
                    raise _TermOver
            except* _TermOver:
                self._term = None

    async def commit(self, epoch: int, offsets: Mapping[int, int]) -> None:
        term = self._term
        # The generation of the epoch, never a newer one: the broker then turns down a commit that
        # arrives late, which could otherwise rewind the partition's next owner.
        if term is None or term.epoch != epoch or term.lost.is_set():
            raise CommitFailed("the partitions are no longer ours")
        try:
            link = await self._link(self._commits)
            topic, note = self._inlet.topic, self._starts.note
            await wire.commit_offsets(link, term.generation, topic, offsets, note)
        except KafkaTrouble as trouble:
            self._react(trouble, term)
            if trouble.code == errors.REBALANCE_IN_PROGRESS:
                # Some brokers take no commit during a rebalance. A drain would only hold it up.
                term.lost.set()
            raise CommitFailed(str(trouble)) from None

    async def leave(self) -> None:
        # A static member keeps its place on purpose, so that a quick restart moves nothing.
        if self._member_id and self._inlet.group_instance_id is None:
            try:
                link = await self._link(self._heartbeats)
                await wire.leave_group(link, self._inlet.group, self._member_id)
            except KafkaTrouble as trouble:
                logger.warning("left without telling the group", error=str(trouble))

    async def _join(self) -> _Term:
        backoff = self._cluster.settings.retry_backoff
        while True:
            try:
                return await self._try_to_join()
            except wire.MemberIdGiven as given:
                self._member_id = given.member_id
            except KafkaTrouble as trouble:
                self._react(trouble, None)
                await asyncio.sleep(backoff)
                backoff = next_backoff(backoff)

    async def _try_to_join(self) -> _Term:
        inlet = self._inlet
        await self._cluster.refresh()
        count = len(self._cluster.leaders)
        link = await self._link(self._joins)
        # A follower's join starts a rebalance only if its data has changed. Each term needs a
        # generation of its own, or the last one's late commits would still be taken.
        data = b"%d" % self._epoch
        generation, members = await wire.join_group(link, inlet, self._member_id, data)
        self._member_id = generation.member_id
        others = {topic for topics in members.values() for topic in topics} - {inlet.topic}
        counts = {inlet.topic: count, **await self._cluster.partition_counts(sorted(others))}
        share = await wire.sync_group(link, inlet, generation, members, counts)
        self._joins.close()
        self._epoch += 1
        self._fetcher.owned_until = time.monotonic() + inlet.session_timeout
        if share.out_of is not None and share.out_of < count != self._insisted_on:
            # A static member that restarts is handed the old plan, with no rebalance. Once is
            # enough to ask: a leader that is behind should not stop the whole group.
            self._insisted_on = count
            raise KafkaTrouble(f"some partitions of {inlet.topic} have no owner yet")
        return _Term(self._epoch, generation, share.partitions, count)

    async def _hold(self, term: _Term, listener: LogListener) -> None:
        name = self._inlet.name
        committed = await self._find_starts(term, listener)
        if committed is not None:
            self.problem, term.has_started = None, True
            self._fetcher.own(term.partitions)
            listener.assigned(name, term.epoch, committed)
            try:
                self._watch_topic()
                await term.ending.wait()
                await listener.drain(name)
            finally:
                self._fetcher.own([])
                listener.revoked(name)
        raise _TermOver

    async def _find_starts(self, term: _Term, listener: LogListener) -> dict[int, int] | None:
        while not term.ending.is_set():
            try:
                link = await self._link(self._commits)
                return await self._starts.find(link, term.generation, term.partitions, listener)
            except KafkaTrouble as trouble:
                self._react(trouble, term)
                await wait_at_most(term.ending, MAX_RETRY_BACKOFF / 2)
        return None

    async def _beat(self, term: _Term) -> None:
        while True:
            await asyncio.sleep(self._inlet.heartbeat_interval)
            sent_at = time.monotonic()
            try:
                await wire.heartbeat(await self._link(self._heartbeats), term.generation)
            except KafkaTrouble as trouble:
                self._react(trouble, term)
            else:
                self._fetcher.owned_until = sent_at + self._inlet.session_timeout
                if term.has_started:
                    self.problem = None

    def _watch_topic(self) -> None:
        if (term := self._term) is None:
            return
        if self._starts.topic_was_replaced and term.has_started:
            term.lost.set()
        elif len(self._cluster.leaders) != term.partition_count:
            term.ending.set()

    def _react(self, trouble: KafkaTrouble, term: _Term | None) -> None:
        if trouble.code == errors.REBALANCE_IN_PROGRESS:
            if term is not None:
                term.ending.set()
            return
        self.problem = str(trouble)
        if trouble.code not in errors.MEMBERSHIP_LOST:
            self._coordinator = None
            self._cluster.doubt()
            return
        if term is not None:
            term.lost.set()
        elif trouble.code == errors.UNKNOWN_MEMBER_ID:
            # Only a join can tell that from another process having our group.instance.id. Joining
            # afresh would throw that one out, and the two would take turns for ever.
            self._member_id = ""

    async def _link(self, channel: Channel) -> wire.Link:
        if self._coordinator is None:
            self._coordinator = await self._cluster.ask_any(
                lambda link: wire.find_coordinator(link, self._inlet.group)
            )
        return wire.Link(channel, self._coordinator)
