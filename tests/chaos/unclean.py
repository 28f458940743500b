"""An unclean election, which loses records that sidecars have read and then reuses their offsets.

The run's checker knows a record by its offset, so this has an inlet and sidecars of its own, whose
records are told apart by value. To the run's pods it is two frozen brokers, one after the other.
"""

import contextlib

from tests.chaos.brokers import OFFSETS_TOPIC, PATIENCE
from tests.chaos.freezing import freeze, frozen, thaw
from tests.support.kafka import Kafka, values
from tests.support.pipeline import Stage
from tests.support.scripted import Served
from tests.support.wait import wait_until

_GOING_ON = "data lost: going on, as FLOW_ON_DATA_LOSS says"


def unclean_election(rig, meanwhile):
    """One sidecar runs through it. Another, of a second group, has only its commit to go on."""
    brokers, kafka = rig.brokers, Kafka(rig.kafka.bootstrap_servers, {"log_level": 0})
    # The coordinator stays up throughout, so every other topic always has a full replica.
    steady = brokers.nodes[brokers.placements()[OFFSETS_TOPIC, 0].leader]
    leader, laggard = rig.chance.sample([n for n in brokers.nodes.values() if n is not steady], 2)
    kept = _numbered(b"kept", rig.chance.randint(1, 50))
    lost = _numbered(b"lost", rig.chance.randint(1, 50))
    new = _numbered(b"new", len(lost) + rig.chance.randint(1, 50))

    unclean = {"unclean.leader.election.enable": "true"}
    inlet = brokers.create_topic("cut", [leader, laggard], unclean)
    with contextlib.closing(Served()) as serve:
        stages = []
        for _ in range(2):
            outlets = {"out": brokers.create_topic("out", [steady])}
            stages.append(Stage(kafka, rig.processes, rig.folder, {"in": inlet}, outlets))
            serve(stages[-1].port)
        running = stages[0].start_sidecar(FLOW_ON_DATA_LOSS="continue")
        stopped = stages[1].start_sidecar()
        brokers.write(leader, inlet, kept)
        _wait_for_commit([running, stopped], len(kept))

        with frozen(laggard.pid):
            brokers.wait_until_replaced(laggard)
            brokers.write(leader, inlet, lost)
            _wait_for_commit([running, stopped], len(kept + lost))
            assert stopped.child.stop(PATIENCE) == 0
            # It must not see the log while that is short, which any client would notice.
            freeze(running.child.pid)
            freeze(leader.pid)
        brokers.write(laggard, inlet, new)
        thaw(leader.pid)
        thaw(running.child.pid)
        meanwhile()
        brokers.wait_until_whole()
        assert values(kafka.read(inlet)) == kept + new, "the election did not cut the log"

        _check_resumes(stages[0], running, kept, lost, new)
        _check_stalls(stages[1], kept, lost)
        resumed = stages[1].start_sidecar(FLOW_ON_DATA_LOSS="continue")
        _check_resumes(stages[1], resumed, kept, lost, new)

    # Later faults expect every partition to be on every broker.
    topics = {inlet, *(stage.topics["out"] for stage in stages)}
    for answer in kafka.admin.delete_topics(list(topics)).values():
        answer.result(PATIENCE)
    for node in brokers.nodes.values():
        brokers.wait_until(lambda name, _: name[0] not in topics, f"{topics} to go", node)


def _check_stalls(stage, kept, lost):
    sidecar = stage.start_sidecar()
    stall = sidecar.wait_for_stall()
    assert (stall["reason"], stall["resume_offset"]) == ("log_truncated", len(kept)), stall
    assert sidecar.child.stop(PATIENCE) == 0
    assert stage.committed() == {0: len(kept + lost)}, "the commit moved during the stall"


def _check_resumes(stage, sidecar, kept, lost, new):
    _wait_for_commit([sidecar], len(kept + new))
    written = values(stage.read())
    skipped = [value for value in new if value not in written]
    assert not skipped, f"{len(skipped)} records were skipped after the log was cut: {skipped}"
    assert written == kept + lost + new, f"records were repeated or reordered: {written}"
    said = [(line["offset"], line["resumed_at"]) for line in sidecar.events(_GOING_ON)]
    assert said == [(len(kept + lost), len(kept))], f"the loss was logged as {said}"
    assert sidecar.metric("flow_offset_resets_total") == 1, "the loss was not counted once"
    assert sidecar.child.stop(PATIENCE) == 0


def _wait_for_commit(sidecars, offset):
    wait_until(
        lambda: all(s.partitions().get(0, {}).get("committed_offset") == offset for s in sidecars),
        lambda: f"a commit of {offset}: {[sidecar.status() for sidecar in sidecars]}",
        PATIENCE,
        interval=0.2,
    )


def _numbered(word, count):
    return [b"%s %d" % (word, number) for number in range(count)]
