"""`flow contract publish` and `flow contract pull`."""

from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._registry import open_registry
from sidecar.cli._support import fail
from sidecar.cli.contract.options import (
    DEFAULT_STORE,
    ModeName,
    StoreOption,
    StrictOption,
    refusals,
)
from sidecar.text.terminal import printable


def publish(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The ODCS file.")],
    store: StoreOption = DEFAULT_STORE,
    strict: StrictOption = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Make every check, and store nothing.")
    ] = False,
    url: Annotated[
        str | None,
        typer.Option("--registry", metavar="URL", help="Also register its schema and mode here."),
    ] = None,
    subject: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The registry's subject. By default, the schema name."),
    ] = None,
) -> None:
    """Store a version for good, if it fits every earlier version of its major."""
    if subject is not None and (url is None or not subject.strip()):
        raise typer.BadParameter("it takes a name, and needs --registry", param_hint="--subject")
    with refusals():
        from sidecar.cli.contract.views import publication_lines
        from sidecar.contracts import Store
        from sidecar.contracts.store.store import contract_at

        contract, remote = contract_at(file), []
        # A variable that is set for reading must not be enough to write to a registry.
        if url is not None and (registry := open_registry(url)):
            from sidecar.contracts.registry import publishing

            publication, said = publishing.publish(
                Store(store), contract, registry, strict=strict, dry_run=dry_run, subject=subject
            )
            remote.append(said)
        else:
            publication = Store(store).publish(contract, strict=strict, dry_run=dry_run)
        for line in (*publication_lines(publication, dry_run), *remote):
            print(printable(line))


def pull(
    subject: Annotated[str, typer.Argument(metavar="SUBJECT", help="Its name in the registry.")],
    url: Annotated[
        str | None,
        typer.Option("--registry", metavar="URL", help="By default FLOW_REGISTRY_URL."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", help="The dataset or schema name to store it as."),
    ] = None,
    owner: Annotated[
        str | None, typer.Option(help="Who answers for it. A first pull needs this.")
    ] = None,
    mode: Annotated[
        ModeName | None,
        typer.Option(case_sensitive=False, help="By default the store's, or else the registry's."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Import the versions of a registry's subject that the store does not have yet."""
    with refusals():
        from sidecar.contracts import Mode, Store
        from sidecar.contracts.registry import pulling

        registry = open_registry(url) or fail("give --registry URL, or set FLOW_REGISTRY_URL")
        chosen = Mode(mode) if mode else None
        lines = pulling.pull(Store(store), registry, subject, name=name, owner=owner, mode=chosen)
        for line in lines:
            print(printable(line))
