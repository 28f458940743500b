"""The streamlet that is being checked: where it is, what it declares, and what to send it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, cycle, islice
from pathlib import Path
from time import time

from sidecar.config.settings import MIB, Connection, Inlet, Outlet, Settings, Store
from sidecar.conformance.transcript import Transcript
from sidecar.descriptor import Descriptor
from sidecar.protocol import PACKED
from sidecar.records import Row

# Far more than the daemon's default, for a streamlet that emits many records for each of a batch.
_EMITS_MAX_BYTES = 256 * MIB
_NO_KAFKA = Connection(bootstrap_servers=(), client_id="")

# Past 32 bits, and with gaps as compaction leaves them, so that no index can pass for an offset.
_offsets = count(2**32, 2)
# A streamlet that wrongly remembers keys must not have seen these, even in an earlier run.
_key_suffixes = count(int(time() * 1000))


def sample(key: bytes | None, value: bytes | None) -> Row:
    return Row(0, int(time() * 1000), key, value)


def numbered(rows: Iterable[Row]) -> list[Row]:
    """With offsets that no other record has had."""
    return [row._replace(offset=next(_offsets)) for row in rows]


def settings_to_reach(address: str, timeout: float) -> Settings:
    return Settings(
        pipeline="conform",
        streamlet="conform",
        inlets=(),
        process_address=address,
        discovery_timeout=timeout,
        emits_max_bytes=_EMITS_MAX_BYTES,
    )


def with_ports_bound(settings: Settings, descriptor: Descriptor) -> Settings:
    """Every port gets a topic of its own name."""
    store = Store(declared=descriptor, directory=Path(), changelog=None, tables={})
    return replace(
        settings,
        descriptor=descriptor,
        inlets=tuple(
            Inlet(name=port.name, topic=port.name, group="", connection=_NO_KAFKA)
            for port in descriptor.inlets
        ),
        outlets=tuple(
            Outlet(name=port.name, topic=port.name, connection=_NO_KAFKA)
            for port in descriptor.outlets
        ),
        store=store if descriptor.needs_store else None,
    )


@dataclass
class Target:
    """One protocol of one streamlet. The first checks fill in what the later ones build on."""

    descriptor: Descriptor
    settings: Settings
    protocol: str
    # The user's own records, by inlet or table.
    given: Mapping[str, Sequence[Row]]

    features: Sequence[str] = ()
    # By inlet, the records that it acknowledged and those that it failed.
    good: dict[str, list[Row]] = field(default_factory=dict)
    bad: dict[str, list[Row]] = field(default_factory=dict)
    # For the first record that it failed, its reason.
    failure: str = ""
    # By outlet.
    emitted: dict[str, list[Row]] = field(default_factory=dict)
    # The most emits for one record.
    fan_out: int = 1
    keeps_keys: bool = True
    # False if it fails a record under an altered key, as when keys are JSON.
    takes_new_keys: bool = field(init=False)
    # In records, or 0 until a check has measured it.
    full_batch: int = 0
    # Of the latest conversation.
    transcript: Transcript | None = None

    def __post_init__(self) -> None:
        # An altered key would lose its row.
        self.takes_new_keys = not any(table.name in self.given for table in self.descriptor.tables)

    @property
    def is_packed(self) -> bool:
        return self.protocol == PACKED

    @property
    def timeout(self) -> float:
        return self.settings.discovery_timeout

    @property
    def inlets(self) -> list[str]:
        return [port.name for port in self.descriptor.inlets]

    @property
    def inlet(self) -> str:
        """The one to use where one will do."""
        return next((name for name in self.inlets if self.good.get(name)), self.inlets[0])

    def samples(self, port: str) -> list[Row]:
        made_up = [sample(b"key-%d" % number, b"{}") for number in range(1, 4)]
        return list(self.given.get(port) or made_up)

    def usual(self, inlet: str) -> list[Row]:
        """The samples that it has acknowledged, if there are any."""
        return self.good.get(inlet) or self.samples(inlet)

    def records(self, how_many: int, inlet: str | None = None) -> list[Row]:
        return list(islice(cycle(self.usual(inlet or self.inlet)), how_many))

    def with_new_keys(self, rows: Iterable[Row]) -> list[Row]:
        """Equal keys stay equal, and a key that was a number still is one."""
        if not self.takes_new_keys:
            return list(rows)
        suffix = b"%d" % next(_key_suffixes)
        return [row._replace(key=(row.key or b"") + suffix) for row in rows]

    def fresh(self, how_many: int, inlet: str | None = None) -> list[Row]:
        """As `records`, under keys that it has never seen."""
        return self.with_new_keys(self.records(how_many, inlet))
