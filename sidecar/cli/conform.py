"""Check a running streamlet against the protocol, with no Kafka."""

import asyncio
import dataclasses
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer
from structlog.testing import capture_logs

from sidecar.cli._local import reporting
from sidecar.cli._support import JsonOption, parsed, warn
from sidecar.config import ConfigError, Settings, kinds
from sidecar.config.parameters import resolve_parameters
from sidecar.conformance.suite import Result, check_conversations, check_discovery
from sidecar.conformance.target import sample, settings_to_reach
from sidecar.descriptor import Descriptor
from sidecar.ops.errors import CommandError
from sidecar.ops.lines import Format, LineReader
from sidecar.records import Columns, Row
from sidecar.text.names import did_you_mean
from sidecar.text.terminal import printable
from sidecar.text.units import format_size

app = typer.Typer()

_MOST_SAMPLES = 1000
# Several must fit one message.
_SAMPLE_MAX_BYTES = 1024 * 1024
_JSON_KEYS = ("name", "protocol", "outcome", "detail", "rule", "sent", "received")


@app.command()
def conform(
    address: Annotated[
        str, typer.Argument(metavar="HOST:PORT", help="Where the streamlet listens, or unix:PATH.")
    ],
    records: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[PORT=]FILE",
            help="Sample records, as 'flow send' reads them, for every inlet or for one inlet or "
            "table. Repeat it. By default each value is {}.",
        ),
    ] = None,
    input_format: Annotated[
        Format | None, typer.Option("--format", help="What a line is, as for 'flow send'.")
    ] = None,
    key_field: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Take each key from this JSON field.")
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Set a parameter. Repeat it.")
    ] = None,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for each answer.")
    ] = "10s",
    as_json: JsonOption = False,
) -> None:
    """Play the sidecar to the streamlet at HOST:PORT, and report each rule that it breaks.

    It really processes what it is sent, side effects included, so do not point this at production.
    """
    settings = dataclasses.replace(
        settings_to_reach(
            parsed(kinds.PROCESS_ADDRESS, address, "HOST:PORT"),
            parsed(kinds.DURATION, timeout, "--timeout"),
        ),
        parameters=dict(map(_parameter, param or ())),
    )
    if key_field and input_format not in (None, Format.JSON):
        raise typer.BadParameter("it needs --format json", param_hint="--key-field")
    # The daemon's log lines would only repeat the results.
    with reporting(), capture_logs():
        files = [_read(each, input_format, key_field) for each in records or ()]
        results = asyncio.run(_run(settings, files, (lambda *_: None) if as_json else _show))
    counts = Counter(result.outcome for result in results)
    totals = {outcome: counts[outcome] for outcome in ("passed", "failed", "skipped")}
    warnings = [f"{x.name}, in {x.protocol}: {x.detail}" for x in results if x.is_warning]
    if as_json:
        checks = [{key: getattr(result, key) for key in _JSON_KEYS} for result in results]
        print(json.dumps({**totals, "warnings": warnings, "checks": checks}, indent=2))
    else:
        summary = ", ".join(f"{count} {outcome}" for outcome, count in totals.items())
        print("", *(f"warning: {printable(each)}" for each in warnings), summary, sep="\n")
    if counts["failed"]:
        raise typer.Exit(1)


def _parameter(written: str) -> tuple[str, str]:
    key, equals, value = written.partition("=")
    if not (key and equals):
        raise typer.BadParameter(f"{written!r} is not KEY=VALUE", param_hint="--param")
    return key, value


def _read(written: str, format: Format | None, key_field: str | None) -> tuple[str, list[Row]]:
    """The port that they are for, which is empty for every inlet, and the records."""
    port, equals, name = written.partition("=")
    if not equals or Path(written).exists():
        port, name = "", written
    reader = LineReader.of(Path(name), format, key_field)
    if not (messages := reader.read_file(Path(name))):
        raise CommandError(f"{name}: holds no records")
    if len(messages) > _MOST_SAMPLES:
        warn(f"note: only the first {_MOST_SAMPLES:,} records of {name} are used")
    # Where the file has no place for keys, a streamlet with state still needs them.
    has_keys = key_field or reader.is_saved or reader.format is Format.RECORDS
    rows = []
    for number, message in enumerate(messages[:_MOST_SAMPLES], 1):
        key = message.key if has_keys else b"key-%d" % number
        rows.append(sample(key, message.value)._replace(headers=message.headers))
        if Columns.from_rows(rows[-1:]).payload_bytes > _SAMPLE_MAX_BYTES:
            raise CommandError(f"{name}: record {number} is over {format_size(_SAMPLE_MAX_BYTES)}")
    return port or reader.saved_inlet or "", rows


def _by_port(
    descriptor: Descriptor, files: Sequence[tuple[str, list[Row]]]
) -> dict[str, list[Row]]:
    inlets = [port.name for port in descriptor.inlets]
    ports = [*inlets, *(port.name for port in descriptor.tables)]
    given: dict[str, list[Row]] = {}
    for port, rows in files:
        if port and port not in ports:
            problem = f"{descriptor.name} has no inlet or table {port!r}{did_you_mean(port, ports)}"
            raise CommandError(f"--records: {problem}")
        for name in [port] if port else inlets:
            given.setdefault(name, []).extend(rows)
    return given


def _check_parameters(descriptor: Descriptor, parameters: Mapping[str, object]) -> None:
    keys = [*parameters, *(parameter.key for parameter in descriptor.parameters)]
    try:
        resolve_parameters(descriptor, parameters, {key: f"--param {key}" for key in keys})
    except ConfigError as error:
        raise CommandError(*error.problems) from None


async def _run(
    settings: Settings,
    files: Sequence[tuple[str, list[Row]]],
    show: Callable[[Result, Result], None],
) -> list[Result]:
    discovery, found = await check_discovery(settings)
    show(discovery, discovery)
    results = [discovery]
    if found is not None:
        _check_parameters(found.descriptor, settings.parameters)
        async for result in check_conversations(settings, found, _by_port(found.descriptor, files)):
            show(result, results[-1])
            results.append(result)
    return results


def _show(result: Result, previous: Result) -> None:
    lines = [] if result.protocol == previous.protocol else ["", *filter(None, [result.protocol])]
    lines.append(f"{result.outcome:8} {result.name:20} {result.detail}")
    if result.rule:
        parts = {
            "sent": result.sent,
            "came back": result.received or ["nothing"],
            "rule": [result.rule],
        }
        for label, texts in parts.items():
            for index, text in enumerate(texts):
                lines.append(f"{'':8} {'' if index else label + ':':10} {text}")
    print(*map(printable, lines), sep="\n", flush=True)
