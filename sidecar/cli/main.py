"""The entry point of `flow`.

A command is a module here with `app = typer.Typer()`, or a package if it has helpers of its own.
It is imported only when it runs, so `flow --help` is quick and needs no extra. The listing shows
the first line of each one's docstring.
"""

import ast
import importlib
import io
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from sidecar import __version__
from sidecar.text.terminal import printable


def _command_files() -> dict[str, Path]:
    folder = Path(__file__).parent
    files = {file.stem: file for file in folder.glob("[a-z]*.py") if file.stem != "main"}
    files |= {file.parent.name: file for file in folder.glob("[a-z]*/__init__.py")}
    return {module.replace("_", "-"): files[module] for module in sorted(files)}


def _summary(file: Path) -> str:
    docstring = ast.get_docstring(ast.parse(file.read_bytes())) or ""
    return docstring.partition("\n")[0]


class _LazyCommands(TyperGroup):
    """Holds a bare name for each command, and loads the one that is chosen."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in _command_files():
            self.add_command(TyperCommand(name))

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for name, file in _command_files().items():
            self.commands[name].help = _summary(file)
        super().format_help(ctx, formatter)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name is not None and command is not None:
            command_app = importlib.import_module(f"{__package__}.{name.replace('-', '_')}").app
            # Typer would otherwise add its shell completion options to every command.
            command_app._add_completion = False
            command = typer.main.get_command(command_app)
        return name, command, rest


app = typer.Typer(
    name="flow",
    cls=_LazyCommands,
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks can show local variables, and those can hold credentials.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"flow {__version__}")
        raise typer.Exit


@app.callback()
def flow(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Build, verify, run and operate pipelines of streamlets."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks is shown escaped, as it is on stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="flow")
        finally:
            # Python's own flush at exit would report a closed pipe or a full disk as a bug.
            if sys.stdout is not None:
                sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            print(f"flow: {printable(str(error))}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)
