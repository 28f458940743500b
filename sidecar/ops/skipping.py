"""Asking a partition's owner to pass over one record: see `kafka/consumer/skips.py`."""

import contextlib
import time
from collections.abc import Callable

from sidecar.kafka.consumer.commit_metadata import CommitMetadata
from sidecar.kafka.consumer.skips import request_group
from sidecar.ops import records
from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError, NotAuthorized
from sidecar.ops.groups import Group
from sidecar.ops.message import Message
from sidecar.ops.pods import Pod, Stalled, ask
from sidecar.ops.status import PartitionStatus, Status

ACCEPT_TIMEOUT = 30.0
_COMMIT_TIMEOUT = 5.0
# While a sidecar narrows a batch, its stall comes and goes, and spans a part of the batch.
_NARROWING_TIME = 3.0
# A commit is in Kafka before it is in `/status`.
_STATUS_LAG = 1.0
_LOOK_EVERY = 0.2


class _NotNow(CommandError):
    """A refusal that may be due to narrowing."""


def find_stall(pod: Pod, inlet: str | None, number: int, offset: int) -> Stalled:
    """The stall that skipping this offset could clear, or a refusal."""
    deadline = time.monotonic() + _NARROWING_TIME
    while True:
        status = _status(pod)
        try:
            return _checked(pod, status, _partition(pod, status, inlet, number), offset)
        except _NotNow:
            if time.monotonic() > deadline:
                raise
        time.sleep(_LOOK_EVERY)


def _status(pod: Pod) -> Status:
    (answer,) = ask([pod])
    if answer.status is None:
        raise CommandError(str(answer.problem))
    return answer.status


def _partition(pod: Pod, status: Status, inlet: str | None, number: int) -> PartitionStatus:
    owned = [p for p in status.partitions if p.partition == number and inlet in (None, p.inlet)]
    if not owned:
        which = f"partition {number}" + (f" of inlet {inlet}" if inlet else "")
        raise CommandError(
            f"refused: the sidecar at {pod.url} does not own {which}",
            "Give the pod that does. flow status shows each pod's inlets and partitions.",
        )
    stalled = [each for each in owned if each.stall]
    matching = [each for each in stalled if not each.is_timers] or stalled or owned[:1]
    if len(matching) > 1:
        inlets = ", ".join(each.inlet for each in matching)
        raise CommandError(f"partition {number} is stalled on {inlets}: choose with --inlet")
    return matching[0]


def _checked(pod: Pod, status: Status, partition: PartitionStatus, offset: int) -> Stalled:
    stall, committed = partition.stall, partition.committed_offset or 0
    place = f"partition {partition.partition} of inlet {partition.inlet}"
    look = f"flow status {pod.url}"
    if partition.is_timers:
        raise CommandError(
            f"refused: the timers of partition {partition.partition} are stalled, and a timer is "
            "no record that can be skipped",
            f"Mend the streamlet's handling of the timer. See its error with {look}",
        )
    if partition.skipping is None:
        raise CommandError(
            f"refused: the sidecar at {pod.url} is of a release that cannot skip a record",
            "Upgrade it, or stop the streamlet's pods and move the group with flow reset.",
        )
    if offset < committed:
        how = "was skipped already" if offset in partition.skipped else "is behind the commit"
        raise CommandError(
            f"refused: offset {offset} {how}: {place} is at {committed}",
            f"See where it is stalled, if at all, with {look}",
        )
    if stall is None:
        raise _NotNow(
            f"refused: {place} is not stalled",
            f"Only a record that holds a partition up can be skipped. See {look}",
        )
    stalled = Stalled(pod, status, partition, stall)
    if not stalled.is_skippable:
        raise CommandError(
            f"refused: a skip cannot clear this stall ({stall.reason}): {stall.error}",
            f"No one record is at fault. For what to do, see {look}",
        )
    last = committed if stall.last_offset is None else stall.last_offset
    if offset > last:
        named = "" if stall.offset is None else f", and names offset {stall.offset}"
        raise _NotNow(
            f"refused: offset {offset} is past the stall of {place}, "
            f"which spans offsets {committed} to {last}{named}",
            f"The span shrinks while the sidecar narrows a batch. Take the offset from {look}",
        )
    return stalled


class Skip:
    """One record of a stalled partition, on the brokers that `client` reaches."""

    def __init__(self, client: Client, stalled: Stalled, offset: int) -> None:
        self._client = client
        self._pod, _, self._partition, _ = stalled
        self._number, self._offset = self._partition.partition, offset
        self._topic = client.open(self._partition.topic, "give the sidecar's brokers with --kafka")
        self._group = Group(client, self._partition.group)
        # What is known of the request, for a command that ends early.
        self._may_stand = self._stands = self.is_accepted = False

    def check_cluster(self) -> None:
        """Another cluster may have a topic of this name, with another record at this offset."""
        committed, metadata = self._commit()
        before = self._partition.committed_offset or 0
        if committed is None:
            cause = "has no commit"
        elif committed != before and not _wait(lambda: self._pod_agrees(committed), _STATUS_LAG):
            cause = f"is at offset {committed}"
        # A mirror has the same offsets. It is the sidecar's cluster only after a failover.
        elif metadata.topic_id not in (None, self._topic.metadata.id) and not self._group.members():
            cause = "is a mirror's copy, without members,"
        else:
            return
        raise CommandError(
            f"refused: {self._client.address} is not the sidecar's cluster: the group "
            f"{self._group.name} {cause} there, and the sidecar has committed {before}",
            "Give the sidecar's brokers with --kafka.",
        )

    def read(self) -> Message:
        wanted = range(self._offset, self._offset + 1)
        excerpt = records.read_excerpt(self._client, self._topic.name, self._number, wanted)
        if not excerpt.messages:
            raise CommandError(
                f"refused: {excerpt.note}",
                f"See the stall's records with flow inspect {self._pod.url}",
            )
        return excerpt.messages[0]

    def request(self, record: Message) -> int | None:
        """Gives the offset of another request for the partition, if this one replaces it."""
        try:
            earlier = self._standing()
            self._may_stand = True
            self._group.request_skip(self._topic, record)
        except NotAuthorized as error:
            self._may_stand = False
            raise CommandError(
                f"refused: {error}",
                f"To skip, you need Read on the group {request_group(self._group.name)} "
                f"and on the topic {self._topic.name}.",
            ) from None
        self._stands = True
        return None if earlier == self._offset else earlier

    def wait_until_accepted(self, record: Message) -> None:
        """Kafka is asked, and not the pod, which may restart or lose the partition meanwhile."""

        def is_accepted() -> bool:
            committed, metadata = self._commit()
            is_listed = metadata.skips.get(record.offset) == record.timestamp
            return is_listed or (committed or 0) > record.offset

        self.is_accepted = _wait(is_accepted, ACCEPT_TIMEOUT)
        if not self.is_accepted:
            now = self._on_the_pod()
            error = now and now.stall and now.stall.skip_error
            why = f"it cannot read requests: {error}" if error else "see flow status, and its log"
            raise CommandError(f"the sidecar has not accepted in {ACCEPT_TIMEOUT:.0f} s: {why}")

    def withdraw(self) -> None:
        # Somebody else's request may have replaced ours.
        if self._standing() == self._offset:
            self._group.withdraw_skips(self._topic, [self._number])

    def outcome(self) -> str:
        """Of a request that was accepted."""
        offset = self._offset
        is_past = _wait(lambda: (self._commit()[0] or 0) > offset, _COMMIT_TIMEOUT)
        committed, now = self._commit()[0], self._on_the_pod()
        stall = now and now.stall
        if not is_past:
            cause = f" ({stall.reason}: {stall.error})" if stall else ""
            return (
                f"accepted, but the commit is still at {committed}{cause}. The skip of offset "
                f"{offset} holds until the records before it get through, and the streamlet "
                "answers or restarts"
            )
        if now is None or offset not in now.skipped:
            return (
                f"the commit is at {committed}, past offset {offset}, but this pod does not list "
                "it as skipped: the streamlet acknowledged it first, or another sidecar skipped "
                "it, and logged 'record skipped'"
            )
        if stall and (stall.first_offset or 0) > offset:
            return f"skipped offset {offset}. A later record is failing too: see flow status"
        return f"skipped offset {offset}. The partition has moved on, to offset {committed}"

    def standing(self) -> str:
        """Where things are left, by a command that ends before it has an `outcome`."""
        skip = f"the request to skip offset {self._offset}"
        if self.is_accepted:
            return f"{skip} was accepted: see flow status"
        if not self._may_stand:
            return "no request was made, and nothing is skipped"
        if self._stands:
            with contextlib.suppress(CommandError):
                if self._standing() != self._offset:
                    return f"{skip} no longer stands: somebody has replaced or withdrawn it"
        return (
            f"{skip} {'still stands' if self._stands else 'may have reached Kafka'}: a sidecar "
            "that is stalled there will apply it, unless flow reset moves the partition first"
        )

    def _standing(self) -> int | None:
        return self._group.requested_skips(self._topic, [self._number]).get(self._number)

    def _commit(self) -> tuple[int | None, CommitMetadata]:
        found = self._group.committed(self._topic).get(self._number)
        if found is None:
            return None, CommitMetadata(None, None)
        return found.position.offset, CommitMetadata.read(found.metadata)

    def _pod_agrees(self, committed: int) -> bool:
        """The sidecar may have committed since it gave its status."""
        before, now = self._partition.committed_offset or 0, self._on_the_pod()
        return now is not None and before <= committed <= (now.committed_offset or 0)

    def _on_the_pod(self) -> PartitionStatus | None:
        try:
            return _partition(self._pod, _status(self._pod), self._partition.inlet, self._number)
        except CommandError:
            return None


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_LOOK_EVERY)
    return True
