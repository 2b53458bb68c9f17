"""A progress bar on standard error, where that is a terminal or a notebook."""

import importlib.util
from typing import Self

from rich.console import Console
from rich.progress import Progress, ProgressColumn


class Bar:
    """One bar, and lines above it. Unless it `shows`, it prints nothing."""

    def __init__(self, shows: bool, *columns: ProgressColumn | str, transient: bool) -> None:
        console = Console(stderr=True, highlight=False, markup=False, quiet=not shows)
        can_redraw = (
            importlib.util.find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
        )
        self.is_live = shows and bool(can_redraw)
        self._bar = Progress(
            *columns, console=console, transient=transient, disable=not self.is_live
        )

    def __enter__(self) -> Self:
        if self.is_live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_live:
            self._bar.stop()

    def print(self, line: str) -> None:
        self._bar.console.print(line, soft_wrap=True)
