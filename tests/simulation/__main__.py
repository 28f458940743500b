"""Runs the sidecar's delivery code through seeded faults on a virtual clock, and checks it."""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.runs import kernel_for, prepare_process, simulate, summarise

_FAILURES_SHOWN = 50
_PROGRESS_EVERY = 5000


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, help="replay this seed, and print what happens")
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start at")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--exactly-once", action="store_true", help="with transactions' faults too")
    parser.add_argument("--state", action="store_true", help="with states, timers and a table too")
    arguments = parser.parse_args()
    mode = {"is_exactly_once": arguments.exactly_once, "has_state": arguments.state}
    if arguments.seed is not None:
        return replay(arguments.seed, **mode)
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    return sweep(seeds, arguments.jobs, **mode)


def replay(seed, **mode):
    world = simulate(seed, is_tracing=True, **mode)
    print(f"seed {seed}, {kernel_for(seed)} kernel: {world.scenario}")
    print(*world.trace, *(world.violations or ["every promise was kept"]), sep="\n")
    return 1 if world.violations else 0


def sweep(seeds, jobs, **mode):
    started, totals, failures = time.monotonic(), Counter(), Counter()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), prepare_process) as pool:
        results = pool.map(partial(summarise, **mode), seeds, chunksize=50)
        for seed, (violations, counts) in zip(seeds, results, strict=True):
            totals.update(counts)
            if (seed + 1) % _PROGRESS_EVERY == 0:
                print(f"{seed + 1:,} at {time.monotonic() - started:.0f} s", flush=True)
            if violations:
                failures[str(violations[0].rule)] += 1
                if failures.total() <= _FAILURES_SHOWN:
                    print(f"--seed {seed}: {violations[0]}", flush=True)
    print(", ".join(f"{count:,} {what}" for what, count in sorted(totals.items())))
    verdict = f"{failures.total()} failed {dict(failures)}" if failures else "all passed"
    print(f"{len(seeds):,} seeds in {time.monotonic() - started:.0f} s: {verdict}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
