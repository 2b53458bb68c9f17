"""The one check for resuming a trial or a search: the same settings, and the same behaviour."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from nasrun._util.description import differences
from nasrun.errors import ConfigError

# A record names nasrun's own classes with their modules, which may have moved since.
_OWN_MODULE = re.compile(r'"nasrun\.[\w.]*\.(\w+)"')


class ResumeError(ConfigError):
    """Its arguments are what was to be resumed, and a sentence for each change."""

    def __str__(self) -> str:
        return f"Cannot resume {self.args[0]}, because {' '.join(self.args[1])}"


def refuse(what: str, changes: list[str]) -> None:
    if changes:
        raise ResumeError(what, changes)


def changed_facts(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each difference in the facts that both records hold."""

    def comparable(record: Mapping[str, Any]) -> Any:
        shared = {key: record[key] for key in now if key in stored}
        return json.loads(_OWN_MODULE.sub(r'"nasrun.\1"', json.dumps(shared)))

    return list(differences(comparable(stored), comparable(now)))


def unreproduced(
    recorded: Mapping[str, float], measure: Callable[[], Mapping[str, float]], is_exact: bool
) -> list[str]:
    """Return a sentence for each recorded value that `measure` no longer gives.

    One that differs from call to call, as under dropout that is always on, proves nothing.
    """
    if not recorded:
        return []
    first, tolerance = measure(), 1e-3 if is_exact else 2e-2
    changed = [
        key for key in first if not _agree(first[key], recorded.get(key, first[key]), tolerance)
    ]
    second = measure() if changed else first
    # A count may come out the same twice by chance, but a loss does not.
    if not all(_agree(first[key], second[key], 1e-7) for key in first if key.endswith("loss")):
        return []
    return [
        f"{key} was {recorded[key]:.6g} for the stored weights, and is now {first[key]:.6g}."
        for key in changed
        if _agree(first[key], second[key], 1e-7)
    ]


def _agree(this: float, that: float, tolerance: float) -> bool:
    are_nan = math.isnan(this) and math.isnan(that)
    return are_nan or math.isclose(this, that, rel_tol=tolerance, abs_tol=tolerance / 1000)
