"""What a running search shows: a bar on a terminal, and plain lines elsewhere."""

import math
import time
from typing import Any

from rich.progress import BarColumn, TextColumn

from nasrun._util.progress_bar import Bar

_SECONDS_BETWEEN_LINES = 10


class SearchProgress(Bar):
    """Shows the trials done, the best so far, the failures and the time left, on standard error."""

    def __init__(self, shows: bool) -> None:
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        super().__init__(shows, *columns, transient=False)
        self._task = self._bar.add_task("starting the workers", total=1)
        self._printed_at, self._printed_best, self._unprinted = -math.inf, "", ""

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self._unprinted and not self.is_live:
            self.print(self._unprinted)

    def show(self, counts: Any, best: float | None, share_done: float, seconds_left: float) -> None:
        """Show the state. `counts` has the number of trials of each status."""
        done = counts.total()
        failed = done - counts["ok"] - counts["pruned"]
        best_text = "none yet" if best is None else f"{best:.5g}"
        minutes, seconds = divmod(round(seconds_left), 60)
        line = (
            f"{done} trial{'s' * (done != 1)}, {counts['pruned']} pruned, {failed} failed; "
            f"best {best_text}; {minutes}:{seconds:02} left"
        )
        self._bar.update(self._task, completed=share_done, description=line)
        self._unprinted, now = line, time.monotonic()
        is_news = best_text != self._printed_best or now > self._printed_at + _SECONDS_BETWEEN_LINES
        if is_news and not self.is_live:
            self.print(line)
            self._printed_at, self._printed_best, self._unprinted = now, best_text, ""
