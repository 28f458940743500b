"""A streamlet with so many inlets, and as many outlets: `many_ports.py COUNT`."""

import sys

from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve


class Idle(Streamlet):
    name = "bench"

    def process(self, batch):
        return []


ports = {
    f"{side}{number}": kind(f"{side}{number}", schema_name="cart.v1")
    for side, kind in (("in", JsonInlet), ("out", JsonOutlet))
    for number in range(int(sys.argv[1]))
}
serve(type("ManyPorts", (Idle,), ports)())
