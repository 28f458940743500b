"""What the commands that use a schema registry share."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli._support import fail, require_extra, warn
from sidecar.ops.decoding import Decoder
from sidecar.ops.message import Message
from sidecar.registry.errors import RegistryError
from sidecar.registry.settings import PREFIX, RegistrySettings

if TYPE_CHECKING:
    from sidecar.registry.client import Registry

RegistryOption = Annotated[
    str | None,
    typer.Option(
        "--registry",
        metavar="URL",
        help=f"The schema registry that decodes values. By default {PREFIX}URL, if set.",
    ),
]


def open_registry(url: str | None) -> "Registry | None":
    """The one that the option or the environment names, if either does. It is not yet asked."""
    if url is None and not os.environ.get(f"{PREFIX}URL"):
        return None
    require_extra("registry")
    from sidecar.registry.client import Registry

    try:
        return Registry(RegistrySettings.load(url))
    except RegistryError as error:
        fail(str(error))


def value_decoder(url: str | None) -> Callable[[Message], Message]:
    """It adds `decoded` to the messages that it can read, and warns about the others."""
    if (registry := open_registry(url)) is None:
        return Decoder(None, warn).decode
    from sidecar.registry.schemas import Schemas

    return Decoder(Schemas(registry), warn).decode
