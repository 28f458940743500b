"""Settings of a whole process that exists to run a streamlet."""

import gc
import logging

from sidecar.records.allocator import reuse_large_buffers


def set_up_process() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    reuse_large_buffers()
    # A batch is thousands of objects that die together, and none of them is in a cycle. By default
    # the collector would visit each of them several times before then.
    young, *older = gc.get_threshold()
    if 0 < young < 20_000:
        gc.set_threshold(20_000, *older)
