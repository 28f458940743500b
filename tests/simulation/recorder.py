"""Writes the history from what the cluster sees, as a `read_committed` consumer would."""

from bisect import bisect_left
from collections import defaultdict

from sidecar.delivery.types import Partition
from sidecar.kafka.consumer.assignors import decode_assignment
from sidecar.records.layout import TRANSACTIONAL, BatchHeader
from tests.fake_kafka.groups import Phase
from tests.simulation import watch
from tests.simulation.streamlet import read_tag
from tests.support.batches import read_by_aiokafka
from tests.support.history import Commit, Fault, Output


class Recorder:
    def __init__(self, world, operator):
        self._world, self._history, self._operator = world, world.history, operator
        # By (outlet, partition), in the log's order: the outputs that wait behind a transaction,
        # each with whether its own has yet to end.
        self._unstable = defaultdict(list)
        # Of each of the history's commits: its group, and where it is in that group's log.
        self._places = []
        cluster = world.cluster
        cluster.on_append, cluster.on_marker = self._appended, self._marked
        cluster.on_commit, cluster.on_aborted_commit = self._committed, self._commit_aborted
        cluster.on_pending_commit, cluster.on_rebalance = self._check_owner, self._rebalanced
        if world.trace is not None:
            cluster.on_request, cluster.on_transaction = self._note_request, self._note_transaction

    def is_in_a_transaction(self):
        """If one hangs, this stays so, and the run never finishes."""
        groups = self._world.cluster.groups.values()
        return any(self._unstable.values()) or any(group.pending for group in groups)

    def _appended(self, outlet, number, batch):
        world, rows, header = self._world, read_by_aiokafka(batch), BatchHeader.read(batch)
        world.note("broker", f"appends {len(rows)} records to {outlet}/{number}")
        is_open = bool(header.attributes & TRANSACTIONAL)
        producer = (header.producer_id, header.producer_epoch) if is_open else None
        for row in rows:
            source, offset, delivery, index = read_tag(row.headers[0][1])
            original = world.scenario.records[source].get(offset)
            if original is None or (row.key, row.value) != (original.key, original.value):
                world.complain(watch.ALTERED, f"{row} is not {original}")
            output = Output(outlet, row.key, source, offset, delivery, world.now(), index, producer)
            self._unstable[outlet, number].append((output, is_open))
        self._read(outlet, number)

    def _marked(self, outlet, number, producer_id, commit):
        def is_ended(output, is_open):
            return is_open and output.producer[0] == producer_id

        self._unstable[outlet, number] = [
            (output, is_open and not is_ended(output, is_open))
            for output, is_open in self._unstable[outlet, number]
            if commit or not is_ended(output, is_open)
        ]
        self._read(outlet, number)

    def _read(self, outlet, number):
        waiting = self._unstable[outlet, number]
        stable = next((at for at, (_, is_open) in enumerate(waiting) if is_open), len(waiting))
        self._history.outputs += [output for output, _ in waiting[:stable]]
        del waiting[:stable]

    def _committed(self, group, member_id, inlet, number, offset, producer, place):
        world, source = self._world, Partition(inlet, number)
        world.note("broker", f"stores offset {offset} for {inlet}/{number}")
        may_go_back = world.inputs[source].was_truncated
        # A transaction's marker can come after a later commit.
        index = bisect_left(self._places, (inlet, place))
        self._places.insert(index, (inlet, place))
        self._history.commits.insert(
            index, Commit(source, offset, world.now(), may_go_back, producer)
        )
        self._operator.see_commit(source, *group.offsets[source][::2])
        if producer is None:
            self._check_owner(group, member_id, inlet, number)

    def _commit_aborted(self, inlet, number, offset, producer):
        commit = Commit(Partition(inlet, number), offset, self._world.now(), producer=producer)
        self._history.aborted_commits.append(commit)

    def _check_owner(self, group, member_id, inlet, number):
        for other in group.members.values() if group.phase is Phase.STABLE else ():
            theirs = decode_assignment(other.assignment).get(inlet, ())
            if member_id not in (other.id, "") and number in theirs:
                detail = f"{member_id} commits {inlet}/{number} of {other.id}"
                self._world.complain(watch.NOT_THE_OWNER, detail)

    def _rebalanced(self, group, since):
        world = self._world
        plan = {x.id: decode_assignment(x.assignment) for x in group.members.values()}
        world.note("broker", f"generation {group.generation} of {group.name}: {plan}")
        sources = {x for x in world.scenario.sources if world.group_of(x.inlet) is group}
        self._history.faults.append(
            Fault("rebalance", since, world.now(), sources, may_repeat=False)
        )

    def _note_request(self, call):
        self._world.note(f"broker{call.broker.node}", f"{call.api} from {call.client_id}")

    def _note_transaction(self, state):
        self._world.note("broker", f"{'commits' if state.was_committed else 'aborts'} {state}")
