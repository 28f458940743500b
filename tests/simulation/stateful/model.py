"""What the stateful streamlet does, and a plain sequential model of what it should then see.

The streamlet reports each record and timer that it handles, with the state that it was given, to
the outlet `audit`. The model takes a task's committed reports in order, and keeps its own dicts.
"""

import struct
from math import inf
from typing import NamedTuple
from zlib import crc32

from sidecar.descriptor import Contract, Descriptor, Port, State, Timer
from tests.support.history import Violation

WRONG_STATE = "state that is not the model's"
WRONG_TIMER = "timer that the model does not have due"
LOST_TIMER = "timer that never fires"
WRONG_EXPIRY = "value that outlives its time, or dies early"
WRONG_ROW = "row that is not the table's"
WRONG_RECORDS = "records that are not applied once and in order"
WRONG_CHANGELOG = "changelog that is not the model's state"

TTL = 1.0
DECLARED = Descriptor(
    "stage",
    states=(State("chain"), State("recent", int(TTL * 1000))),
    timers=(Timer("soon"), Timer("late")),
    tables=(Port("rows", Contract("json", "rows", "")),),
)
# Times go over the wire as whole milliseconds.
_ROUNDING = 0.002


class Report(NamedTuple):
    # An inlet's name with a record's offset and timestamp, or a timer's with -1 and its time.
    name: str
    offset: int
    time_ms: int
    key: bytes | None
    # What it was given. The chain may be long, so only its hash is told.
    chain: int
    recent: bytes | None
    row: bytes | None
    # When its pod got the partition, when the batch came, and when it was answered.
    assigned: float
    started: float
    ended: float


def hash_of(chain):
    return -1 if chain is None else crc32(chain)


def changes_for(report):
    """By name: a state's new value or a timer's time, and None for its end. All of a key's past
    goes into each, so any slip shows at the key's next record."""
    if report.key is None:
        return {}
    roll = crc32(repr(report[:5]).encode())
    changes = {}
    if roll % 13:
        changes["chain"] = (b"%d" % roll).ljust(600 if roll % 17 < 4 else 0) if roll % 11 else None
    if roll % 3 == 0:
        changes["recent"] = b"%d" % roll
    # On a coarse grid, so that timers often come due together, some for one key.
    now_ms = int(report.ended * 2) * 500
    if roll % 5 < (2 if report.offset >= 0 else 1):
        delay = (0, 500, 500, 1000, None)[roll // 5 % 5]
        changes["soon"] = None if delay is None else max(1, now_ms + delay)
    if roll % 19 < 3:
        changes["late"] = now_ms + (500, 2000)[roll % 2]
    return changes


class Model:
    """One task."""

    def __init__(self, number):
        self.number = number
        self.chains, self.recents, self.timers = {}, {}, {}
        self.applied = {}

    def apply(self, report, written_at):
        """Gives what is wrong with the report."""
        key, where = report.key, f"task {self.number}: {report}"
        if report.offset >= 0:
            self.applied.setdefault(report.name, []).append(report.offset)
        else:
            due = self.timers.pop((report.name, key), None)
            if due != report.time_ms or report.started + _ROUNDING < due / 1000:
                yield Violation(WRONG_TIMER, f"{where}, and it is set for {due}")
        if report.chain != hash_of(self.chains.get(key)):
            yield Violation(WRONG_STATE, f"{where}, and its chain is {self.chains.get(key)}")
        # The sidecar starts its time to live between the answer and the write.
        recent, earliest, latest = self.recents.get(key, (None, inf, -inf))
        may_see = {recent} if report.started < latest + TTL + _ROUNDING else set()
        may_see |= (
            {None} if recent is None or report.started > earliest + TTL - _ROUNDING else set()
        )
        if report.recent not in may_see:
            rule = WRONG_EXPIRY if report.recent in (None, recent) else WRONG_STATE
            yield Violation(rule, f"{where}, and {recent} was set at {earliest:.3f}")

        for name, value in changes_for(report).items():
            if name == "recent":
                self.recents[key] = value, report.ended, written_at
            else:
                kept, its_key = (
                    (self.chains, key) if name == "chain" else (self.timers, (name, key))
                )
                kept.pop(its_key, None)
                kept.update({} if value is None else {its_key: value})

    def compare_at_the_end(self, changelog):
        """`changelog` has each key's last value, by the format in docs/state.md."""
        if self.timers:
            yield Violation(LOST_TIMER, f"task {self.number} still has {self.timers}")
        header = struct.pack(">Bq", 1, 0)
        expected = {b"state/chain/" + key: header + value for key, value in self.chains.items()}
        if changelog != expected:
            keys = [x for x in {*changelog, *expected} if changelog.get(x) != expected.get(x)]
            yield Violation(WRONG_CHANGELOG, f"task {self.number} differs in {sorted(keys)}")
