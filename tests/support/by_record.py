"""A `process_record` streamlet in the test's own process, whose values are numbers."""

import contextlib

from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve


class Counting(Streamlet):
    """It passes a record on, after `work`, unless its number is `poisoned`."""

    name = "stage"
    inlet = JsonInlet("in", schema_name="a.v1")
    out = JsonOutlet("out", schema_name="a.v1")

    def __init__(self, concurrency=1, poisoned=(), work=lambda record: None):
        self.concurrency, self.poisoned, self.work = concurrency, set(poisoned), work
        self.calls, self.succeeded = [], []

    def process_record(self, record):
        self.calls.append(number := int(record.value))
        value = self.work(record)
        if number in self.poisoned:
            raise ValueError(f"{number} is poison")
        self.succeeded.append(number)
        yield self.out.emit(record, value=value)


@contextlib.contextmanager
def serving(stage, port=None, **options):
    streamlet = Counting(**options)
    server = serve(streamlet, port=port or stage.port, block=False)
    try:
        yield streamlet
    finally:
        server.stop(0)
