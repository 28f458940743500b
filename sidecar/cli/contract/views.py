"""Contracts, their history and their changes, as lines for people and as JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sidecar.contracts import Contract, Publication, Store, changes
from sidecar.contracts.compatibility import Bump
from sidecar.contracts.evolution import Change, explain
from sidecar.contracts.schemas import Field
from sidecar.text.terminal import printable


def columns(rows: Iterable[Sequence[str]], indent: str = "") -> Iterator[str]:
    """Aligned, and never wrapped, so that each row can be found with grep."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=100_000, color_system=None)
    with console.capture() as capture:
        console.print(table)
    return (indent + line.rstrip() for line in capture.get().splitlines() if line.strip())


def change_lines(change: Change) -> Iterator[str]:
    yield f"verdict: {change.comparison.verdict}"
    yield from explain(change)
    yield f"mode: {change.mode}, which {'allows' if change.allowed else 'forbids'} this change"
    needed = f"bump: {change.bump}"
    if change.next_version:
        needed += f", to {change.next_version}"
    if change.next_schema_name and change.bump is Bump.MAJOR:
        needed += f", under the new schema name {change.next_schema_name}"
    yield needed
    if change.bump is not Bump.MAJOR:
        yield from _upgrade_order(change.upgrade_first)


def too_small(old: object, new: object, change: Change) -> Iterator[str]:
    """A draft that has not been given its number yet is left in peace."""
    if not (isinstance(old, Contract) and isinstance(new, Contract) and change.next_version):
        return
    if old.version < new.version < change.next_version:
        yield f"note: publish would refuse this as {new.version}"


def change_json(change: Change) -> dict[str, Any]:
    return change.comparison.to_json() | {
        "mode": change.mode,
        "allowed": change.allowed,
        "bump": change.bump,
        "next_version": change.next_version and str(change.next_version),
        "next_schema_name": change.next_schema_name,
        "changes": change.differences,
    }


def publication_lines(publication: Publication, dry_run: bool) -> Iterator[str]:
    contract = publication.contract
    if not publication.created:
        yield f"unchanged: {contract} is already published"
        return
    yield f"{'would publish' if dry_run else 'published'}: {contract} as {contract.schema_name}"
    if publication.previous:
        yield from (f"  {difference}" for difference in changes(publication.previous, contract))
    yield from _upgrade_order(publication.upgrade_first)
    if contract.deprecation:
        yield f"it is {contract.status}, as all of {contract.schema_name} is"


def _upgrade_order(first: Sequence[str]) -> Iterator[str]:
    if len(first) > 1:
        yield "readers and writers must upgrade together: it is one-way in both directions"
    else:
        yield from (f"{who} must upgrade first" for who in first)


def summary_json(contract: Contract) -> dict[str, Any]:
    deprecation = contract.deprecation
    return {
        "dataset": contract.dataset,
        "version": str(contract.version),
        "schema_name": contract.schema_name,
        "status": contract.status,
        "owner": contract.owner,
        "mode": contract.mode,
        "topic": contract.topic,
        "digest": contract.digest,
        "published": contract.published_at and contract.published_at.isoformat(),
        "deprecation": deprecation
        and {
            "reason": deprecation.reason,
            "successor": deprecation.successor,
            "since": deprecation.since.isoformat(),
        },
    }


def contract_json(contract: Contract) -> dict[str, Any]:
    return summary_json(contract) | {
        "description": contract.description,
        "file": str(contract.path),
        "schema": {"kind": contract.schema.kind, "file": str(contract.schema_path)},
        "fields": [
            {"path": f.path, "type": f.type, "required": f.required, "description": f.description}
            | {"limits": f.limits}
            for f in contract.fields
        ],
        "calls": [{"name": call.path, "type": call.type} for call in contract.schema.calls],
        "expectations": [
            {"field": e.field, "rule": e.rule, "advisory": e.is_advisory}
            for e in contract.expectations
        ],
        "unchecked": contract.unchecked,
        "sla": [{"property": c.name, "value": c.value} for c in contract.commitments],
    }


def contract_lines(contract: Contract) -> Iterator[str]:
    deprecation = contract.deprecation
    since = f" since {deprecation.since:%Y-%m-%d}: {deprecation}" if deprecation else ""
    facts = {
        "contract": str(contract),
        "schema name": contract.schema_name,
        "status": contract.status + since,
        "owner": contract.owner,
        "purpose": _one_line(contract.description),
        "topic": contract.topic,
        "mode": contract.mode,
        "schema": f"{contract.schema_path} ({contract.schema.kind})",
        "published": contract.published_at and f"{contract.published_at:%Y-%m-%d %H:%M} UTC",
        "digest": contract.digest,
    }
    yield from columns((name, value) for name, value in facts.items() if value)
    sections: dict[str, list[Sequence[str]]] = {
        "fields": [
            (f.path, f.type, "required" if f.required else "optional", _notes(f))
            for f in contract.fields
        ],
        "calls": [(call.path, call.type, _notes(call)) for call in contract.schema.calls],
        "expectations": [
            (e.field, e.rule + " (advisory)" * e.is_advisory) for e in contract.expectations
        ],
        "not checked": [(_one_line(text),) for text in contract.unchecked],
        "SLA": [(c.name, c.value, _one_line(c.description)) for c in contract.commitments],
    }
    for heading, rows in sections.items():
        if rows:
            yield from ("", heading, *columns(rows, "  "))


def history_json(store: Store, name: str) -> list[dict[str, Any]]:
    versions = store.history(store.get(name).dataset)
    wanted = {contract.version for contract in store.history(name)}
    return [
        summary_json(contract) | {"changes": changes(before, contract) if before else []}
        for before, contract in zip([None, *versions], versions, strict=False)
        if contract.version in wanted
    ]


def history_lines(entries: Sequence[dict[str, Any]]) -> Iterator[str]:
    rows = ((e["version"], e["schema_name"], e["published"][:10], e["status"]) for e in entries)
    for entry, line in zip(entries, columns(rows), strict=True):
        if deprecation := entry["deprecation"]:
            line += f": {deprecation['reason']}"
            line += f"; use {deprecation['successor']}" if deprecation["successor"] else ""
        yield line
        yield from (f"  {difference}" for difference in entry["changes"])


def list_lines(contracts: Iterable[Contract]) -> Iterator[str]:
    rows = [
        (c.schema_name, str(c.version), c.status, c.owner, c.mode, c.topic or "") for c in contracts
    ]
    return columns([("NAME", "VERSION", "STATUS", "OWNER", "MODE", "TOPIC"), *rows])


def _notes(field: Field) -> str:
    return _one_line("; ".join(filter(None, (*field.limits, field.description))))


def _one_line(text: str) -> str:
    return " ".join(text.split())
