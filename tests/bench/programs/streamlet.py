"""Our streamlets, written as the SDK's manual shows: `streamlet.py records|columns`."""

import sys

from job import is_large, read_job, with_tax

from sidecar.sdk import JsonInlet, JsonOutlet, State, Streamlet, serve

job = read_job()


class Forward(Streamlet):
    name = "bench"
    carts = JsonInlet("in", schema_name="cart.v1")
    out = JsonOutlet("out", schema_name="cart.v1")

    def process(self, batch):
        if batch.partition == job.failing_partition:
            raise ValueError("this partition is meant to stall")
        for record in batch:
            yield self.out.emit(record)


class Route(Forward):
    large = JsonOutlet("large", schema_name="cart.v1")

    def process(self, batch):
        for record in batch:
            outlet = self.large if is_large(record.value) else self.out
            yield outlet.emit(record)


class Transform(Forward):
    def process(self, batch):
        for record in batch:
            yield self.out.emit(record, value=with_tax(record.value))


class Count(Streamlet):
    name = "bench"
    carts = JsonInlet("in", schema_name="cart.v1")
    out = JsonOutlet("out", schema_name="count.v1")
    count = State("count")

    def process_record(self, record):
        n = self.count.get(record, 0) + 1
        self.count.set(record, n)
        return self.out.emit(record, value=b"%d" % n)


class ForwardColumns(Forward):
    def process(self, batch):
        yield self.out.forward(batch)


class RouteColumns(Route):
    def process(self, batch):
        small, large = [], []
        for index, value in enumerate(batch.values()):
            (large if is_large(value) else small).append(index)
        yield self.out.forward(batch, small)
        yield self.large.forward(batch, large)


class TransformColumns(Forward):
    def process(self, batch):
        yield self.out.forward(batch, values=map(with_tax, batch.values()))


STREAMLETS = {
    "records": {"forward": Forward, "route": Route, "transform": Transform, "count": Count},
    "columns": {"forward": ForwardColumns, "route": RouteColumns, "transform": TransformColumns},
}
serve(STREAMLETS[sys.argv[1]][job.work]())
