"""Running one seed."""

import gc
import os
from importlib import import_module
from importlib.util import find_spec

from structlog.testing import capture_logs

from tests.simulation import clock, watch
from tests.simulation.scenario import CLEAN
from tests.simulation.stateful.world import StatefulWorld
from tests.simulation.world import World
from tests.support.batches import using
from tests.support.history import Rule, Violation, check

KERNELS = {"python": import_module("sidecar.records._twin")}
if find_spec("sidecar.records._kernel"):
    KERNELS["compiled"] = import_module("sidecar.records._kernel")


def kernel_for(seed):
    """Seeds take the kernels in turn, unless FLOW_KERNEL names one."""
    return os.environ.get("FLOW_KERNEL") or list(KERNELS)[seed % len(KERNELS)]


def prepare_process():
    # A run's garbage is one great cycle, so looking for it during the run is wasted.
    gc.freeze()
    gc.set_threshold(200_000)


def simulate(seed, *, kernel=None, is_tracing=False, is_exactly_once=False, has_state=False):
    """The finished `World`. Its `violations` are empty if every promise was kept."""
    world = (
        StatefulWorld(seed, is_tracing) if has_state else World(seed, is_tracing, is_exactly_once)
    )
    with using(KERNELS[kernel or kernel_for(seed)]), capture_logs():
        try:
            clock.run(world.run())
        except clock.Stuck as error:
            world.violations.append(Violation(watch.UNFINISHED, str(error)))
    world.allow_for_truncations()
    # A run that was cut short has records left over, which is no news.
    unfinished = (Rule.LOST, Rule.STOPPED, Rule.TORN, Rule.LOST_WRITE) if world.violations else ()
    world.violations += [each for each in check(world.history) if each.rule not in unfinished]
    if not world.violations:
        world.check_truncated_logs()
    if has_state:
        world.compare_with_the_model()
    return world


def summarise(seed, **mode):
    """A seed's violations, and how much it exercised."""
    world = simulate(seed, **mode)
    history, scenario = world.history, world.scenario
    return world.violations, {
        "records": sum(map(len, history.inputs.values())),
        "batches": len(history.deliveries),
        "requests": world.cluster.requests.total(),
        "faults": sum(trouble.kind not in CLEAN for trouble in scenario.troubles),
        "partial acknowledgements": sum(bool(each.first) for each in history.deliveries),
        "skips": len(history.skips),
        "deferred batches": sum(fault.what == "deferral" for fault in history.faults),
        "rebalances": sum(fault.what == "rebalance" for fault in history.faults),
        f"seeds on the {kernel_for(seed)} kernel": 1,
        f"seeds on the {scenario.settings.protocol} protocol": 1,
        "seeds without a fault": scenario.mood in ("calm", "clean"),
        **{f"transactions {outcome}": count for outcome, count in world.transactions.items()},
        **world.counts,
    }
