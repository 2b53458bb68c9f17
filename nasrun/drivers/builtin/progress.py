"""What a running search shows: a bar on a terminal, and plain lines elsewhere."""

import math
import time
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 10


class SearchProgress:
    """Shows the trials done, the best so far, the failures and the time left, on standard error."""

    def __init__(self, shows: bool) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, quiet=not shows)
        is_live = shows and (self._console.is_terminal or self._console.is_jupyter)
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=self._console, disable=not is_live)
        self._task = self._bar.add_task("starting the workers", total=1)
        self._printed_at, self._printed_best, self._unprinted = -math.inf, "", ""

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        elif self._unprinted:
            self._console.print(self._unprinted, soft_wrap=True)

    def show(self, counts: Any, best: float | None, share_done: float, seconds_left: float) -> None:
        """Show the state. `counts` has the number of trials of each status."""
        done = counts.total()
        failed = done - counts["ok"] - counts["pruned"]
        best_text = "none yet" if best is None else f"{best:.5g}"
        minutes, seconds = divmod(round(seconds_left), 60)
        line = (
            f"{done} trials, {counts['pruned']} pruned, {failed} failed; best {best_text}; "
            f"{minutes}:{seconds:02} left"
        )
        self._bar.update(self._task, completed=share_done, description=line)
        self._unprinted, now = line, time.monotonic()
        is_news = best_text != self._printed_best or now > self._printed_at + _SECONDS_BETWEEN_LINES
        if self._bar.disable and is_news:
            self._console.print(line, soft_wrap=True)
            self._printed_at, self._printed_best, self._unprinted = now, best_text, ""
