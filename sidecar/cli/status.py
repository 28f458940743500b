"""Show sidecars' partitions, and explain each stall."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Annotated

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from sidecar.cli._local import reporting, until_stopped
from sidecar.cli._oncall import pods_at, uncut_console
from sidecar.cli._support import JsonOption, warn
from sidecar.ops import report
from sidecar.ops.pods import Answer, Pod, ask
from sidecar.ops.table import Rates, partition_table
from sidecar.text.terminal import printable

app = typer.Typer()

_EVERY = 2.0


@app.command()
def status(
    urls: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[URL]...",
            help="Each sidecar's HOST:PORT or URL. By default, those of a running 'flow run'.",
            show_default=False,
        ),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Look again every 2 s, until Ctrl-C.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show each sidecar's partitions. Exits 1 if one is stalled or a sidecar gives no status."""
    with reporting():
        pods = pods_at(urls or ())
    if watch:
        answers = _watch(pods, as_json)
    else:
        answers = ask(pods)
        _print(answers, as_json)
    if not _all_is_well(answers):
        raise typer.Exit(1)


def _all_is_well(answers: Sequence[Answer]) -> bool:
    return bool(answers) and all(each.status and not any(each.stalls()) for each in answers)


def _print(answers: Sequence[Answer], as_json: bool, rates: Rates | None = None) -> None:
    """With `rates`, this is one look of many."""
    if as_json:
        pods = [{"url": a.pod.url, "error": a.problem, "status": a.document} for a in answers]
        document = {"time": _now(), "ok": _all_is_well(answers), "pods": pods}
        print(json.dumps(document, indent=None if rates else 2), flush=True)
    elif any(each.status for each in answers):
        console = uncut_console()
        if rates:
            console.print(Text(f"\n{_now()}"))
        for part in (*_body(answers, rates, sys.maxsize), Text(), report.summary(answers)):
            console.print(part)
    warn(each.problem for each in answers if each.problem)


def _watch(pods: Sequence[Pod], as_json: bool) -> Sequence[Answer]:
    """Gives the last answers."""
    console, rates = Console(), Rates()
    is_live = console.is_interactive and not as_json
    answers: list[Answer] = []
    live = Live(console=console, auto_refresh=False)
    with until_stopped():
        try:
            while True:
                answers = ask(pods)
                rates.add(time.monotonic(), report.by_label(answers))
                if is_live:
                    live.start()
                    live.update(_screen(answers, rates, console.height), refresh=True)
                else:
                    _print(answers, as_json, rates)
                time.sleep(_EVERY)
        finally:
            live.stop()
    return answers


def _screen(answers: Sequence[Answer], rates: Rates, height: int) -> Group:
    """What does not fit is cut from the bottom, so the verdict comes first."""
    problems = [Text(printable(each.problem), "red") for each in answers if each.problem]
    verdict = Text.assemble((f"{_now()}  ", "dim"), report.summary(answers))
    return Group(verdict, *problems, Text(), *_body(answers, rates, height // 2))


def _body(
    answers: Sequence[Answer], rates: Rates | None, max_rows: int
) -> Iterator[RenderableType]:
    if statuses := report.by_label(answers):
        yield partition_table(statuses, rates, max_rows, with_end=True)
    stalls = [report.explain(stalled) for each in answers for stalled in each.stalls()]
    notes = *report.pending_skips(answers), *report.stores(answers), *report.not_ready(answers)
    for paragraph in (*stalls, *notes):
        yield from (Text(), paragraph)


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
