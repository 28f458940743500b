"""What the fault run and the soak share: their options, their bounds and their summary."""

import contextlib
import faulthandler
import time
from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise
from math import inf
from pathlib import Path

from sidecar.local.tether import scratch_folder
from tests.chaos.brokers import brokers_of
from tests.chaos.planted import BUGS
from tests.chaos.rig import Rig
from tests.support.kafka import Kafka

_LOG_LINES_SHOWN = 30


def add_options(parser, rate):
    parser.add_argument("--seed", type=int, default=1, help="for the faults and the records (1)")
    parser.add_argument("--rate", type=int, default=rate, help=f"records a second ({rate})")
    parser.add_argument("--plant", choices=BUGS, help="a bug for every sidecar")
    parser.add_argument("--exactly-once", action="store_true", help="and transactions' faults too")
    parser.add_argument("--keep", type=Path, metavar="NEW_FOLDER", help="for logs and journals")


@contextlib.contextmanager
def own_rig(options, *, brokers, deadline):
    """A rig on a cluster of its own. Its processes and files end with this process."""
    # This fires even if we are stuck in a library's C code.
    faulthandler.dump_traceback_later(deadline, exit=True)
    with scratch_folder("flow-chaos-") as scratch, brokers_of(brokers) as cluster:
        if options.keep:
            options.keep.mkdir(parents=True)
        rig = Rig(
            Kafka(cluster.bootstrap_servers, {"log_level": 0}),
            (options.keep or scratch).absolute(),
            seed=options.seed,
            rate=options.rate,
            brokers=cluster,
            plant=options.plant,
            is_exactly_once=options.exactly_once,
        )
        with rig:
            try:
                yield rig
            except AssertionError:
                for pod in rig.pods:
                    lines = pod.sidecar.child.output.splitlines()[-_LOG_LINES_SHOWN:]
                    print(f"The log of {pod.sidecar.url}:", *lines, sep="\n")
                raise


def progress(rig, text):
    print(f"{time.time() - rig.started:6.1f} s  {text}", flush=True)


def print_summary(evidence):
    history = evidence.history
    pauses = defaultdict(list)
    for fault, pause in zip(history.faults, _longest_pauses(history), strict=True):
        pauses[fault.what].append(pause)
    print(f"\n{'fault':20}{'count':>6}  longest that a partition went without a commit")
    for what, each in sorted(pauses.items()):
        print(f"{what:20}{len(each):6}  {max(each):.1f} s")

    _print_recoveries(evidence)

    print(f"\n{'protocol':10}{'kernel':10}emits written")
    for build, count in sorted(evidence.emits_written.items()):
        print(f"{build.protocol:10}{build.kernel:10}{count:,}")

    strict = sum(not _may_repeat(history, each.started) for each in history.deliveries)
    print(
        f"\n{evidence.records:,} records, {len(history.faults)} faults, "
        f"{len(history.commits):,} commits, {len(history.outputs):,} emits, "
        f"{evidence.repeated_emits:,} of them repeats.\n"
        f"{len(history.deliveries):,} batches, {strict:,} of them while no fault excused a repeat."
    )
    if history.is_exactly_once:
        print(f"Transactions that were aborted held {evidence.aborted_emits:,} further emits.")


def verdict(problems):
    """The exit code."""
    print(*(f"FAILED: {problem}" for problem in problems), sep="\n", end="\n" if problems else "")
    if not problems:
        print("Every promise was kept.")
    return 1 if problems else 0


def _may_repeat(history, at):
    return any(fault.may_repeat and fault.start <= at <= fault.end for fault in history.faults)


def recovery(history, moved):
    """For the slowest partition, the time from the leaders' move to its next commit, and to its
    commit of a record from after the move. Last, how long the load took to write such a record.
    """
    waits = []
    for source, arrivals in history.arrivals.items():
        # A partition that was added later has no part in it.
        if 0 < (first := bisect_left(arrivals, moved)) < len(arrivals):
            commits = [c for c in history.commits if c.source == source and c.at >= moved]
            newer = next((c.at for c in commits if c.offset > history.inputs[source][first]), inf)
            waits.append((commits[0].at if commits else inf, newer, arrivals[first]))
    return [max(each) - moved for each in zip(*waits, strict=True)]


def _print_recoveries(evidence):
    recoveries = defaultdict(list)
    for what, moved in evidence.moves:
        recoveries[what].append(recovery(evidence.history, moved))
    if recoveries:
        print("\nThe longest from the leaders' move until every partition had")
        print(f"{'fault':20}{'timed':>6}{'a commit':>12}{'a new record committed':>24}", end="")
        print(f"{'a new record':>14}")
    for what, each in sorted(recoveries.items()):
        commit, newer, record = map(max, zip(*each, strict=True))
        print(f"{what:20}{len(each):6}{commit:10.1f} s{newer:22.1f} s{record:12.1f} s")


def _longest_pauses(history):
    times = defaultdict(list)
    for commit in history.commits:
        times[commit.source].append(commit.at)
    gaps = [gap for each in times.values() for gap in pairwise(each)]
    for fault in history.faults:
        during = (min(to, fault.end) - max(since, fault.start) for since, to in gaps)
        yield max(during, default=0)
