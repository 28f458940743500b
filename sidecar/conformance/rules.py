"""The rules of docs/protocol.md that a check can find broken, and the ways in which it ends."""

import contextlib
from collections.abc import Iterator
from enum import StrEnum


class Rule(StrEnum):
    DISCOVERY = "A streamlet serves ankka.flow.v1.Discovery without TLS, and answers Discover."
    SPEC = "Its Spec is valid, and the same each time. ankka.proto has the rules for each field."
    PROBE = "It answers flow.packed.v1's Probe, or ends it with UNIMPLEMENTED."
    REPORT_ERROR = "It answers ReportError, and logs the problems."
    KEEP_SERVING = "It goes on serving after a conversation has stopped or broken."

    RUN = "It serves Run in ankka.flow.v1, in flow.packed.v1 with Probe, or in both."
    READY = "In flow.packed.v1, it answers Start with Ready, before anything else."
    KEEP_OPEN = (
        "It keeps the stream open until Stop. A batch that it cannot process gets a Fail, "
        "and the conversation goes on."
    )
    MESSAGES = "Each message is a FromProcess with one field set, and Ready comes only once."
    ANSWER = "It ends every batch, with an acknowledgement or a Fail."
    IN_FLIGHT = (
        "It answers only a batch that is in flight in this conversation, by that batch's id. "
        "Nothing follows a batch's acknowledgement or Fail."
    )
    ONE_SENDER = "Batches overlap, and only one thread at a time may send on a gRPC stream."
    OWN_EMITS = "Batches overlap, so each emit carries the id of the batch that it comes from."
    DECLARED = "It emits only to outlets, and changes only states and timers, that it declares."
    COLUMNS = (
        "Each number column of `parts` is empty or has `count` entries, the lengths add up to "
        "the bytes that are sent, and each source is an index in the batch or -1."
    )
    LIMITS = (
        "It accepts messages of up to Start.max_message_bytes, and sends none larger: "
        "in flow.packed.v1, it spreads a large answer over several."
    )
    EMITS_LIMIT = "One batch's emits take no more than FLOW_EMITS_MAX_BYTES."
    NULLS = "A null that is passed on stays null. In columns it has the length -1, and no bytes."
    SAMPLES = "The records given with --records are ones that it can process."
    NO_LOSS = "It never acknowledges a record that it has failed to process."
    FAIL_OFFSET = "Fail.offset is the Kafka offset of the record that failed, and not its index."
    UNBOUND = "An outlet with no topic is missing from Start, and may be emitted to all the same."
    STOP = "After Stop it answers the batches in flight, and then ends the call with status OK."

    OFFER = "It uses only the features in the Offer, and ignores names that it does not know."
    ANSWERS = "It sends Answers only after a Batches has come."
    ACK_FIRST = "ack_first counts records of the batch, and the emits and changes are theirs alone."
    PARTIAL_ACK = (
        "With partial-ack, it acknowledges the records before one that fails, "
        "or names that one in Fail.offset."
    )
    BATCH_TIME = "With partial-ack, it starts no record after Offer.batch_time_ms."
    DRAIN = "A Drain needs no answer, and says nothing of the batches that come after it."
    STATE_OFFER = (
        "A streamlet with a state, a timer or a table lists `state` in Ready, and ends the call "
        "with an error status if the Offer lacks it."
    )
    CHANGES = (
        "Each change has its value or time, and the index in the batch of a record that has a key."
    )
    ENTRIES = (
        "State comes from Batch.entries, updated by the batch's own changes as it goes. "
        "Nothing is kept from one batch to the next."
    )
    KEYS = "A key is bytes, which need not be UTF-8."
    MILLISECONDS = "A timer's time is in milliseconds since the Unix epoch."
    TIMERS = "A batch whose `timer` is set has no inlet, and is answered like any other."


class Broken(Exception):
    """The check has failed. `batch_id` is the one at fault, as the streamlet knows it."""

    def __init__(self, problem: str, rule: Rule, batch_id: int | None = None) -> None:
        super().__init__(problem)
        self.rule = rule
        self.batch_id = batch_id


class Suspect(Broken):
    """A streamlet may fail any batch, or be slow, by chance. So this counts only if it repeats."""


class Skipped(Exception):
    """The check does not apply, or could not provoke what it looks for."""


class Untested(Skipped):
    """Something that matters went unchecked, which the summary repeats."""


class TooLarge(Skipped):
    """A batch or its emits passed one of the sidecar's limits, which are the operator's to set."""


class Doubtful(Exception):
    """The check has passed, with a warning: no rule is broken, but this may not be meant."""


@contextlib.contextmanager
def meaning(particular: Rule, *general: Rule) -> Iterator[None]:
    """In this step of a check, that rule is the likely cause if a general one is broken."""
    try:
        yield
    except Broken as broken:
        if broken.rule in general:
            broken.rule = particular
        raise
