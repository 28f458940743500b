"""Pass-through on the stock SDK, which speaks only `ankka.flow.v1`."""

from ankka_flow import JsonInlet, JsonOutlet, Streamlet, serve


class Forward(Streamlet):
    name = "bench"
    carts = JsonInlet("in", schema_name="cart.v1")
    out = JsonOutlet("out", schema_name="cart.v1")

    def process(self, batch):
        for record in batch:
            yield self.out.emit(record)


serve(Forward())
