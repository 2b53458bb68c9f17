"""What a pool needs of the place where its evaluations run."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from nasrun.errors import ConfigError, NasrunError, describe
from nasrun.result import EpochHook, Result
from nasrun.workers.sharing import SharedPickle, SharedPickler

Evaluate = Callable[[Any, EpochHook | None], Result]
WorkItem = Callable[[Evaluate], None]


class Backend(Protocol):
    """Runs `n` evaluations at a time."""

    n: int

    def make_job(self, config: dict[str, Any], asks: str) -> Any:
        """Return what `Evaluate` takes, from the config as it is now."""

    def serve(self, index: int, work_items: Iterator[WorkItem]) -> None:
        """Be one of the `n` workers, on a thread of its own: call each item with an `Evaluate`."""

    def close(self) -> None:
        """Release what is left, once no worker serves."""


def pickle_config(
    pickler: SharedPickler, config: dict[str, Any], processes: int = 1
) -> SharedPickle:
    """Return a config as a worker of so many processes gets it."""
    if processes > 1:
        config = config | {"strategy": "multi_worker"}
    elif config.get("strategy") == "multi_worker":
        raise ConfigError(
            "The strategy is 'multi_worker', but each worker is one process. For a trial to span "
            "several, use the backend 'ray' with processes above 1."
        )
    try:
        return pickler.dump(config)
    except NasrunError:
        raise
    except Exception as error:
        raise ConfigError(
            "The config cannot be sent to a worker. Make files, locks, datasets and the "
            f"like inside the function that uses them. {describe(error)}"
        ) from error
