"""What the commands share: options, and the way they report."""

import importlib.util
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from sidecar.text.terminal import printable

if TYPE_CHECKING:
    from sidecar.blueprint import Pipeline
    from sidecar.config.kinds import Kind

BlueprintArgument = Annotated[
    Path, typer.Argument(metavar="BLUEPRINT", help="The blueprint file.", show_default=False)
]
DescriptorsOption = Annotated[
    Path | None,
    typer.Option(
        "--descriptors",
        metavar="DIR",
        help="The folder of descriptors. By default, 'descriptors' beside the blueprint.",
        show_default=False,
    ),
]
ConfOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--conf", metavar="FILE", help="Overrides. Repeat it; later files win.", show_default=False
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

# What each extra brings.
_EXTRAS = {
    "local": ("confluent_kafka",),
    "registry": ("confluent_kafka",),
    "contracts": (
        "avro",
        "confluent_kafka",
        "fastavro",
        "graphql",
        "grpc_tools",
        "jinja2",
        "jsonschema",
        "open_data_contract_standard",
    ),
    "otel": ("opentelemetry",),
}


def warn(lines: str | Iterable[str]) -> None:
    """Print to stderr, each on one line: escaped, unwrapped and free of markup."""
    for line in [lines] if isinstance(lines, str) else lines:
        print(printable(line), file=sys.stderr)


def fail(problems: str | Iterable[str]) -> NoReturn:
    warn(problems)
    raise typer.Exit(1)


def parsed(kind: "Kind", text: str, argument: str) -> Any:
    """An argument that is written as one of the daemon's variables is."""
    try:
        return kind.parse(text)
    except ValueError:
        raise typer.BadParameter(f"must be {kind.expected}", param_hint=argument) from None


def require_extra(name: str) -> None:
    """Call this before importing what needs the extra."""
    if any(importlib.util.find_spec(module) is None for module in _EXTRAS[name]):
        fail(f"this command needs the {name} extra: in the checkout, run pip install '.[{name}]'")


def verified_pipeline(
    blueprint: Path, descriptors: Path | None, confs: Sequence[Path] | None
) -> "Pipeline":
    """The pipeline, with its notes printed, or the end of the command."""
    from sidecar.blueprint import BlueprintError, load_pipeline

    try:
        pipeline = load_pipeline(blueprint, descriptors, confs or ())
    except BlueprintError as error:
        fail(error.problems)
    warn(f"note: {note}" for note in pipeline.notes)
    return pipeline
