"""How a search runs. When it is resumed, what is not given stays as it was."""

from dataclasses import dataclass
from typing import Any

from optuna import pruners

from nasrun.errors import ConfigError


@dataclass(frozen=True)
class SearchOptions:
    """The arguments of `search` of these names."""

    algorithm: str = "guided"
    prune: bool | pruners.BasePruner | None = None
    keep: int = 5

    def __post_init__(self) -> None:
        if not isinstance(self.keep, int) or self.keep < 1:
            raise ConfigError(f"keep is a number of models, 1 or more. Received: {self.keep!r}.")
        if not isinstance(self.prune, bool | pruners.BasePruner | None):
            raise ConfigError(
                f"prune is True, False or an Optuna pruner. Received: {self.prune!r}."
            )

    @classmethod
    def choose(cls, record: dict[str, Any], **given: Any) -> "SearchOptions":
        """Return the given options, and else those in a search's record."""
        chosen = {name: value for name, value in given.items() if value is not None}
        if record.get("pruner") and "prune" not in chosen:
            raise ConfigError(
                f"The search used a {record['pruner']} of your own. Pass it as prune again."
            )
        return cls(**record.get("options", {}) | chosen)

    @property
    def stored(self) -> dict[str, Any]:
        """What they add to the record. A pruner is code, so only its name is stored."""
        if isinstance(self.prune, pruners.BasePruner):
            return {"options": vars(self) | {"prune": None}, "pruner": type(self.prune).__name__}
        return {"options": vars(self)}

    @property
    def pruner(self) -> pruners.BasePruner:
        if isinstance(self.prune, pruners.BasePruner):
            return self.prune
        # The point of a grid is to compare every cell.
        if self.prune or (self.prune is None and self.algorithm != "grid"):
            return pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
        return pruners.NopPruner()
