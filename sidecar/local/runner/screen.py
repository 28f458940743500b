"""What the runner shows: labelled lines, above a live table when there is a terminal."""

import contextlib
import io
import itertools
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.padding import Padding
from rich.text import Text

from sidecar.ops.table import Rates, Statuses, status_lines, status_table
from sidecar.text.terminal import printable

_OURS = "flow"

_COL_OURS = ("cyan", "magenta", "green", "blue", "yellow")
_PLAIN_STATUS_EVERY = 5.0
_INDENT = "   "


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # Rich would exit here, even in the middle of a drain.
        raise BrokenPipeError


class Screen:
    """Without labels it is the demo's: indented notes under headings, and no running status."""

    def __init__(self, labels: Sequence[str] = ()) -> None:
        self._labelled = bool(labels)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A log line that the terminal's encoding cannot hold must not end the run.
            sys.stdout.reconfigure(errors="backslashreplace")
        self._console = _Console(highlight=False)
        self._styles = {_OURS: "bold"} | dict(zip(labels, itertools.cycle(_COL_OURS), strict=False))
        self._width = max(len(f"{label} sidecar") for label in self._styles)
        self._rates = Rates()
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._shown: list[str] = []
        self._shown_at = time.monotonic()
        # Whether the terminal or pipe has gone. Draining must carry on without it.
        self.closed = False

    @property
    def is_live(self) -> bool:
        return self._console.is_interactive

    def __enter__(self) -> Self:
        if self.is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def heading(self, text: str) -> None:
        self._print([Text(), Text(text, "bold")])

    def note(self, text: str, style: str = "") -> None:
        if self._labelled:
            self.log([(_OURS, text)])
        elif self.is_live:
            self._console.print(
                Padding(Text(printable(text), style), (0, len(_INDENT)), expand=False)
            )
        else:
            self._print([Text(_INDENT + printable(text), style)])

    def log(self, lines: Iterable[tuple[str, str]]) -> None:
        """Print (label, text) pairs. A label's colour is that of its first word."""
        self._print(
            [
                Text.assemble(
                    (f"{label:{self._width}} | ", self._styles.get(label.split()[0], "")),
                    printable(text.expandtabs(4)),
                )
                for label, text in lines
            ]
        )

    def show(self, statuses: Statuses) -> None:
        now = time.monotonic()
        self._rates.add(now, statuses)
        if self.is_live:
            table = status_table(statuses, self._rates, max_rows=self._console.height // 2)
            with contextlib.suppress(OSError):
                self._live.update(
                    Padding(table, (1, 0, 0, 0 if self._labelled else len(_INDENT)))
                    if statuses
                    else "",
                    refresh=True,
                )
        elif self._labelled and now - self._shown_at >= _PLAIN_STATUS_EVERY:
            lines = status_lines(statuses, self._rates)
            self.log((_OURS, line) for line in lines if line not in self._shown)
            self._shown, self._shown_at = lines, now

    def keep(self, statuses: Statuses) -> None:
        """Print these statuses for good."""
        if self.is_live:
            self._console.print(Padding(status_table(statuses, self._rates), (1, len(_INDENT))))
        else:
            self._print([Text(_INDENT + line) for line in status_lines(statuses, by_inlet=False)])

    def _print(self, lines: list[Text]) -> None:
        if lines and not self.closed:
            try:
                self._console.print(Text("\n").join(lines), soft_wrap=True)
            except OSError:
                self.closed = True
