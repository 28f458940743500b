"""Draft, check, publish and test data contracts."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._catalog import (
    ClusterOption,
    PipelineConfOption,
    SearchedBlueprintsOption,
    impact_lines,
    impact_of_break,
)
from sidecar.cli._local import BlueprintOption, KafkaOption
from sidecar.cli._registry import RegistryOption, open_registry
from sidecar.cli._support import (
    BlueprintArgument,
    ConfOption,
    DescriptorsOption,
    JsonOption,
    fail,
    verified_pipeline,
    warn,
)
from sidecar.cli.contract.options import (
    DEFAULT_STORE,
    NAMES,
    ContractArgument,
    ModeName,
    StoreOption,
    StrictOption,
    refusals,
)
from sidecar.cli.contract.publishing import publish, pull
from sidecar.text.terminal import printable

app = typer.Typer(no_args_is_help=True, help="Draft, check, publish and test data contracts.")


def _print(lines: str | Iterator[str]) -> None:
    for line in [lines] if isinstance(lines, str) else lines:
        print(printable(line))


def _print_json(result: object) -> None:
    print(json.dumps(result, indent=2))


@app.command()
def generate(
    blueprint: BlueprintArgument,
    topic: Annotated[str, typer.Option(metavar="ID", help="The topic's id in the blueprint.")],
    schema: Annotated[Path, typer.Option(metavar="FILE", help="The schema of its records.")],
    owner: Annotated[str, typer.Option(help="The team or person who answers for it.")] = "",
    mode: Annotated[
        ModeName, typer.Option(case_sensitive=False, help="How it may evolve within a major.")
    ] = ModeName.FULL,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="By default, beside the schema."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    descriptors: DescriptorsOption = None,
    conf: ConfOption = None,
) -> None:
    """Draft a contract for a topic, from a schema, its quality gates and its settings."""
    with refusals():
        from sidecar.contracts import Mode, draft_contract

        pipeline = verified_pipeline(blueprint, descriptors, conf)
        draft = draft_contract(
            pipeline, topic, schema, owner=owner, mode=Mode(mode), output=output, overwrite=force
        )
    warn(f"note: {note}" for note in draft.notes)
    _print(f"wrote {draft.path}")


@app.command()
def validate(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="ODCS files, or a store's folder.")
    ],
) -> None:
    """Check contracts and their schemas, or that nothing in a store has been edited."""
    with refusals():
        from sidecar.cli.contract.lookup import validate_paths

        valid, problems = validate_paths(paths)
    for contract in valid:
        unchecked = (text for each in contract.datasets or [contract] for text in each.unchecked)
        warn(f"note: {contract.path}: nothing checks '{text}'" for text in unchecked)
        warn(f"note: {problem}" for problem in contract.flaws)
        warn(f"note: before it can be published: {problem}" for problem in contract.lacks)
        _print(f"valid: {contract}")
    if problems:
        fail(problems)


@app.command()
def check(
    old: Annotated[str, typer.Argument(metavar="OLD", help=f"A contract, a schema, or {NAMES}.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same.")],
    mode: Annotated[
        ModeName | None,
        typer.Option(case_sensitive=False, help="By default both contracts' modes, or FULL."),
    ] = None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
    store: StoreOption = DEFAULT_STORE,
    blueprint: SearchedBlueprintsOption = None,
    descriptors: DescriptorsOption = None,
    conf: PipelineConfOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Compare two contracts or schemas. Exits 1 if the mode forbids the change."""
    with refusals():
        from sidecar.cli.contract import views
        from sidecar.cli.contract.lookup import find_sides
        from sidecar.contracts import Mode, Store
        from sidecar.contracts.evolution import check_change

        before, after, published = find_sides(old, new, Store(store))
        change = check_change(before, after, Mode(mode) if mode else None, strict, published)
        warn(f"note: {flaw}" for side in (before, after) for flaw in getattr(side, "flaws", ()))
        warn(views.too_small(before, after, change))
        hit = impact_of_break(change, before, blueprint, descriptors, store, conf, cluster)
    if as_json:
        _print_json(views.change_json(change) | {"impact": hit and hit.to_json()})
    else:
        _print(views.change_lines(change))
        if hit:
            _print(impact_lines(hit, lead="it would hit what is "))
    if not change.allowed:
        raise typer.Exit(1)


app.command()(publish)
app.command()(pull)


@app.command()
def deprecate(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A major or a version: orders.v1, orders@1.2.0.")
    ],
    reason: Annotated[str, typer.Option(help="What its readers will be told.")],
    successor: Annotated[
        str | None, typer.Option(metavar="NAME", help="What to use instead, such as orders.v2.")
    ] = None,
    retire: Annotated[
        bool, typer.Option("--retire", help="End it for good: refuse its writers too.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Mark a version, or a whole major, as no longer to be read."""
    with refusals():
        from sidecar.contracts import Store

        marked = Store(store).deprecate(name, reason=reason, successor=successor, retire=retire)
    _print(f"{contract.status}: {contract}" for contract in marked)


@app.command()
def show(
    contract: ContractArgument, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False
) -> None:
    """Print a dataset's current contract."""
    with refusals():
        from sidecar.cli.contract import views
        from sidecar.cli.contract.lookup import find_contract
        from sidecar.contracts import Store

        found = find_contract(contract, Store(store))
        found.require_one_dataset()
        if as_json:
            _print_json(views.contract_json(found))
        else:
            _print(views.contract_lines(found))


@app.command()
def history(
    name: Annotated[str, typer.Argument(metavar="DATASET", help="Or one major: orders.v1.")],
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Print every version of a dataset, with what changed."""
    with refusals():
        from sidecar.cli.contract import views
        from sidecar.contracts import Store

        entries = views.history_json(Store(store), name)
    if as_json:
        _print_json(entries)
    else:
        _print(views.history_lines(entries))


@app.command("list")
def list_datasets(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """Print every dataset, with the current version of each major."""
    with refusals():
        from sidecar.cli.contract import views
        from sidecar.cli.contract.lookup import current_majors
        from sidecar.contracts import Store

        current, problems = current_majors(Store(store))
    if as_json:
        _print_json([views.summary_json(contract) for contract in current])
    else:
        _print(views.list_lines(current))
    if problems:
        fail(problems)


@app.command()
def test(
    contract: ContractArgument,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="JSON records: one a line, or an array."),
    ] = None,
    topic: Annotated[
        str | None, typer.Option("--topic", metavar="TOPIC", help="By default, the contract's.")
    ] = None,
    sample: Annotated[
        int, typer.Option(min=1, help="How many of the topic's latest records to read.")
    ] = 1000,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
    blueprint: BlueprintOption = None,
    conf: ConfOption = None,
    kafka: KafkaOption = None,
    registry: RegistryOption = None,
) -> None:
    """Check a topic's latest records, or a file, against a contract. Exits 1 if any fails."""
    if file and (topic or kafka):
        raise typer.BadParameter("give a file or a topic, not both", param_hint="--file")
    with refusals():
        from sidecar.cli.contract import samples
        from sidecar.cli.contract.lookup import find_contract
        from sidecar.cli.contract.sample_files import check_file
        from sidecar.contracts import Store
        from sidecar.contracts.sampling import check_records

        found = find_contract(contract, Store(store))
        found.require_one_dataset()
        warn(f"note: {flaw}" for flaw in found.flaws)
        if file:
            report = check_file(found, file)
        elif wanted := topic or found.topic:
            from sidecar.cli.contract.sample_values import topic_reader

            read = topic_reader(found, open_registry(registry))
            latest = samples.latest(wanted, sample, blueprint, conf, kafka)
            report = check_records(found, latest, read)
        else:
            fail(f"{found} names no topic: give --topic or --file")
    if as_json:
        _print_json(samples.report_json(found, report))
    else:
        _print(samples.report_lines(found, report))
    if not report.passed:
        raise typer.Exit(1)


@app.command()
def alerts(
    contract: ContractArgument,
    writer: Annotated[
        list[str] | None,
        typer.Option(metavar="PORT", help="Also watch this PIPELINE.STREAMLET.OUTLET."),
    ] = None,
    reader: Annotated[
        list[str] | None,
        typer.Option(metavar="PORT", help="Also watch this PIPELINE.STREAMLET.INLET."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Print Prometheus rules for a contract's SLA commitments."""
    with refusals():
        from sidecar.cli.contract.lookup import find_contract
        from sidecar.contracts import Store, alert_rules

        found = find_contract(contract, Store(store))
        rules = alert_rules(found, writers=writer or (), readers=reader or ())
    warn(f"note: {note}" for note in rules.notes)
    typer.echo(rules.text.encode(), nl=False)


@app.command()
def gate(
    schema_name: Annotated[
        str, typer.Argument(metavar="SCHEMA_NAME", help="What its ports carry, such as orders.v1.")
    ],
    descriptor: Annotated[
        Path | None,
        typer.Option("--descriptor", metavar="FILE", help="Write its descriptor, and do not run."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="By default as in orders-v1-gate.")] = None,
    reads: Annotated[str | None, typer.Option(help="Another schema name for 'in'.")] = None,
    rejects: Annotated[str | None, typer.Option(help="Another schema name for 'rejected'.")] = None,
) -> None:
    """Run the quality gate, a ready streamlet, or write its descriptor."""
    with refusals():
        from sidecar.contracts import quality_gate
        from sidecar.descriptor import to_json
        from sidecar.sdk import describe, serve

        streamlet = quality_gate(schema_name, name=name, reads=reads, rejects=rejects)
    try:
        if descriptor:
            descriptor.parent.mkdir(parents=True, exist_ok=True)
            descriptor.write_bytes(to_json(describe(streamlet)).encode())
            _print(f"wrote {descriptor}")
        else:
            serve(streamlet())
    except (OSError, ValueError) as error:
        fail(str(error))
