"""A streamlet that acts on each record's key, as the stock SDK's conformance streamlet does."""

import time

from sidecar import sdk


class Conformance(sdk.Streamlet):
    name = "conformance"

    inlet = sdk.JsonInlet("in", schema_name="conformance.v1")
    side = sdk.JsonInlet("side", schema_name="conformance-side.v1")
    out = sdk.JsonOutlet("out", schema_name="conformance.v1")
    other = sdk.JsonOutlet("other", schema_name="conformance-other.v1")
    factor = sdk.IntegerParameter("factor", default=1)
    mode = sdk.StringParameter("mode", default="echo")

    def process(self, batch):
        for record in batch:
            match record.key:
                case b"skip":
                    pass
                case b"fail":
                    raise RuntimeError("told to fail")
                case b"fan":
                    yield self.out.emit(record)
                    yield self.other.emit(record)
                case b"late":
                    self.take_a_while()
                    yield self.out.emit(record)
                case b"multiply":
                    for n in range(1, self.config[self.factor] + 1):
                        yield self.out.emit(record, headers=[*record.headers, ("n", b"%d" % n)])
                case b"unkeyed":
                    yield self.out.emit(record, key=None)
                case b"header-echo":
                    yield self.out.emit(record, headers=record.headers[::-1])
                case b"rogue-outlet":
                    yield sdk.Emit("rogue", record)
                case _:
                    yield self.out.emit(record)

    def take_a_while(self):
        time.sleep(0.3)
