"""Gives the functions and classes that a config names their keywords."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from nasrun._util.signatures import checked_keywords, free_parameters
from nasrun.config import Config
from nasrun.errors import ConfigError, suggest
from nasrun.failures import CHOSEN, SHARED, WITH_SEARCHED_OPTIONS, Blame

Place = tuple[Any, ...]
"""The keys that lead to something in a config."""


class Bound(NamedTuple):
    """A function with its keywords, and who is to blame for its errors."""

    call: Any
    blame: Blame


class HyperparameterBinder:
    """Hands a user's own hyperparameters to whatever has a parameter of that name."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.taken: list[str] = []
        self._offered: set[str] = set()

    def blame(self, place: Place, taken: Collection[str] = ()) -> Blame:
        """Return who is to blame for the code at a place, which has `taken` hyperparameters."""
        if self._config.is_chosen(*place):
            return CHOSEN
        places = [place, *(("hyperparameters", name) for name in taken)]
        is_searched = any(self._config.is_searched(*each) for each in places)
        return WITH_SEARCHED_OPTIONS if is_searched else SHARED

    def bind(
        self,
        function: Callable[..., Any],
        given: Mapping[str, Any],
        place: Place,
        positional: int = 0,
        defaults: Mapping[str, Any] | None = None,
        withheld: Collection[str] = (),
    ) -> Bound:
        """Check and bind the keywords of a call that also passes `positional` arguments."""
        free = set(free_parameters(function, positional)) - {*given, *withheld, "seed"}
        own = self._config.hyperparameters.own
        taken = {name: value for name, value in own.items() if name in free}
        self._offered |= free
        self.taken += taken
        keywords = checked_keywords(function, {**(defaults or {}), **taken, **given}, positional)
        return Bound(functools.partial(function, **keywords), self.blame(place, taken))

    def check_all_taken(self, built_in: Collection[str], of_other_choices: Collection[str]) -> None:
        """Refuse a hyperparameter that nothing uses: it is misspelt, or searched in vain."""
        for name in self._config.hyperparameters.own:
            if name not in self.taken and name not in of_other_choices:
                raise ConfigError(
                    f"Nothing uses the hyperparameter {name!r}: it is not a setting, and not a "
                    "free parameter of the space, loader, augmenter, loss or a callback. "
                    + suggest(name, [*built_in, *self._offered])
                )
