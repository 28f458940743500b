"""Keeps one sidecar process through stalls, restarts, rebalances and outages, and weighs it.

The cluster is a single broker, so that an outage leaves nowhere to turn. Needs Linux's /proc.
"""

import argparse
import contextlib
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.chaos import faults
from tests.chaos.brokers import PATIENCE
from tests.chaos.evidence import gather
from tests.chaos.freezing import frozen
from tests.chaos.report import add_options, own_rig, print_summary, progress, verdict
from tests.support.proxy import Api
from tests.support.wait import wait_until


class Usage(NamedTuple):
    memory_mib: float
    tasks: int
    threads: int
    sockets: int


ALLOWED_GROWTH = Usage(memory_mib=2, tasks=1, threads=1, sockets=1)
_LEAST_ROUNDS = 8


def growth(samples):
    """The most in the second quarter, and the least in the last. The first is for warming up.

    Buffers, tasks and connections come and go with the work, but a leak lifts the floor.
    """
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    return _each(max, early), _each(min, late)


def _each(choose, samples):
    return Usage(*map(choose, zip(*samples, strict=True)))


def leaks(samples):
    return [
        f"{name} grew from {early:g} to {late:g}"
        for name, early, late, allowed in zip(
            Usage._fields, *growth(samples), ALLOWED_GROWTH, strict=True
        )
        if late - early > allowed
    ]


def weigh(sidecar):
    """The least of several looks, which leaves out the writes and commits that are under way."""
    return _each(min, [_look(sidecar) for _ in range(10)])


def _look(sidecar):
    process, sockets = Path(f"/proc/{sidecar.child.pid}"), 0
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets += str(descriptor.readlink()).startswith("socket:")
    memory = round(sidecar.metric("process_resident_memory_bytes") / 2**20, 1)
    threads = len(list((process / "task").iterdir()))
    return Usage(memory, int(sidecar.metric("flow_tasks")), threads, sockets)


def rebalance(rig):
    rig.add_pods(1)
    rig.wait_until_flowing()
    rig.remove(rig.pods[-1])


def broker_down(rig):
    [node] = rig.brokers.nodes.values()
    node.kill()
    _wait_for_outage(rig)
    node.start()


def broker_frozen(rig):
    [node] = rig.brokers.nodes.values()
    with frozen(node.pid):
        _wait_for_outage(rig)


def writes_lost(rig):
    """The output alone is down, so the input piles up in the buffer."""
    rig.proxy.intercept(Api.PRODUCE, lambda exchange: None)
    rig.pods[0].sidecar.wait_for_stall()
    rig.proxy.intercept(Api.PRODUCE, None)


def _wait_for_outage(rig):
    sidecar = rig.pods[0].sidecar
    wait_until(lambda: not sidecar.status()["ready"], "the outage to show", PATIENCE, 0.2)
    time.sleep(rig.chance.uniform(0, 6))


_ROUND = [faults.fail_batches, faults.kill_streamlet, faults.freeze_streamlet, rebalance]
_ROUND += [faults.cut_connections, faults.lose_answers, writes_lost, broker_down, broker_frozen]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="at least (15)")
    add_options(parser, rate=300)
    options = parser.parse_args()

    samples, seconds = [], options.minutes * 60
    with own_rig(options, brokers=1, deadline=seconds + 900) as rig:
        sidecar = rig.pods[0].sidecar
        while time.time() - rig.started < seconds or len(samples) < _LEAST_ROUNDS:
            for fault in rig.chance.sample(_ROUND, len(_ROUND)):
                faults.inject(rig, fault, may_repeat=fault in (broker_down, broker_frozen))
            samples.append(weigh(sidecar))
            progress(rig, samples[-1])
        rig.finish()
        evidence = gather(rig)

    print_summary(evidence)
    print(f"\n{'':12}{'most in the second quarter':>28}{'least in the last':>20}")
    for name, early, late in zip(Usage._fields, *growth(samples), strict=True):
        print(f"{name:12}{early:28g}{late:20g}")
    return verdict(evidence.violations + leaks(samples))


if __name__ == "__main__":
    sys.exit(main())
