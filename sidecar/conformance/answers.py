"""The daemon's reading of answers, with the rule that each of its objections rests on."""

import contextlib
from collections.abc import Callable, Iterator, Set

from sidecar.config.settings import Settings
from sidecar.conformance.rules import Broken, Rule
from sidecar.delivery.types import Reason
from sidecar.process.answers import Answer, Answers, Violation
from sidecar.protocol import packed
from sidecar.records.layout import read_int64s
from sidecar.runtime.streamlet import StreamletListener


class StrictAnswers(Answers):
    """It also objects to what the daemon puts up with, but another sidecar would not."""

    def __init__(
        self,
        settings: Settings,
        outlets: Set[str],
        listener: StreamletListener,
        offered: Set[str],
        on_broken: Callable[[Broken], None],
    ) -> None:
        super().__init__(settings, outlets, listener)
        self._offered = offered
        self._on_broken = on_broken
        # The daemon ignores such an offset, so only the check that is about it objects.
        self.stray_offset: Broken | None = None

    @contextlib.contextmanager
    def _under(self, rule: Rule, batch_id: int, answer: Answer | None = None) -> Iterator[None]:
        try:
            yield
        except Violation as violation:
            self._on_broken(Broken(violation.what, rule, batch_id))
            raise
        # How much one batch may emit is the operator's choice, and no rule.
        if answer and (failure := answer.failure) and failure.reason is not Reason.LIMIT_EXCEEDED:
            self._on_broken(Broken(failure.message, rule, batch_id))

    def find(self, wire_id: int) -> Answer:
        with self._under(Rule.IN_FLIGHT, wire_id):
            return super().find(wire_id)

    def check_outlet(self, answer: Answer, outlet: str) -> None:
        with self._under(Rule.DECLARED, answer.wire_id):
            super().check_outlet(answer, outlet)

    def check_message_size(self, answer: Answer, size: int) -> None:
        if size > (limit := self._settings.message_max_bytes):
            problem = f"it sent a message of {size:,} bytes, and max_message_bytes is {limit:,}"
            self._on_broken(Broken(problem, Rule.LIMITS, answer.wire_id))

    def add_packed(self, answer: Answer, emits: packed.Emits) -> None:
        rule = Rule.COLUMNS if emits.outlet in self._outlets else Rule.CHANGES
        with self._under(rule, answer.wire_id, answer):
            super().add_packed(answer, emits)

    def add_changes(self, answer: Answer, changes: packed.Changes) -> None:
        rule = Rule.CHANGES if changes.name in self._changeable else Rule.DECLARED
        with self._under(rule, answer.wire_id, answer):
            super().add_changes(answer, changes)

    def acknowledge(self, answer: Answer, first: int = 0) -> None:
        if first and packed.PARTIAL_ACK not in self._offered:
            problem = "it set ack_first, though partial-ack was not offered"
            self._on_broken(Broken(problem, Rule.OFFER, answer.wire_id))
        with self._under(Rule.ACK_FIRST, answer.wire_id, answer):
            super().acknowledge(answer, first)

    def fail(
        self,
        answer: Answer,
        message: str,
        offset: int | None = None,
        trace: str = "",
        retry_after: float | None = None,
    ) -> None:
        if offset is not None and offset not in read_int64s(answer.records.offsets):
            problem = f"its Fail names the offset {offset}, which is not in the batch"
            self.stray_offset = Broken(problem, Rule.FAIL_OFFSET, answer.wire_id)
        super().fail(answer, message, offset, trace, retry_after)
