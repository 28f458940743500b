"""What can go wrong, and how each of Kafka's error codes is handled.

A code that is in no set here is retried after a metadata refresh.
"""

from kio.schema.errors import ErrorCode as ErrorCode


class KafkaError(Exception):
    """Its message is for an operator, and holds no secret and no record."""


class NetworkError(KafkaError):
    """No answer came, so the request may or may not have been carried out."""


class Disconnected(NetworkError):
    """The broker closed the connection."""


class AuthenticationError(KafkaError):
    """TLS or SASL failed, or the credentials cannot be had."""


class UnsupportedVersion(KafkaError):
    """The broker has no version of a request in common with us."""


class BrokerError(KafkaError):
    """The broker answered with an error code."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class SlowBroker(KafkaError):
    """An answer is overdue, and is still awaited."""


class Throttled(KafkaError):
    """A quota makes us wait (KIP-219)."""


class EmptyFetches(KafkaError):
    """The leader has records past our position, and sends none."""


class OpenTransaction(KafkaError):
    """Records wait behind a transaction that has not ended."""


class TransactionTimeout(KafkaError):
    """Our own transaction has been open for so long that its coordinator aborts it."""


class SessionExpired(KafkaError):
    """The group may have given our partitions to another member."""


class Starting(KafkaError):
    """Nothing is wrong yet: a first answer is awaited."""


# The group has gone on without us.
MEMBERSHIP_LOST = frozenset(
    {ErrorCode.illegal_generation, ErrorCode.unknown_member_id, ErrorCode.fenced_instance_id}
)
# The coordinator is loading, is not chosen yet, or has moved.
COORDINATOR_BUSY = frozenset(
    {
        ErrorCode.coordinator_load_in_progress,
        ErrorCode.coordinator_not_available,
        ErrorCode.not_coordinator,
    }
)
# The next fetch must be a full one (KIP-227).
FETCH_SESSION_LOST = frozenset(
    {ErrorCode.fetch_session_id_not_found, ErrorCode.invalid_fetch_session_epoch}
)
# The broker has lost track of our sequence numbers, so they must start again.
SEQUENCE_LOST = frozenset(
    {
        ErrorCode.out_of_order_sequence_number,
        ErrorCode.invalid_producer_epoch,
        ErrorCode.invalid_producer_id_mapping,
        ErrorCode.unknown_producer_id,
        ErrorCode.producer_fenced,
    }
)
TOO_LARGE = frozenset({ErrorCode.message_too_large, ErrorCode.record_list_too_large})
# The records themselves are unacceptable.
BAD_RECORDS = frozenset(
    {ErrorCode.corrupt_message, ErrorCode.invalid_timestamp, ErrorCode.invalid_record}
)
NOT_AUTHORIZED = frozenset(
    {
        ErrorCode.topic_authorization_failed,
        ErrorCode.group_authorization_failed,
        ErrorCode.cluster_authorization_failed,
        ErrorCode.transactional_id_authorization_failed,
    }
)
# Sending the same batch again is of no use until a person acts.
REFUSED = (
    BAD_RECORDS
    | NOT_AUTHORIZED
    | {
        ErrorCode.invalid_topic_exception,
        ErrorCode.invalid_required_acks,
        ErrorCode.unsupported_for_message_format,
        ErrorCode.policy_violation,
        ErrorCode.unsupported_compression_type,
    }
)

# The coordinator has answered, so the request is over, and it can be made again.
TRANSACTION_WAITS = COORDINATOR_BUSY | {
    ErrorCode.concurrent_transactions,
    ErrorCode.request_timed_out,
}
# The transactional id has a newer epoch: the transaction timed out, or another process has the id.
PRODUCER_FENCED = frozenset({ErrorCode.invalid_producer_epoch, ErrorCode.producer_fenced})
# A write's transaction can no longer be committed.
TRANSACTION_LOST = SEQUENCE_LOST | {ErrorCode.invalid_txn_state, ErrorCode.transaction_abortable}
TOPIC_UNUSABLE = frozenset(
    {ErrorCode.topic_authorization_failed, ErrorCode.unknown_topic_or_partition}
)
TRANSACTIONS_REFUSED = frozenset(
    {ErrorCode.transactional_id_authorization_failed, ErrorCode.invalid_transaction_timeout}
)

_EXPLANATIONS = {
    ErrorCode.corrupt_message: "the broker found the records invalid",
    ErrorCode.unknown_topic_or_partition: "the topic or partition does not exist",
    ErrorCode.not_leader_or_follower: "the partition's leader has moved",
    ErrorCode.fenced_leader_epoch: "the partition has a newer leader",
    ErrorCode.unknown_leader_epoch: "the broker has not heard of the partition's newest leader",
    ErrorCode.message_too_large: "a record is larger than the topic's max.message.bytes",
    ErrorCode.not_enough_replicas: "too few replicas are in sync",
    ErrorCode.inconsistent_group_protocol: (
        "the group's other members offer neither the cooperative-sticky nor the range assignor"
    ),
    ErrorCode.invalid_session_timeout: "the broker does not allow this session.timeout.ms",
    ErrorCode.topic_authorization_failed: "not authorized: an ACL for the topic is missing",
    ErrorCode.group_authorization_failed: "not authorized: an ACL for the group is missing",
    ErrorCode.cluster_authorization_failed: (
        "not authorized: the IdempotentWrite ACL, or a Write ACL for a topic, is missing"
    ),
    ErrorCode.transactional_id_authorization_failed: (
        "not authorized: the Write ACL for the transactional id is missing"
    ),
    ErrorCode.invalid_transaction_timeout: (
        "the timeout is longer than the broker's transaction.max.timeout.ms"
    ),
    ErrorCode.concurrent_transactions: "the last transaction's markers are not all written yet",
    ErrorCode.unstable_offset_commit: "a transaction that has not ended may yet change them",
    ErrorCode.producer_fenced: "it timed out, or another process uses the same transactional id",
    ErrorCode.invalid_timestamp: "a record's timestamp is outside what the topic accepts",
    ErrorCode.unsupported_compression_type: "the broker does not accept this compression",
    ErrorCode.fenced_instance_id: "another process uses the same group.instance.id",
    ErrorCode.invalid_record: (
        "the broker found a record invalid, such as one without a key on a compacted topic"
    ),
}


def from_code(code: ErrorCode, doing: str) -> BrokerError:
    name, explanation = code.name.upper(), _EXPLANATIONS.get(code)
    return BrokerError(
        code, f"{doing}: {explanation} ({name})" if explanation else f"{doing}: {name}"
    )


def throttled(quota: str, client_id: str, broker: str) -> Throttled:
    return Throttled(f"{broker} holds the client id {client_id} to its {quota} quota")


def raise_for(code: ErrorCode, doing: str) -> None:
    if code:
        raise from_code(code, doing)


def code_of(error: BaseException | None) -> ErrorCode | None:
    return error.code if isinstance(error, BrokerError) else None
