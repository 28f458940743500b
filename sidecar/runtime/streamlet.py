"""The streamlet, as the runtime sees it. `sidecar.process` is the real one."""

from typing import Protocol

from sidecar.delivery.types import Emits, Entries, Failure, Partition
from sidecar.descriptor import Descriptor
from sidecar.records import Columns


class StreamletRefused(Exception):
    """The streamlet is not the one that was deployed. Trying again cannot help."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


class StateDeclared(StreamletRefused):
    """With no descriptor deployed, it has other states, timers or tables than the settings."""

    def __init__(self, descriptor: Descriptor) -> None:
        super().__init__(["the settings are not made for its states, timers and tables"])
        self.descriptor = descriptor


class ConversationLost(Exception):
    """The conversation broke or could not start. Its unanswered batches are void."""

    def __init__(self, reason: str, *, culprit: int | None = None) -> None:
        super().__init__(reason)
        # The batch in flight that broke the protocol, when a message named one.
        self.culprit = culprit


class Conversation(Protocol):
    @property
    def protocol(self) -> str:
        """The package name of the protocol being spoken."""

    @property
    def is_by_record(self) -> bool:
        """Whether the streamlet has said that it works a record at a time."""

    def send(
        self,
        batch_id: int,
        partition: Partition,
        records: Columns,
        entries: Entries = (),
        timer: str = "",
    ) -> None:
        """Queue a batch. This never blocks or raises: a failure ends `converse` instead."""

    def drain(self, partition: Partition, seconds: float) -> None:
        """Say that the partition is leaving, if the streamlet has asked to be told."""

    def drop_answer(self, batch_id: int) -> None:
        """Free what is held for a batch whose answer is of no more use. It ends as `failed`."""

    def stop(self, reason: str) -> None:
        """Ask the streamlet to finish its batches and close."""


class StreamletListener(Protocol):
    """Each batch that was sent gets at most one of `acknowledged` and `failed`."""

    def conversation_started(self, conversation: Conversation) -> None: ...

    async def make_room(self, batch_id: int, nbytes: int) -> bool:
        """Whether to hold a batch's emits, now that they take this much. Read nothing meanwhile.

        After False, drop all that it emits, but go on counting. Its end is reported as usual.
        """

    def acknowledged(self, batch_id: int, emits: Emits, rest: Columns | None = None) -> None:
        """`emits` is whole and checked, and has no entry for an outlet without records.

        Changes are among them: see `stores`. `rest` holds the batch's last records, if those were
        not acknowledged.
        """

    def failed(self, batch_id: int, failure: Failure) -> None:
        """The streamlet has finished with the batch, and failed it or went past a limit."""

    def overflowed(self, batch_id: int, failure: Failure) -> None:
        """The batch went past a limit and is still running. `failed` follows if it ever ends."""

    def nulls_flattened(self, inlet: str, count: int) -> None:
        """Null values or header values went out as empty, since the protocol has no null."""


class Streamlet(Protocol):
    async def converse(self, listener: StreamletListener) -> None:
        """Wait for the streamlet, discover it, and hold one conversation.

        Returns once a stopped conversation has closed. Any other end raises `ConversationLost`
        or `StreamletRefused`. The listener hears nothing after that, or after a cancellation.
        """
