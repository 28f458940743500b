"""What `flow status`, `flow inspect`, `flow skip` and `flow reset` share."""

from collections.abc import Sequence

import typer
from rich.console import Console

from sidecar.ops.pods import Pod, local_pods

_WIDER_THAN_ANY_TABLE = 1000


def pods_at(urls: Sequence[str]) -> list[Pod]:
    """With no URL, those of a `flow run`."""
    try:
        return [Pod.at(url) for url in dict.fromkeys(urls)] or local_pods()
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="URL") from None


def uncut_console() -> Console:
    """It leaves wrapping to the terminal, so no figure is cut short and a command can be copied."""
    return Console(width=_WIDER_THAN_ANY_TABLE, soft_wrap=True)
