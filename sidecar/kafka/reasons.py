"""The name that an operator sees for each of the client's errors."""

from sidecar.delivery.types import Failure, Reason
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import BrokerError, ErrorCode, KafkaError

_BY_TYPE: dict[type[KafkaError], Reason] = {
    errors.NetworkError: Reason.BROKER_UNREACHABLE,
    errors.Disconnected: Reason.BROKER_UNREACHABLE,
    errors.AuthenticationError: Reason.AUTHENTICATION_FAILED,
    errors.UnsupportedVersion: Reason.UNSUPPORTED_VERSION,
    errors.SlowBroker: Reason.BROKER_SLOW,
    errors.Throttled: Reason.QUOTA,
    errors.EmptyFetches: Reason.EMPTY_FETCHES,
    errors.OpenTransaction: Reason.OPEN_TRANSACTION,
    errors.TransactionTimeout: Reason.TRANSACTION_TIMEOUT,
    errors.SessionExpired: Reason.SESSION_EXPIRED,
    errors.Starting: Reason.STARTING,
}

_BY_CODE = {
    **dict.fromkeys(errors.NOT_AUTHORIZED, Reason.NOT_AUTHORIZED),
    **dict.fromkeys(errors.COORDINATOR_BUSY, Reason.NO_COORDINATOR),
    **dict.fromkeys(errors.TOO_LARGE, Reason.LIMIT_EXCEEDED),
    **dict.fromkeys(errors.MEMBERSHIP_LOST, Reason.REBALANCING),
    **dict.fromkeys(errors.PRODUCER_FENCED, Reason.PRODUCER_FENCED),
    ErrorCode.concurrent_transactions: Reason.BROKER_SLOW,
    ErrorCode.unstable_offset_commit: Reason.OPEN_TRANSACTION,
    ErrorCode.rebalance_in_progress: Reason.REBALANCING,
    ErrorCode.fenced_instance_id: Reason.FENCED_INSTANCE,
    ErrorCode.unknown_topic_or_partition: Reason.TOPIC_MISSING,
    ErrorCode.leader_not_available: Reason.NO_LEADER,
    ErrorCode.not_leader_or_follower: Reason.NO_LEADER,
    ErrorCode.fenced_leader_epoch: Reason.NO_LEADER,
    ErrorCode.unknown_leader_epoch: Reason.NO_LEADER,
    ErrorCode.offset_not_available: Reason.NO_LEADER,
    ErrorCode.not_enough_replicas: Reason.NOT_ENOUGH_REPLICAS,
    ErrorCode.not_enough_replicas_after_append: Reason.NOT_ENOUGH_REPLICAS,
    ErrorCode.request_timed_out: Reason.BROKER_SLOW,
}


def failure_of(error: KafkaError, prefix: str = "") -> Failure:
    reason = (
        _BY_CODE.get(error.code) if isinstance(error, BrokerError) else _BY_TYPE.get(type(error))
    )
    return Failure(reason or Reason.BROKER_ERROR, f"{prefix}{error}")
