"""A consumer group under the classic protocol, as its coordinator keeps it."""

import asyncio
import copy
import itertools
from dataclasses import dataclass, replace
from enum import Enum, auto
from types import SimpleNamespace as Fields

from kio.schema.errors import ErrorCode


class Phase(Enum):
    STABLE = auto()
    # Waiting for every member to join, and then for the leader's plan.
    PREPARING = auto()
    COMPLETING = auto()


@dataclass
class Member:
    id: str
    instance_id: str | None
    client_id: str
    session_timeout: float = 0.0
    rebalance_timeout: float = 0.0
    # Each assignor's subscription, in order of preference.
    protocols: dict | None = None
    assignment: bytes = b""
    heard_at: float = 0.0
    # How to answer the request that it waits on.
    on_join: object = None
    on_sync: object = None


class Group:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.phase = Phase.STABLE
        self.generation = 0
        self.protocol = self.leader = None
        self.members = {}
        # By (topic, partition): the offset, its leader epoch and its metadata.
        self.offsets = {}
        # By producer id: the same for its open transaction, each with its epoch and its place.
        self.pending = {}
        # Where each of `offsets` is in the coordinator's log.
        self._places, self._log_end = {}, itertools.count()
        # By producer id: the epoch of its last marker.
        self._epochs = {}
        # Stands for a member that offers nothing else.
        self.only_assignor = None
        self._promised_ids = set()
        self._stored = (0, None, None, [])
        self._deadline = self._watch = self._since = None

    def committed(self, topic):
        return {n: offset for (name, n), (offset, *_) in self.offsets.items() if name == topic}

    def snapshot(self):
        other = copy.copy(self)
        other.offsets, other.pending = dict(self.offsets), copy.deepcopy(self.pending)
        return other

    def is_unstable(self, key):
        return any(key in offsets for offsets in self.pending.values())

    def store(self, key, committed, member_id):
        self.offsets[key], self._places[key] = committed, next(self._log_end)
        self.cluster.on_commit(self, member_id, *key, committed[0], None, self._places[key])

    def store_pending(self, key, committed, producer_id, epoch):
        self.pending.setdefault(producer_id, {})[key] = committed, epoch, next(self._log_end)

    def may_commit_in_transaction(self, request):
        """Without a generation, anybody may. And a rebalance that is completing is no bar."""
        if request.producer_epoch < self._epochs.get(request.producer_id, -1):
            return ErrorCode.invalid_producer_epoch
        is_anonymous = request.generation_id < 0 and not request.member_id
        return ErrorCode.none if is_anonymous else self._check(request)

    def mark(self, producer_id, epoch, commit):
        self._epochs[producer_id] = epoch
        for key, (committed, sent_under, place) in self.pending.pop(producer_id, {}).items():
            what = *key, committed[0], (producer_id, sent_under)
            if not commit:
                self.cluster.on_aborted_commit(*what)
                continue
            # The order of the offsets in the log counts, and not that of the markers.
            if place > self._places.get(key, -1):
                self.offsets[key], self._places[key] = committed, place
            self.cluster.on_commit(self, None, *what, place)

    def join(self, request, client_id, needs_id_first, reply):
        instance_id, member_id = getattr(request, "group_instance_id", None), request.member_id
        protocols = {each.name: each.metadata for each in request.protocols}
        others = [each for each in self.members.values() if each.id != member_id]
        if not any(all(name in each.protocols for each in others) for name in protocols):
            return reply(not_joined(ErrorCode.inconsistent_group_protocol))
        is_restart = False
        if not member_id:
            member_id = f"{instance_id or client_id}-{next(self.cluster.numbers):04}"
            if earlier := self._instance(instance_id):
                is_restart = True
                self._answer_waiting(self.members.pop(earlier.id), ErrorCode.fenced_instance_id)
                self.members[member_id] = replace(earlier, id=member_id)
            else:
                self._promised_ids.add(member_id)
                if needs_id_first and not instance_id:
                    return reply(not_joined(ErrorCode.member_id_required, member_id))
        if member_id in self._promised_ids:
            self._promised_ids.remove(member_id)
            self.members[member_id] = Member(member_id, instance_id, client_id)
        if code := self._identify(member_id, instance_id):
            return reply(not_joined(code))

        member = self.members[member_id]
        is_unchanged, member.protocols = member.protocols == protocols, protocols
        member.session_timeout = request.session_timeout.total_seconds()
        member.rebalance_timeout = request.rebalance_timeout.total_seconds()
        self._heard(member)
        if is_restart and self.phase is Phase.STABLE:
            # Whatever it subscribes to now. It is not told that it leads, or it would make a plan.
            reply(self._joined(member))
            self.leader = member_id if self.leader == earlier.id else self.leader
            return self._store()
        may_stand = self.phase is Phase.STABLE and member_id != self.leader
        if is_unchanged and not is_restart and (may_stand or self.phase is Phase.COMPLETING):
            return reply(self._joined(member))
        self._answer_waiting(member, ErrorCode.rebalance_in_progress)
        member.on_join = reply
        return self.rebalance()

    def sync(self, request, reply):
        if code := self._check(request):
            return reply(Fields(error_code=code, assignment=b""))
        member = self.members[request.member_id]
        if self.phase is Phase.PREPARING:
            return reply(Fields(error_code=ErrorCode.rebalance_in_progress, assignment=b""))
        member.on_sync = reply
        if self.phase is Phase.COMPLETING and member.id == self.leader:
            plan = {each.member_id: each.assignment for each in request.assignments}
            for each in self.members.values():
                each.assignment = plan.get(each.id, b"")
            self.phase = Phase.STABLE
            self._store()
            self.cluster.on_rebalance(self, self._since)
        for each in self.members.values() if self.phase is Phase.STABLE else ():
            if each.on_sync:
                waiting, each.on_sync = each.on_sync, None
                self._heard(each)
                waiting(Fields(error_code=ErrorCode.none, assignment=each.assignment))
        return None

    def heartbeat(self, request):
        is_preparing = self.phase is Phase.PREPARING
        return self._check(request) or ErrorCode(is_preparing * ErrorCode.rebalance_in_progress)

    def may_commit(self, request):
        """It checks membership, and not who owns a partition."""
        generation = request.generation_id_or_member_epoch
        if generation < 0 and not self.members:
            return ErrorCode.none
        is_completing = self.phase is Phase.COMPLETING
        code = self._check(request, generation)
        return code or ErrorCode(is_completing * ErrorCode.rebalance_in_progress)

    def remove(self, member_id):
        if member_id not in self.members:
            return ErrorCode.unknown_member_id
        self._answer_waiting(self.members.pop(member_id), ErrorCode.unknown_member_id)
        self.rebalance()
        return ErrorCode.none

    def rebalance(self):
        loop = asyncio.get_running_loop()
        if self.phase is Phase.STABLE:
            self._since = loop.time()
        if self.phase is not Phase.PREPARING:
            self.phase = Phase.PREPARING
            timeout = max((each.rebalance_timeout for each in self.members.values()), default=0)
            self._deadline = loop.call_later(timeout, self._complete)
            for member in self.members.values():
                if member.on_sync:
                    self._answer_waiting(member, ErrorCode.rebalance_in_progress)
        if all(member.on_join for member in self.members.values()):
            self._complete()

    def load(self):
        """On a new coordinator, which knows only the last plan that was stored."""
        for member in self.members.values():
            self._answer_waiting(member, ErrorCode.not_coordinator)
        if self._deadline:
            self._deadline.cancel()
        self.generation, self.protocol, self.leader, members = self._stored
        self.members = {each.id: replace(each) for each in members}
        self.phase, self._promised_ids = Phase.STABLE, set()
        for member in self.members.values():
            self._heard(member)

    def _complete(self):
        self._deadline.cancel()
        self.members = {each.id: each for each in self.members.values() if each.on_join}
        self.generation += 1
        if not self.members:
            self.phase, self.protocol, self.leader = Phase.STABLE, None, None
            self._store()
            return
        self.phase = Phase.COMPLETING
        members = list(self.members.values())
        shared = [x for x in members[0].protocols if all(x in each.protocols for each in members)]
        self.protocol = self.only_assignor or shared[0]
        self.leader = self.leader if self.leader in self.members else members[0].id
        for member in members:
            reply, member.on_join = member.on_join, None
            self._heard(member)
            reply(self._joined(member))

    def _joined(self, member):
        members = [
            Fields(
                member_id=each.id,
                group_instance_id=each.instance_id,
                metadata=each.protocols[self.protocol],
            )
            for each in (self.members.values() if member.id == self.leader else ())
        ]
        return Fields(
            error_code=ErrorCode.none,
            generation_id=self.generation,
            protocol_name=self.protocol,
            leader=self.leader,
            member_id=member.id,
            members=members,
        )

    def _store(self):
        members = [replace(each, on_join=None, on_sync=None) for each in self.members.values()]
        self._stored = self.generation, self.protocol, self.leader, members

    def _instance(self, instance_id):
        same = (each for each in self.members.values() if each.instance_id == instance_id)
        return next(same, None) if instance_id else None

    def _identify(self, member_id, instance_id):
        if (holder := self._instance(instance_id)) and holder.id != member_id:
            return ErrorCode.fenced_instance_id
        return ErrorCode.none if member_id in self.members else ErrorCode.unknown_member_id

    def _check(self, request, generation=None):
        if code := self._identify(request.member_id, getattr(request, "group_instance_id", None)):
            return code
        if (request.generation_id if generation is None else generation) != self.generation:
            return ErrorCode.illegal_generation
        self._heard(self.members[request.member_id])
        return ErrorCode.none

    def _answer_waiting(self, member, code):
        on_join, on_sync, member.on_join, member.on_sync = (
            member.on_join,
            member.on_sync,
            None,
            None,
        )
        self._heard(member)
        if on_join:
            on_join(not_joined(code))
        if on_sync:
            on_sync(Fields(error_code=code, assignment=b""))

    def _heard(self, member):
        loop = asyncio.get_running_loop()
        member.heard_at = loop.time()
        if self._watch is None:
            self._watch = loop.call_later(1, self._expire_sessions)

    def _expire_sessions(self):
        loop = asyncio.get_running_loop()
        for member in list(self.members.values()):
            is_waiting = member.on_join or member.on_sync
            if not is_waiting and loop.time() > member.heard_at + member.session_timeout:
                self.remove(member.id)
        self._watch = loop.call_later(1, self._expire_sessions) if self.members else None


def not_joined(code, member_id=""):
    return Fields(
        error_code=code,
        generation_id=-1,
        protocol_name="",
        leader="",
        member_id=member_id,
        members=[],
    )
