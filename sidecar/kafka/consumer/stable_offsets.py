"""Reading a group's offsets once no transaction can change them (KIP-447)."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sidecar.kafka.client.client import Connections
from sidecar.kafka.client.coordinator import Coordinator
from sidecar.kafka.client.metadata import Topic
from sidecar.kafka.consumer import offsets
from sidecar.kafka.consumer.config import ConsumerConfig
from sidecar.kafka.consumer.member import Member
from sidecar.kafka.consumer.offsets import Committed, Generation
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import BrokerError, ErrorCode


class StableOffsets:
    """An offset that is too old repeats records, which exactly once does not allow.

    It can be so in two ways that Kafka does not guard against. A deposed coordinator answers from
    its memory. And a plain commit that got no answer can still land, after later ones. A new
    generation rules out both: only the true coordinator can make one, and it then refuses the
    commits of the last. So in either case a transactional consumer joins again before it reads.
    """

    def __init__(
        self,
        config: ConsumerConfig,
        topic: Topic,
        coordinator: Coordinator,
        connections: Connections,
        member: Member,
    ) -> None:
        self._config = config
        self._topic = topic
        self._coordinator = coordinator
        self._connections = connections
        self._member = member
        # The coordinator's `moves` when our last join was sent, and as of the last that succeeded.
        self._moves_at_join = self._moves_at_assignment = -1
        self._unanswered_in: int | None = None

    def joining(self) -> None:
        self._moves_at_join = self._coordinator.moves

    def joined(self) -> None:
        self._moves_at_assignment = self._moves_at_join

    @contextmanager
    def plain_commit(self, generation: Generation) -> Iterator[None]:
        try:
            yield
        except BrokerError:
            raise
        except BaseException:
            self._unanswered_in = generation.number
            raise

    async def read(self, wanted: Collection[int]) -> dict[int, Committed]:
        """The commits of all the topic's partitions. Those of the `wanted` ones are stable."""
        every = sorted({*range(len(self._topic.leaders)), *wanted})
        is_trusted = self._is_trusted
        try:
            stored = await self._fetch(every, stable=True)
        except BrokerError as error:
            if error.code is not ErrorCode.unstable_offset_commit:
                raise
            # Other members' partitions are in a transaction much of the time.
            ours = await self._fetch(wanted, stable=True)
            others = await self._fetch([n for n in every if n not in wanted], stable=False)
            stored = others | ours
        if self._config.is_transactional and not (is_trusted and self._is_trusted):
            if not self._is_trusted:
                self._member.renew_generation()
            doing = f"waiting for a new generation of {self._config.group}, to read its offsets"
            raise errors.Starting(doing)
        return stored

    @property
    def _is_trusted(self) -> bool:
        generation = self._member.generation
        is_in_doubt = generation is None or generation.number == self._unanswered_in
        return not is_in_doubt and self._coordinator.moves == self._moves_at_assignment

    async def _fetch(self, partitions: Collection[int], *, stable: bool) -> dict[int, Committed]:
        group, topic = self._config.group, self._config.topic
        return await self._coordinator.call(
            self._connections,
            lambda broker: offsets.fetch_committed(broker, group, topic, partitions, stable=stable),
        )
