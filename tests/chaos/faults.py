"""The faults. Each does its harm, makes sure that it took effect, and undoes it.

A fault of the cluster or the network calls `meanwhile` when the harm is fresh, so that a fault of
a pod can fall inside it.
"""

import contextlib
import signal
import threading
import time
from collections import Counter

from confluent_kafka.admin import NewPartitions

from tests.chaos.brokers import OFFSETS_TOPIC, PATIENCE, TRANSACTIONS_TOPIC, read_answer
from tests.chaos.freezing import frozen
from tests.chaos.rig import SESSION_SECONDS
from tests.chaos.transactions import delay_end_txn, freeze_in_transaction, move_transactions
from tests.chaos.unclean import unclean_election
from tests.support.kafka import Kafka
from tests.support.proxy import Api
from tests.support.wait import wait_until

# Pods.


def kill_sidecar(rig):
    pod = rig.chance.choice(rig.pods)
    assert pod.sidecar.child.kill() == -signal.SIGKILL, "the sidecar had already exited"
    pod.start_sidecar()
    pod.wait_until_ready()


def freeze_sidecar(rig):
    """For longer than its session, so that it wakes holding partitions that it has lost."""
    sidecar = rig.chance.choice(rig.pods).sidecar
    joins = sidecar.metric("flow_rebalances_total")

    def lost_its_place():
        with frozen(sidecar.child.pid):
            time.sleep(SESSION_SECONDS + 1.5)
        rig.wait_until_flowing()
        return sidecar.metric("flow_rebalances_total") > joins

    # A new coordinator starts every session afresh, and then once is not enough.
    wait_until(lost_its_place, "the frozen sidecar to lose its session", PATIENCE)


def kill_streamlet(rig):
    pod = rig.chance.choice(rig.pods)
    assert pod.streamlet.kill() == -signal.SIGKILL, "the streamlet had already exited"
    pod.sidecar.wait_until_not_ready("waiting for the streamlet")
    pod.start_streamlet()
    pod.wait_until_ready()


def freeze_streamlet(rig):
    pod = rig.chance.choice(rig.pods)
    with frozen(pod.streamlet.pid):
        wait_until(lambda: pod.sidecar.metric("flow_batches_in_flight"), "a batch", PATIENCE)
        time.sleep(rig.chance.uniform(1, 3))


def fail_batches(rig):
    """One partition stalls, and the others must go on."""
    number = rig.chance.randrange(rig.partitions)
    rig.poison.write_text(str(number))

    def is_stalled(lanes):
        stall = lanes[number]["stall"]
        return stall and stall["attempts"] >= 2 and "poisoned" in stall["error"]

    rig.wait_for_lanes(is_stalled, f"partition {number} to stall")
    rig.wait_until_flowing(but=number)
    rig.poison.write_text("")


def restart_pod(rig):
    """One step of a rolling restart. The new pod comes first, unless there would be too many."""
    if len(rig.pods) < 3:
        rig.add_pods(1)
        rig.remove(rig.pods[0])
    else:
        rig.remove(rig.pods[0])
        rig.add_pods(1)


def scale_to_three(rig):
    rig.add_pods(3 - len(rig.pods))


def scale_to_one(rig):
    for pod in rig.pods[:-1]:
        rig.remove(pod)


# The cluster and the network.


def kill_broker(rig, meanwhile, node=None):
    node = node or _a_leader(rig)
    node.kill()
    _do_without(rig, node, meanwhile)
    node.start()
    rig.brokers.wait_until_whole()


def kill_coordinator(rig, meanwhile):
    """Of the transactions and of the group, in turn."""
    count = sum(fault.what == name(kill_coordinator) for fault in rig.faults)
    topic = TRANSACTIONS_TOPIC if count % 2 else OFFSETS_TOPIC
    kill_broker(rig, meanwhile, rig.brokers.nodes[rig.brokers.placements()[topic, 0].leader])


def stop_broker(rig, meanwhile):
    _stop_and_start(rig, _a_leader(rig), meanwhile)


def roll_brokers(rig, meanwhile):
    """As an upgrade does: each stops as soon as the one before it is in sync again."""
    first, *others = rig.chance.sample(list(rig.brokers.nodes.values()), len(rig.brokers.nodes))
    _stop_and_start(rig, first, meanwhile)
    for node in others:
        _stop_and_start(rig, node, lambda: None)


def freeze_broker(rig, meanwhile):
    node = _a_leader(rig)
    with frozen(node.pid):
        _do_without_timed(rig, node, meanwhile)
    rig.brokers.wait_until_whole()


def cut_off_broker(rig, meanwhile):
    """From the controller alone. The pods still reach it, and it tells them that it leads."""
    partition = rig.stage.topics["in"], rig.chance.randrange(rig.partitions)
    node = rig.brokers.nodes[rig.brokers.placements()[partition].leader]
    with rig.brokers.cluster.cut_off(node):
        _do_without_timed(rig, node, meanwhile)
        assert partition in rig.brokers.led_by(node), f"broker {node.id} knew it was deposed"
    rig.brokers.wait_until_whole()


def move_leaders(rig, meanwhile):
    rig.brokers.move_leaders(set(rig.stage.topics.values()), rig.chance)
    meanwhile()


def move_coordinator(rig, meanwhile):
    rig.brokers.move_leaders({OFFSETS_TOPIC}, rig.chance)
    meanwhile()


def add_partitions(rig, meanwhile):
    """To the inlet and the outlet without keys. On the other it would move keys."""
    kafka, count = Kafka(rig.kafka.bootstrap_servers), rig.partitions + 1
    topics = [rig.stage.topics["in"], rig.stage.topics["unkeyed"]]
    asked = kafka.admin.create_partitions([NewPartitions(topic, count) for topic in topics])
    for answer in asked.values():
        answer.result(PATIENCE)
    rig.partitions = count
    meanwhile()


def cut_connections(rig, meanwhile):
    """All of them at once, and again while they are being made anew."""
    for _ in range(3):
        # Each new connection starts by asking for the broker's versions.
        opened = rig.proxy.requests[_API_VERSIONS]
        rig.proxy.cut()
        wait_until(lambda n=opened: rig.proxy.requests[_API_VERSIONS] > n, "a new connection")
    meanwhile()


def lose_answers(rig, meanwhile):
    """The broker carries out a write or a commit, and the connection breaks before it says so."""
    lost, seen, lock = Counter(), Counter(), threading.Lock()

    def lose_some(api):
        def handle(exchange):
            answer = exchange.forward()
            with lock:
                seen[api] += 1
                is_lost = seen[api] % 5 in (1, 2)
                lost[api] += is_lost
            return None if is_lost else answer

        return handle

    apis = (Api.PRODUCE, Api.END_TXN if rig.is_exactly_once else Api.OFFSET_COMMIT)
    for api in apis:
        rig.proxy.intercept(api, lose_some(api))
    meanwhile()
    wait_until(lambda: all(lost[api] >= 4 for api in apis), "answers to lose", PATIENCE)
    for api in apis:
        rig.proxy.intercept(api, None)


def impose_quotas(rig, meanwhile):
    """On writes and then on fetches."""
    # A backlog would go out in huge batches, for which a broker exacts a wait of minutes.
    rig.wait_for_lanes(
        lambda lanes: (
            rig.load.sent - sum(lane["committed_offset"] for lane in lanes.values()) < rig.rate
        ),
        "the pods to be within a second of the load",
    )
    with _throttled(rig, "keyed", "produce", Api.PRODUCE):
        rig.wait_until_flowing()
    with _throttled(rig, "in", "fetch", Api.FETCH):
        # No commit is due: a broker may give all of a shared fetch quota to one of the pods.
        pass
    meanwhile()


_API_VERSIONS = 18
# A record has about 120 bytes, so the busiest of three brokers moves at least twice this.
_QUOTA_BYTES_A_RECORD = 20

OF_A_POD = [kill_sidecar, freeze_sidecar, kill_streamlet, freeze_streamlet, fail_batches]
OF_A_POD += [restart_pod]
OF_THE_CLUSTER = [kill_broker, stop_broker, freeze_broker, move_leaders, move_coordinator]
OF_THE_CLUSTER += [add_partitions, cut_connections, lose_answers, cut_off_broker, impose_quotas]
# These take several times as long as the others.
SLOW = [unclean_election, roll_brokers]
OF_THE_CLUSTER += SLOW
# These are for exactly once alone.
OF_TRANSACTIONS = [kill_coordinator, move_transactions, delay_end_txn, freeze_in_transaction]
OF_A_POD += OF_TRANSACTIONS[-1:]
OF_THE_CLUSTER += OF_TRANSACTIONS[:-1]
# After any other fault, a record that is delivered twice is a broken promise.
MAY_REPEAT = {kill_sidecar, freeze_sidecar, kill_streamlet, kill_broker, freeze_broker}
MAY_REPEAT |= {cut_off_broker, unclean_election, *OF_TRANSACTIONS}
# With exactly once these may abort a transaction, whose batches are then delivered again.
MAY_ABORT = {stop_broker, roll_brokers, move_coordinator, cut_connections, lose_answers}
MAY_ABORT |= {impose_quotas, move_leaders}


def name(fault):
    return fault.__name__.replace("_", " ")


def inject(rig, fault, inside=None, *, may_repeat=False):
    """One fault, or a fault of a pod `inside` one of the cluster."""

    def meanwhile():
        if inside is not None:
            inject(rig, inside)

    may_repeat |= fault in MAY_REPEAT or (rig.is_exactly_once and fault in MAY_ABORT)
    with rig.fault(name(fault), may_repeat=may_repeat):
        if fault in OF_THE_CLUSTER:
            fault(rig, meanwhile)
        else:
            fault(rig)


def _a_leader(rig):
    """A broker that leads some partition in use, so that losing it matters."""
    leaders = {place.leader for place in rig.brokers.placements().values()}
    return rig.brokers.nodes[rig.chance.choice(sorted(leaders))]


def _do_without(rig, node, meanwhile):
    """The pods must carry on while the broker is still away."""
    meanwhile()
    rig.brokers.wait_until_replaced(node)
    rig.wait_until_flowing()


def _do_without_timed(rig, node, meanwhile):
    """Notes when the leaders moved, unless a pod's fault came between and spoils the timing."""
    fault = rig.faults[-1]
    meanwhile()
    rig.brokers.wait_until_replaced(node)
    if rig.faults[-1] is fault:
        rig.moves.append((fault.what, time.time()))
    # A commit of what the pods had fetched already would not show that they found the leaders.
    rig.wait_until_past(rig.brokers.end_offsets(rig.stage.topics["in"], but=node))


def _stop_and_start(rig, node, meanwhile):
    node.stop()
    _do_without(rig, node, meanwhile)
    node.start()
    rig.brokers.wait_until_whole()


@contextlib.contextmanager
def _throttled(rig, port, quota, api):
    """A quota that the brokers are seen to enforce, and that the pods count."""
    waits = []

    def watch(exchange):
        answer = exchange.forward()
        version = int.from_bytes(exchange.request[2:4])
        waits.append(read_answer(api, version, answer).throttle_time.total_seconds())
        return answer

    def counted():
        metrics = (
            pod.sidecar.metric("flow_throttled_seconds_total", port=port, quota=quota)
            for pod in rig.pods
        )
        return sum(filter(None, metrics))

    before = counted()
    setting = "producer_byte_rate" if quota == "produce" else "consumer_byte_rate"
    # A port's client id is by default what its group's name would be.
    client_id = rig.stage.group(port)
    rig.proxy.intercept(api, watch)
    rig.brokers.set_quota(client_id, setting, _QUOTA_BYTES_A_RECORD * rig.rate)
    wait_until(lambda: sum(waits) >= 3, f"the brokers to enforce the {quota} quota", PATIENCE)
    rig.proxy.intercept(api, None)
    wait_until(lambda: counted() > before, f"the pods to count the {quota} quota", PATIENCE, 0.2)
    yield
    rig.brokers.set_quota(client_id, setting, None)
