"""Browse, query and export lineage across pipelines."""

import json
import os
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli._catalog import (
    ClusterOption,
    PipelineConfOption,
    impact_lines,
    open_catalog,
    refusals,
)
from sidecar.cli._support import DescriptorsOption, JsonOption, fail, warn
from sidecar.text.terminal import printable

if TYPE_CHECKING:
    from sidecar.catalog import Catalog

app = typer.Typer(no_args_is_help=True, help="Browse, query and export lineage across pipelines.")


class Format(StrEnum):
    OPENLINEAGE = "openlineage"
    ASYNCAPI = "asyncapi"
    MERMAID = "mermaid"


class Events(StrEnum):
    JOB = "job"
    RUN = "run"


BlueprintsArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="BLUEPRINT...",
        help="Blueprints, or folders to search for blueprint.conf. By default, this folder.",
        show_default=False,
    ),
]
ContractsOption = Annotated[
    Path | None,
    typer.Option(
        "--contracts",
        metavar="DIR",
        help="The contract store. By default 'contracts', if that is one.",
        show_default=False,
    ),
]


@app.command()
def build(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The site's folder.")
    ],
    blueprints: BlueprintsArgument = None,
    descriptors: DescriptorsOption = None,
    contracts: ContractsOption = None,
    conf: PipelineConfOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Write a static site of data products and their lineage."""
    with refusals():
        from sidecar.catalog.site import render_site, write_site

        files = render_site(open_catalog(blueprints, descriptors, contracts, conf, cluster))
        warn(f"note: {note}" for note in write_site(files, output))
    pages = sum(name.endswith(".html") for name in files)
    print(printable(f"wrote {pages} pages: open {output / 'index.html'}"))


@app.command()
def impact(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A dataset (orders, orders.v1), a Kafka topic, or PIPELINE.STREAMLET.",
        ),
    ],
    blueprints: BlueprintsArgument = None,
    upstream: Annotated[
        bool, typer.Option("--upstream", help="Show where it comes from instead.")
    ] = False,
    as_json: JsonOption = False,
    descriptors: DescriptorsOption = None,
    contracts: ContractsOption = None,
    conf: PipelineConfOption = None,
    cluster: ClusterOption = None,
) -> None:
    """List every streamlet, topic and owner downstream of a dataset."""
    with refusals():
        from sidecar.catalog import find, trace

        catalog = open_catalog(blueprints, descriptors, contracts, conf, cluster)
        found = trace(find(catalog, name), upstream=upstream)
    if as_json:
        print(json.dumps(found.to_json(), indent=2))
    else:
        print(*map(printable, impact_lines(found)), sep="\n")


@app.command()
def export(
    format: Annotated[
        Format, typer.Option("--format", "-f", case_sensitive=False, help="What to write.")
    ],
    blueprints: BlueprintsArgument = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default, stdout.")
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="OpenLineage: post here, with OPENLINEAGE_API_KEY if set."
        ),
    ] = None,
    events: Annotated[
        Events | None,
        typer.Option(help="OpenLineage: job events (the default), or COMPLETE run events."),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option(help="OpenLineage: the jobs' namespace. By default, flow.")
    ] = None,
    overview: Annotated[
        bool, typer.Option("--overview", help="Mermaid: one node for each pipeline.")
    ] = False,
    descriptors: DescriptorsOption = None,
    contracts: ContractsOption = None,
    conf: PipelineConfOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Write the lineage as OpenLineage events, an AsyncAPI 3 document or a Mermaid chart."""
    for option, is_given, needs in (
        ("--url", url is not None, Format.OPENLINEAGE),
        ("--events", events is not None, Format.OPENLINEAGE),
        ("--namespace", namespace is not None, Format.OPENLINEAGE),
        ("--overview", overview, Format.MERMAID),
    ):
        if is_given and format is not needs:
            raise typer.BadParameter(f"it goes with --format {needs}", param_hint=option)
    with refusals():
        from sidecar.catalog.exports import asyncapi, mermaid

        catalog = open_catalog(blueprints, descriptors, contracts, conf, cluster)
        if format is Format.OPENLINEAGE:
            _export_events(catalog, events is Events.RUN, namespace or "flow", output, url)
        elif format is Format.ASYNCAPI:
            _write(json.dumps(asyncapi.document(catalog), indent=2) + "\n", output)
        else:
            chart = mermaid.overview(catalog) if overview else mermaid.flowchart(catalog)
            if mermaid.is_too_large(chart):
                warn("note: this is more than Mermaid draws by default; try --overview")
            _write(chart, output)


def _export_events(
    catalog: "Catalog", runs: bool, namespace: str, output: Path | None, url: str | None
) -> None:
    from sidecar.catalog.exports import openlineage, posting

    warn(
        f"note: the cluster {name} has no address here, so its datasets are in kafka://{name}; "
        f"to match other tools' names, give --cluster {name}=HOST:PORT"
        for name in sorted({t.cluster.name for t in catalog.topics if not t.cluster.brokers})
    )
    events = openlineage.events(catalog, runs=runs, namespace=namespace, time=_event_time())
    if output or url is None:
        _write("".join(json.dumps(event) + "\n" for event in events), output)
    if url is not None:
        posting.post_events(events, url, os.environ.get(posting.TOKEN_VARIABLE, ""))
        print(f"posted {len(events)} events")


def _event_time() -> datetime:
    """Now, unless the usual variable of reproducible builds fixes it."""
    if not (epoch := os.environ.get("SOURCE_DATE_EPOCH")):
        return datetime.now(UTC)
    try:
        return datetime.fromtimestamp(int(epoch), UTC)
    except (ValueError, OverflowError, OSError):
        fail(f"SOURCE_DATE_EPOCH is {epoch!r}, which is not a time in seconds since 1970")


def _write(text: str, output: Path | None) -> None:
    if output is None:
        print(text, end="")
        return
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(text.encode())
    except OSError as error:
        fail(f"cannot write {output}: {error.strerror}")
    print(printable(f"wrote {output}"))
