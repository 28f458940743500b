"""Runs real pods on three brokers through seeded faults, and checks the history."""

import argparse
import itertools
import random
import sys

from tests.chaos import faults
from tests.chaos.evidence import gather
from tests.chaos.report import add_options, own_rig, print_summary, progress, verdict
from tests.chaos.rig import BUILDS

KINDS = {fault.__name__: fault for fault in faults.OF_A_POD + faults.OF_THE_CLUSTER}


def rounds(chance, is_exactly_once=False):
    """Without end, lists of (fault, fault inside it). Each goes from 1 to 3 to 1 pods.

    Every other round puts the pods' faults inside the cluster's. The first of every three has every
    kind, and the other two leave out the slow ones.
    """
    for number in itertools.count():
        left_out = [
            *(faults.SLOW if number % 3 else ()),
            *(() if is_exactly_once else faults.OF_TRANSACTIONS),
        ]
        of_a_pod, of_the_cluster = (
            chance.sample(kinds := [f for f in every if f not in left_out], len(kinds))
            for every in (faults.OF_A_POD, faults.OF_THE_CLUSTER)
        )
        if number % 2 == 0:
            steps = list(itertools.zip_longest(of_the_cluster, of_a_pod))
        else:
            steps = [(fault, None) for fault in of_the_cluster + of_a_pod]
        chance.shuffle(steps)
        steps.insert(len(steps) // 4, (faults.scale_to_three, None))
        steps.insert(len(steps) * 5 // 6, (faults.scale_to_one, None))
        yield steps


def mixed_faults(rig, options):
    # The whole plan follows from the seed, however often a fault draws from the rig's generator.
    plan = rounds(random.Random(options.seed), options.exactly_once)
    for number, steps in enumerate(plan):
        for fault, inside in steps:
            if number and len(rig.faults) >= options.faults and rig.load.sent >= options.records:
                return
            progress(rig, " with ".join(faults.name(each) for each in (fault, inside) if each))
            faults.inject(rig, fault, inside)


def chosen_faults(rig, names):
    faults.inject(rig, faults.scale_to_three)
    for fault in map(KINDS.get, names):
        progress(rig, faults.name(fault))
        faults.inject(rig, fault)


def rolling_restarts(rig, count):
    faults.inject(rig, faults.scale_to_three)
    for number in range(count):
        progress(rig, f"restart {number + 1}")
        faults.inject(rig, faults.restart_pod)


def end_on_the_fastest_build(rig):
    """The slower builds can leave a backlog that would take them minutes."""
    if len(rig.pods) > 1:
        faults.inject(rig, faults.scale_to_one)
    if rig.pods[0].build != BUILDS[0]:
        rig.builds = itertools.repeat(BUILDS[0])
        faults.inject(rig, faults.restart_pod)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="at least (1,000,000)")
    parser.add_argument("--faults", type=int, default=200, help="at least (200), and one of each")
    parser.add_argument("--restarts", type=int, help="instead, clean restarts on one broker")
    parser.add_argument(
        "--only", nargs="+", choices=KINDS, metavar="FAULT", help="instead, these: %(choices)s"
    )
    add_options(parser, rate=1000)
    options = parser.parse_args()

    deadline = 780 + 30 * (options.restarts or options.faults) + options.records / options.rate
    with own_rig(options, brokers=1 if options.restarts else 3, deadline=deadline) as rig:
        if options.restarts:
            rolling_restarts(rig, options.restarts)
        elif options.only:
            chosen_faults(rig, options.only)
        else:
            mixed_faults(rig, options)
        end_on_the_fastest_build(rig)
        rig.finish()
        progress(rig, "reading the topics back")
        evidence = gather(rig)

    print_summary(evidence)
    problems = list(evidence.violations)
    if not options.only:
        idle = [build for build in BUILDS if not evidence.emits_written[build]]
        problems += [f"{build} carried nothing" for build in idle]
    if evidence.records != rig.load.sent:
        problems.append(f"the load was {rig.load.sent} records, and the cluster did not keep them")
    return verdict(problems)


if __name__ == "__main__":
    sys.exit(main())
