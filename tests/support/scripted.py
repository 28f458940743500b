"""A streamlet served inside the test's own process, so that a test can watch and steer it."""

from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve


class Scripted(Streamlet):
    """Forwards everything to `out`, unless `script(streamlet, batch)` says otherwise."""

    name = "scripted"
    inlet = JsonInlet("in", schema_name="test.v1")
    out = JsonOutlet("out", schema_name="test.v1")
    other = JsonOutlet("other", schema_name="test.v1")

    def __init__(self, script=None):
        super().__init__()
        self.script = script or forward
        # (partition, offsets) of each batch, in the order of delivery.
        self.batches = []

    def process(self, batch):
        self.batches.append((batch.partition, [record.offset for record in batch]))
        return self.script(self, batch)

    def deliveries(self, partition):
        return [offsets for number, offsets in list(self.batches) if number == partition]


def forward(streamlet, batch):
    for record in batch:
        yield streamlet.out.emit(record)


def choke_on_poison(streamlet, batch):
    for record in batch:
        if record.value == b"poison":
            raise ValueError("cannot digest this")
        yield streamlet.out.emit(record)


class Served:
    """The `scripted` fixture: `scripted(port, script)` gives a running `Scripted`."""

    def __init__(self):
        self._servers = {}

    def __call__(self, port, script=None):
        self.stop(port)
        streamlet = Scripted(script)
        self._servers[port] = serve(streamlet, port=port, block=False)
        return streamlet

    def stop(self, port):
        if server := self._servers.pop(port, None):
            server.stop(0)

    def close(self):
        for port in list(self._servers):
            self.stop(port)
