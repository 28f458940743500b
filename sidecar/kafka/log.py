"""`runtime.log.Log` on Kafka: a reader for each inlet and a writer for each outlet."""

import asyncio
from collections.abc import Callable, Mapping

from sidecar.config.settings import Inlet, Settings
from sidecar.delivery.terms import Emits, Failure, Partition
from sidecar.kafka.cluster import Cluster
from sidecar.kafka.fetcher import Fetcher
from sidecar.kafka.member import Member
from sidecar.kafka.offsets import Offsets
from sidecar.kafka.outbox import PendingWrite
from sidecar.kafka.starts import Starts
from sidecar.kafka.writer import Writer
from sidecar.runtime.log import LogListener


class _Reader:
    def __init__(self, inlet: Inlet) -> None:
        self.cluster = Cluster(inlet.connection, inlet.topic)
        offsets = Offsets(self.cluster)
        self.fetcher = Fetcher(inlet, self.cluster, offsets)
        self.member = Member(
            inlet, self.cluster, Starts(inlet, self.cluster, offsets), self.fetcher
        )


class KafkaLog:
    def __init__(self, settings: Settings) -> None:
        self._readers = {inlet.name: _Reader(inlet) for inlet in settings.inlets}
        self._writers = {outlet.name: Writer(outlet) for outlet in settings.outlets}

    async def run(self, listener: LogListener) -> None:
        async with asyncio.TaskGroup() as tasks:
            for writer in self._writers.values():
                tasks.create_task(writer.run())
            for reader in self._readers.values():
                tasks.create_task(reader.cluster.run())
                tasks.create_task(reader.fetcher.run(listener))
            # Emits can be neither checked nor partitioned until their topics are known.
            for writer in self._writers.values():
                await writer.rules.asked.wait()
            for reader in self._readers.values():
                tasks.create_task(reader.member.run(listener))

    async def leave(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for reader in self._readers.values():
                    tasks.create_task(reader.member.leave())
        finally:
            for reader in self._readers.values():
                reader.cluster.close()
            for writer in self._writers.values():
                writer.cluster.close()

    def not_ready(self) -> list[str]:
        outlets = [
            f"outlet {name}: {writer.cluster.problem}"
            for name, writer in self._writers.items()
            if writer.cluster.problem
        ]
        inlets = [
            f"inlet {name}: {problem}"
            for name, reader in self._readers.items()
            if (problem := reader.cluster.problem or reader.member.problem)
        ]
        return outlets + inlets

    def fetch(self, partition: Partition, offset: int, max_bytes: int) -> None:
        self._readers[partition.inlet].fetcher.fetch(partition.number, offset, max_bytes)

    def check(self, emits: Emits) -> Failure | None:
        for outlet, records in emits.items():
            if failure := self._writers[outlet].rules.check(records):
                return failure
        return None

    async def write(self, emits: Emits, delayed: Callable[[Failure], None]) -> None:
        write = PendingWrite(delayed)
        for outlet, records in emits.items():
            self._writers[outlet].add(write, records)
        try:
            await write.done
        except asyncio.CancelledError:
            for outlet in emits:
                self._writers[outlet].withdraw_cancelled()
            raise

    async def commit(self, inlet: str, epoch: int, offsets: Mapping[int, int]) -> None:
        await self._readers[inlet].member.commit(epoch, offsets)
