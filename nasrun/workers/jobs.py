"""What a worker is sent: a config, and the surroundings in which it was submitted."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from nasrun.distribution.devices import SHARED_OUT
from nasrun.workers.sharing import SharedPickle

WAITING, LOADING, TESTING = "waiting", "loading", "testing"
"""The stages that a supervisor treats apart: for another worker's data, that data, the test set."""


def _callers_environment() -> dict[str, str]:
    # A worker's own settings, and those of its libraries, were read when it started.
    own = (*SHARED_OUT, "TF_", "LOKY_")
    return {name: value for name, value in sorted(os.environ.items()) if not name.startswith(own)}


@dataclass(frozen=True)
class Job:
    """One evaluation.

    Attributes:
        asks: The kind of the parent's `on_epoch`, if it has one.
        data_key: The name of data that was loaded on another machine.
        folder: Stands in for a trial's folder that was claimed on another machine.
    """

    config: SharedPickle
    asks: str
    data_key: str = ""
    folder: Path | None = None
    directory: str = field(default_factory=os.getcwd)
    environment: dict[str, str] = field(default_factory=_callers_environment)
    import_path: list[str] = field(default_factory=lambda: list(sys.path))

    def enter_surroundings(self) -> None:
        """Make relative paths, variables and imports mean here what they meant to the caller."""
        os.chdir(self.directory)
        sys.path[:] = self.import_path
        for name in _callers_environment().keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment)
