"""A streamlet that emits each record so many times: `fan_out.py COPIES`."""

import sys

from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve


class FanOut(Streamlet):
    name = "bench"
    carts = JsonInlet("in", schema_name="cart.v1")
    out = JsonOutlet("out", schema_name="cart.v1")

    def process(self, batch):
        for record in batch:
            # One small message that refers to the record, or many that carry a new value.
            changes = {"value": record.value.upper()} if batch.partition % 2 else {}
            for _ in range(int(sys.argv[1])):
                yield self.out.emit(record, **changes)


serve(FanOut())
