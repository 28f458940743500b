"""What `flow catalog` and `flow contract check` share: finding the files, and showing impact."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli._support import fail, require_extra, warn

if TYPE_CHECKING:
    from sidecar.catalog import Catalog, Impact
    from sidecar.contracts import Contract
    from sidecar.contracts.evolution import Change
    from sidecar.contracts.schemas import Schema

SearchedBlueprintsOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--blueprint",
        metavar="PATH",
        help="A blueprint, or a folder of them, in which to find who a breaking change would hit. "
        "Repeat it. By default, this folder.",
        show_default=False,
    ),
]
PipelineConfOption = Annotated[
    list[str] | None,
    typer.Option(
        "--conf",
        metavar="[PIPELINE=]FILE",
        help="Overrides for one pipeline, or for each that they fit. Repeat it; later files win.",
        show_default=False,
    ),
]
ClusterOption = Annotated[
    list[str] | None,
    typer.Option(
        "--cluster",
        metavar="NAME=HOST:PORT",
        help="The brokers of a named cluster. Repeat it.",
        show_default=False,
    ),
]

_ADDRESS = r"[\w.:\[\]-]+:\d{1,5}"


@contextlib.contextmanager
def refusals() -> Iterator[None]:
    """Whatever needs the extra is imported inside this."""
    require_extra("contracts")
    from sidecar.catalog import CatalogError
    from sidecar.contracts import ContractError

    try:
        yield
    except (CatalogError, ContractError) as error:
        fail(error.problems)


def open_catalog(
    blueprints: Sequence[Path] | None,
    descriptors: Path | None,
    contracts: Path | None,
    confs: Sequence[str] | None,
    clusters: Sequence[str] | None,
) -> "Catalog":
    """The catalog, with its concerns printed. Raises `CatalogError`."""
    from sidecar.catalog import load_catalog
    from sidecar.contracts import Store

    if contracts is None and Store("contracts").exists():
        contracts = Path("contracts")
    catalog = load_catalog(
        blueprints or [Path()],
        descriptors,
        contracts,
        [_conf(text) for text in confs or ()],
        dict(map(_cluster, clusters or ())),
    )
    warn(f"warning: {concern.text}" for concern in catalog.concerns)
    return catalog


def _conf(text: str) -> tuple[str | None, Path]:
    match = re.fullmatch(r"([a-z0-9-]+)=(.+)", text)
    if match and not os.path.exists(text):
        return match[1], Path(os.path.expanduser(match[2]))
    return None, Path(text)


def _cluster(text: str) -> tuple[str, str]:
    match = re.fullmatch(rf"([^=]+)=({_ADDRESS}(, *{_ADDRESS})*)", text)
    if match is None:
        example = "write NAME=HOST:PORT, such as default=kafka:9092"
        raise typer.BadParameter(example, param_hint="--cluster")
    return match[1], match[2]


def impact_lines(impact: "Impact", lead: str = "") -> Iterator[str]:
    from sidecar.cli.contract.views import columns

    def distance(steps: int) -> str:
        return "direct" if steps <= 1 else f"{steps} steps"

    described = impact.to_json()
    subjects = ", ".join(dict.fromkeys(f"{s['kind']} {s['name']}" for s in described["subjects"]))
    yield f"{lead}{described['direction']} of {subjects}"
    sections: dict[str, list[Sequence[str]]] = {
        "starting from": [(str(topic),) for topic in impact.origins],
        "streamlets": [
            (str(each), distance(steps), ", ".join(f"table {x}" for x in impact.tables_of(each)))
            for each, steps in impact.streamlets.items()
        ],
        "topics": [
            (str(topic), distance(steps), ", ".join(product.name for product in topic.products))
            for topic, steps in impact.topics.items()
        ],
        "owners": [
            (owner, ", ".join(product.name for product in products))
            for owner, products in impact.owners.items()
        ],
        "no known owner": [(each["kind"], each["name"]) for each in described["unowned"]],
    }
    for heading, rows in sections.items():
        if rows:
            yield from (f"{heading}:", *columns(rows, "  "))
    if not impact.streamlets:
        yield f"no streamlet in these pipelines {'writes' if impact.upstream else 'reads'} it"


def impact_of_break(
    change: "Change",
    old: "Contract | Schema",
    blueprints: Sequence[Path] | None,
    descriptors: Path | None,
    store: Path,
    confs: Sequence[str] | None,
    clusters: Sequence[str] | None,
) -> "Impact | None":
    """None if nothing breaks or, after a note, if it cannot be told: the verdict still stands."""
    from sidecar.catalog import CatalogError, trace
    from sidecar.catalog.load import find_blueprints
    from sidecar.catalog.model import Product
    from sidecar.contracts import Contract, Store
    from sidecar.contracts.compatibility import Bump

    if change.bump is not Bump.MAJOR:
        return None
    if not isinstance(old, Contract):
        if blueprints:
            warn("note: cannot tell who this would hit: OLD is a schema, which names no dataset")
        return None
    if not (blueprints := blueprints or find_blueprints(Path())):
        return None
    try:
        contracts = store if Store(store).exists() else None
        catalog = open_catalog(blueprints, descriptors, contracts, confs, clusters)
    except CatalogError as error:
        warn(["note: cannot tell who this would hit:", *(f"  {p}" for p in error.problems)])
        return None
    carried = [product for product in catalog.products if product.name == old.schema_name]
    return trace(carried or [Product(old.schema_name)])
