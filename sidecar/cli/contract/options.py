"""What the `flow contract` commands share."""

import contextlib
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._support import fail, require_extra
from sidecar.registry.errors import RegistryError

DEFAULT_STORE = Path("contracts")


class ModeName(StrEnum):
    """`sidecar.contracts.Mode`, which `--help` must be able to list without the extra."""

    BACKWARD = "BACKWARD"
    FORWARD = "FORWARD"
    FULL = "FULL"
    NONE = "NONE"


NAMES = "orders, orders.v1 or orders@1.2.0"
StoreOption = Annotated[
    Path, typer.Option("--contracts", "--store", metavar="DIR", help="The store's folder.")
]
ContractArgument = Annotated[
    str, typer.Argument(metavar="CONTRACT", help=f"An ODCS file, or a published one: {NAMES}.")
]
StrictOption = Annotated[
    bool, typer.Option("--strict", help="Assume that writers may add undeclared properties.")
]


@contextlib.contextmanager
def refusals() -> Iterator[None]:
    """Whatever needs the extra is imported inside this."""
    require_extra("contracts")
    from sidecar.contracts import ContractError

    try:
        yield
    except ContractError as error:
        fail(error.problems)
    except RegistryError as error:
        fail(str(error))
