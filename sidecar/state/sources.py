"""The topics that the store caches, and whether they are fit for that."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence

import structlog

from sidecar.delivery.types import Failure, Reason
from sidecar.kafka import admin
from sidecar.kafka.client.client import KafkaClient
from sidecar.kafka.client.metadata import Topic
from sidecar.kafka.consumer.commit_metadata import NEW_START, StateCommit
from sidecar.kafka.consumer.config import ConsumerConfig
from sidecar.kafka.consumer.reader import Reader
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import KafkaError

logger = structlog.get_logger()

_SETTINGS = ("cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms")
_USUAL_TOMBSTONE_SECONDS = 86_400.0


class Unfit(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(reason, message)


class Source:
    """The changelog, whose name is empty, or a table."""

    def __init__(self, name: str, client: KafkaClient, config: ConsumerConfig) -> None:
        self.name = name
        self.is_changelog = not name
        self.reader = Reader(client, config)
        self.topic = self.reader.topic
        self.records_read = 0
        # By partition: how often compaction has overtaken its read since that reached the end.
        self.overtaken: Counter[int] = Counter()
        self._client = client
        # An old broker gives no id, so only this process can trust what it has cached.
        self._stand_in_id = client.environment.random.randbytes(16)
        self._settings: dict[str, str] = {}
        # The id of the topic that they are of.
        self._settings_of: bytes | None = None
        self._is_refused = False
        self._asking = asyncio.Lock()

    @property
    def topic_id(self) -> bytes:
        return "/".join(self.topic.id).encode() if self.topic.id else self._stand_in_id

    @property
    def tombstone_seconds(self) -> float:
        """For how long compaction keeps a deletion, at least."""
        milliseconds = self._settings.get("delete.retention.ms", "")
        return int(milliseconds) / 1000 if milliseconds.isdigit() else _USUAL_TOMBSTONE_SECONDS

    async def check_settings(self, *, refresh: bool = False) -> None:
        """Raises `Unfit`, or `KafkaError` if they cannot be read just now."""
        async with self._asking:
            if (refresh and not self._is_refused) or self._settings_of != self.topic_id:
                await self._read_settings()
        policy = self._settings.get("cleanup.policy", "compact")
        limits = (self._settings.get(name, "-1") for name in ("retention.ms", "retention.bytes"))
        deletes = "delete" in policy and any(limit != "-1" for limit in limits)
        if self.is_changelog and ("compact" not in policy or deletes):
            raise Unfit(
                Reason.CHANGELOG_UNUSABLE,
                f"the changelog {self.topic.name} has cleanup.policy={policy}. It must be "
                "compacted, and delete nothing by age or size: set cleanup.policy=compact",
            )

    async def _read_settings(self) -> None:
        topic_id, name, before = self.topic_id, self.topic.name, self._settings
        try:
            self._settings = await self._client.ask_any(
                self.reader.client_id,
                lambda broker: admin.describe_topic_config(broker, name, _SETTINGS),
            )
        except KafkaError as error:
            is_unsupported = isinstance(error, errors.UnsupportedVersion)
            if not (is_unsupported or errors.code_of(error) in errors.NOT_AUTHORIZED):
                raise
            self._settings, self._is_refused = {}, True
            doubt = "cannot check that a topic is compacted, and keeps deletions for a day"
            logger.warning(doubt, topic=name, error=str(error))
        if self._settings != before:
            self.overtaken.clear()
            policy = self._settings.get("cleanup.policy", "compact")
            if not self.is_changelog and "compact" not in policy:
                logger.warning("a table is not compacted, so a new pod may lack rows", topic=name)
        self._settings_of = topic_id


def check_counts(topics: Sequence[Topic], first: Source, commits: Iterable[StateCommit]) -> None:
    """A key's state is in the partition with its records' number, which must not change.

    Commits give the count that the `first` source had when they were made. Raises `Unfit`.
    """
    counts = {topic.name: len(topic.leaders) for topic in topics if topic.leaders}
    if len({*counts.values()}) > 1:
        each = ", ".join(f"{name} has {count}" for name, count in counts.items())
        message = f"inlets, tables and the changelog need equal numbers of partitions, and {each}"
        raise Unfit(Reason.PARTITION_COUNT, message)
    anchor, count = first.topic, len(first.topic.leaders)
    remedy = "Once the tables' owners have written every row again, stop the streamlet"
    if first.is_changelog:
        remedy = f"To start afresh, stop the streamlet, delete and create {anchor.name} again,"
    for commit in commits:
        is_of_it = commit != NEW_START and commit.topic_id == anchor.id
        if count and is_of_it and commit.partitions != count:
            raise Unfit(
                Reason.PARTITION_COUNT,
                f"{anchor.name} was written for {commit.partitions} partitions and now has "
                f"{count}, so keys have moved away from what is kept for them. {remedy} and run "
                "`flow reset`",
            )
