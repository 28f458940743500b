"""A small pipeline on disk, for tests to bend one way at a time."""

from typer.testing import CliRunner

from sidecar.blueprint import load_pipeline
from sidecar.cli.main import app
from sidecar.descriptor import (
    Contract,
    Descriptor,
    Parameter,
    ParameterType,
    Port,
    State,
    Timer,
    fingerprint,
    to_json,
)

BLUEPRINT = """\
blueprint {
  name = shop
  streamlets { router = router, sink = sink }
  topics {
    orders { managed = false, cluster = main, consumers = [router.in] }
    valid { producers = [router.valid], consumers = [sink.in], partitions = 6 }
  }
}
"""


def port(name, schema="cart-events.v1", format="json"):
    return Port(name, Contract(format, schema, fingerprint(schema)))


ROUTER = Descriptor(
    "router",
    inlets=(port("in"),),
    outlets=(port("valid"),),
    parameters=(Parameter("limit", ParameterType.INTEGER, "5"), Parameter("label", default="-")),
)
SINK = Descriptor("sink", inlets=(port("in"),))


class Project:
    """`extra` is HOCON for inside `blueprint { }`, and each of `confs` is a --conf file."""

    def __init__(self, folder, extra="", *confs, descriptors=(ROUTER, SINK), text=BLUEPRINT):
        self.folder = folder
        self.blueprint = folder / "blueprint.conf"
        self.blueprint.write_text(f"{text}\nblueprint {{ {extra} }}\n", encoding="utf-8")
        self.descriptors = folder / "descriptors"
        self.descriptors.mkdir(exist_ok=True)
        for number, descriptor in enumerate(descriptors):
            (self.descriptors / f"{number}.json").write_text(to_json(descriptor), encoding="utf-8")
        self.confs = [folder / f"{number}.conf" for number in range(len(confs))]
        for file, conf in zip(self.confs, confs, strict=True):
            file.write_text(conf, encoding="utf-8")

    def load(self):
        return load_pipeline(self.blueprint, self.descriptors, self.confs)

    def flow(self, command, *arguments):
        files = [self.blueprint, "--descriptors", self.descriptors]
        for conf in self.confs:
            files += ["--conf", conf]
        words = [command, *map(str, files), *arguments]
        return CliRunner().invoke(app, words, catch_exceptions=False)

    def refusal(self, command="verify", *arguments):
        """The lines on stderr, without the folder's name."""
        result = self.flow(command, *arguments)
        assert (result.exit_code, result.stdout) == (1, "")
        return result.stderr.replace(f"{self.folder}/", "").splitlines()


STATEFUL = """\
blueprint {
  name = shop
  streamlets { totals = totals }
  topics {
    orders { consumers = [totals.orders], partitions = 6 }
    refunds.consumers = [totals.refunds]
    customers.consumers = [totals.customers]
    sums.producers = [totals.out]
  }
}
"""
TOTALS = Descriptor(
    "totals",
    inlets=(port("refunds"), port("orders")),
    outlets=(port("out"),),
    states=(State("total"),),
    timers=(Timer("quiet"),),
    tables=(port("customers", "customers.v1"),),
)


def stateful(folder, extra="", *confs, descriptors=(TOTALS, SINK), text=STATEFUL):
    return Project(folder, extra, *confs, descriptors=descriptors, text=text)
