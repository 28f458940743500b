"""Check that a blueprint's streamlets, topics and contracts fit together."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from sidecar.blueprint import BlueprintError, Pipeline, Problem, load_pipeline
from sidecar.cli._support import (
    BlueprintArgument,
    ConfOption,
    DescriptorsOption,
    JsonOption,
    fail,
    require_extra,
    warn,
)

app = typer.Typer()


@app.command()
def verify(
    blueprint: BlueprintArgument,
    descriptors: DescriptorsOption = None,
    conf: ConfOption = None,
    contracts: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also hold the ports to this store of data contracts."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check that a blueprint's streamlets, topics and contracts fit together.

    It reads files only, reports every problem at once, and exits 1 if there is any.
    """
    try:
        pipeline = load_pipeline(blueprint, descriptors, conf or ())
    except BlueprintError as error:
        if not as_json:
            fail(error.problems)
        _print_json(None, error.details)
        raise typer.Exit(1) from None
    problems: list[Problem] = []
    if contracts is not None:
        require_extra("contracts")
        from sidecar.contracts import Store, verify_pipeline

        found = verify_pipeline(pipeline, Store(contracts))
        problems, pipeline = (
            found.problems,
            replace(pipeline, notes=(*pipeline.notes, *found.notes)),
        )
    if as_json:
        _print_json(pipeline, problems)
    else:
        warn(f"note: {note}" for note in pipeline.notes)
        warn(line for problem in problems for line in problem.lines())
    if problems:
        raise typer.Exit(1)
    if not as_json:
        print(f"verified: {len(pipeline.streamlets)} streamlets, {len(pipeline.topics)} topics")


def _print_json(pipeline: Pipeline | None, problems: Sequence[Problem]) -> None:
    result = {
        "verified": not problems,
        "pipeline": pipeline and pipeline.name,
        "streamlets": pipeline and len(pipeline.streamlets),
        "topics": pipeline and len(pipeline.topics),
        "problems": [
            {"file": str(problem.file), "key": problem.key or None, "message": problem.message}
            for problem in problems
        ],
        "notes": pipeline.notes if pipeline else [],
    }
    print(json.dumps(result, indent=2))
