"""How the faults of a scenario, while they last, make the fake cluster treat each request."""

from kio.schema.errors import ErrorCode

from sidecar.delivery.types import Partition
from sidecar.records.layout import BATCH_HEADER
from tests.fake_kafka.cluster import Weather
from tests.simulation.streamlet import OUTLETS, read_tag
from tests.support.batches import read_by_aiokafka

_TIERED_READ_SECONDS = 3.0
_COMMITS = ("offset_commit", "txn_offset_commit")
_OF_THE_COORDINATOR = ("init_producer_id", "add_partitions_to_txn", "add_offsets_to_txn", "end_txn")
_MAY_BE_LATE = (*_COMMITS, *_OF_THE_COORDINATOR, "produce")
# The last request before the pod freezes. The next one is what must be fenced.
_ZOMBIE_AT = {"produce": 0.1, "add_offsets_to_txn": 0.4, "txn_offset_commit": 0.7}


class Storms(Weather):
    def __init__(self, world):
        self._world = world
        self._active = world.active
        self._strikes, self._toss = world.strikes, world.toss
        # Whether each batch was refused. The same bytes get the same verdict.
        self._verdicts = {}
        # By pod: until when nothing passes between it and the brokers.
        self.isolated_until = {}

    def latency(self, connection):
        world = self._world
        seconds = world.latency() / 2
        if self._active:
            if self._strikes("late frames", None) and world.random.random() < 0.1:
                seconds += world.random.choice((1, 4, 12, 35))
            seconds = max(seconds, self.isolated_until.get(connection.client, 0) - world.now())
        return seconds

    def loses_answer(self, call):
        if not self._active:
            return False
        if call.api == "end_txn" and self._strikes("lost EndTxn answers", None):
            return self._toss()
        is_aimed_at = call.api in _COMMITS and self._strikes("commit outage", None)
        return (
            (is_aimed_at or self._strikes("lost answers", None)) and self._toss() and self._toss()
        )

    def detour(self, call):
        if not self._active:
            return 0
        chance = _ZOMBIE_AT.get(call.api, 0) if self._strikes("zombie", None) else 0
        if chance and self._world.random.random() < chance:
            self._world.make_zombie(call.client)
        is_late = (call.api == "end_txn" and self._strikes("late EndTxn", None)) or (
            call.api in _MAY_BE_LATE and self._strikes("late requests", None) and self._toss()
        )
        if is_late and self._toss():
            return self._world.random.choice((0.01, 0.3, 1, 5)) * self._world.random.random()
        return 0

    def marker_time(self):
        is_slow = self._active and self._strikes("slow markers", None) and self._toss()
        return self._world.latency() + (self._world.random.choice((0.5, 4)) if is_slow else 0)

    def throttle(self, quota):
        if self._active and self._strikes("throttling", None) and self._toss():
            return self._world.random.choice((0.1, 1, 8))
        return 0

    def error(self, api, topic=None, number=None, batch=None):
        strikes = self._strikes
        match api:
            case "produce" if self._refuses(topic, number, batch):
                return ErrorCode.invalid_record
            case _ if not self._active:
                return None
            case "produce" | "add_topic" if strikes("missing ACL", None):
                return ErrorCode.topic_authorization_failed
            case "produce" if strikes("write outage", None) and (number or self._toss()):
                return ErrorCode.not_enough_replicas if self._toss() else None
            case "replicate" if strikes("write outage", None) and (number or self._toss()):
                return ErrorCode.not_enough_replicas_after_append
            case "marker" if strikes("write outage", None) and number:
                return ErrorCode.not_enough_replicas
            case "fetch" if strikes("read outage", Partition(topic, number)):
                return ErrorCode.kafka_storage_error
            case "offset_commit" | "txn_offset_commit" | "offset_fetch" if strikes(
                "commit outage", None
            ):
                return ErrorCode.coordinator_load_in_progress if self._toss() else None
            case "replicate_end_txn" if strikes("busy transaction coordinator", None):
                return ErrorCode.coordinator_not_available if self._toss() else None
            case _ if api in _OF_THE_COORDINATOR and strikes("busy transaction coordinator", None):
                return ErrorCode.coordinator_load_in_progress if self._toss() else None
        return None

    def read_time(self, topic, number):
        is_tiered = self._active and self._strikes("tiered reads", Partition(topic, number))
        return _TIERED_READ_SECONDS if is_tiered else 0

    def damage(self, topic, number, data):
        if self._active and self._strikes("corruption", Partition(topic, number)):
            # In the first batch's CRC.
            return data[:20] + bytes([data[20] ^ 1]) + data[21:]
        return data

    def _refuses(self, topic, number, batch):
        key = topic, number, batch[: BATCH_HEADER.size]
        if key not in self._verdicts:
            is_on = number == 0 and topic in OUTLETS
            is_on = is_on and any(each.kind == "refusal" for each in self._active)
            rows = read_by_aiokafka(batch) if is_on else ()
            sources = (read_tag(row.headers[0][1])[0] for row in rows)
            self._verdicts[key] = any(self._strikes("refusal", source) for source in sources)
        return self._verdicts[key]
