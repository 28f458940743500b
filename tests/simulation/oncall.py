"""Somebody who runs `flow skip` on a record that would fail for ever."""

import asyncio

from sidecar.kafka.client.metadata import TopicId
from sidecar.kafka.consumer.commit_metadata import CommitMetadata
from sidecar.kafka.consumer.skips import request_group
from tests.support.history import Skip


class Operator:
    def __init__(self, world):
        self._world = world
        # A partition has one request at a time.
        self._turns = {source: asyncio.Lock() for source in world.scenario.sources}
        self._last_commits = {}

    async def skip(self, source, offset):
        world, key = self._world, (source, offset)
        cluster, timestamp = world.cluster, world.scenario.records[source][offset].timestamp
        requests = cluster.group(request_group(world.group_of(source.inlet).name)).offsets
        has_ids = cluster.versions[3][1] >= 10
        topic_id = TopicId(cluster.id, cluster.state.topics[source.inlet].id.hex)
        metadata = CommitMetadata(None, topic_id if has_ids else None, {offset: timestamp})
        async with self._turns[source]:
            world.note("oncall", f"asks to skip offset {offset} of {source}")
            world.history.skips.setdefault(key, Skip(world.now()))
            requests[source] = offset, -1, str(metadata)
            if source in self._last_commits:
                # A loss may have moved the commit past it, and a stall makes no newer one.
                self.see_commit(source, *self._last_commits[source])
            while world.history.skips[key].accepted is None and not world.is_over:
                await asyncio.sleep(0.5)
            del requests[source]

    def see_commit(self, source, committed, metadata):
        self._last_commits[source] = committed, metadata
        named = CommitMetadata.read(metadata).skips
        for (where, offset), skip in self._world.history.skips.items():
            if (
                where == source
                and skip.accepted is None
                and (offset in named or offset < committed)
            ):
                skip.accepted = self._world.now()
