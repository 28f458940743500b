"""Kafka's errors, sorted once. Any error that is in no set here is retried as it is."""

from aiokafka.errors import kafka_errors

OFFSET_OUT_OF_RANGE = 1
UNKNOWN_TOPIC_OR_PARTITION = 3
ILLEGAL_GENERATION = 22
UNKNOWN_MEMBER_ID = 25
REBALANCE_IN_PROGRESS = 27
TOPIC_AUTHORIZATION_FAILED = 29
DUPLICATE_SEQUENCE_NUMBER = 46
MEMBER_ID_REQUIRED = 79
FENCED_INSTANCE_ID = 82

# The group has gone on without us.
MEMBERSHIP_LOST = {ILLEGAL_GENERATION, UNKNOWN_MEMBER_ID, FENCED_INSTANCE_ID}
# The broker has lost track of our sequence numbers, so we need a new producer id.
PRODUCER_FORGOTTEN = {45, 47, 49, 59, 90}
TOO_LARGE = {10, 18}
# The records themselves are unacceptable, which only the streamlet can change.
BAD_RECORDS = {2, 32, 87}
# Sending the same batch again is of no use until a person acts.
REFUSED = BAD_RECORDS | {17, 21, 29, 31, 43, 44, 76}

_EXPLANATIONS = {
    2: "the broker found the records invalid",
    3: "the topic or partition does not exist",
    6: "the partition's leader has moved",
    10: "a record is larger than the topic's max.message.bytes",
    19: "too few replicas are in sync",
    23: "the group's other members do not offer the range assignor",
    26: "the broker does not allow this session.timeout.ms",
    29: "not authorized: an ACL for the topic is missing",
    30: "not authorized: an ACL for the group is missing",
    31: "not authorized: the IdempotentWrite ACL, or a Write ACL for a topic, is missing",
    32: "a record's timestamp is outside what the topic accepts",
    76: "the broker does not accept this compression",
    82: "another process uses the same group.instance.id",
    87: "the broker found a record invalid, such as one without a key on a compacted topic",
}


class KafkaTrouble(Exception):
    """A request failed. `code` is the broker's error code, or None if it gave no answer."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


def from_code(code: int, doing: str) -> KafkaTrouble:
    known = kafka_errors.get(code)
    name = known.message if known else f"error {code}"
    explanation = _EXPLANATIONS.get(code)
    return KafkaTrouble(
        f"{doing}: {explanation} ({name})" if explanation else f"{doing}: {name}", code
    )


def raise_for(code: int, doing: str) -> None:
    if code:
        raise from_code(code, doing)
