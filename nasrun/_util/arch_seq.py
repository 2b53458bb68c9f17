"""Reads an `arch_seq` in each of the forms that drivers give it."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from nasrun.errors import ConfigError


def to_indices(
    arch_seq: Any, choices: Sequence[tuple[int, int]], rng: np.random.Generator
) -> list[int]:
    """Return the index chosen at each decision. Without an `arch_seq`, `rng` chooses."""
    options = [last + 1 for _, last in choices]
    if arch_seq is None:
        return [int(rng.integers(count)) for count in options]
    try:
        values = np.asarray(json.loads(arch_seq) if isinstance(arch_seq, str) else arch_seq)
    except ValueError:
        values = np.asarray(None)
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise ConfigError(f"An arch_seq is a list of numbers. Received: {arch_seq!r}.")
    if len(values) != len(options):
        raise ConfigError(
            f"The arch_seq has {len(values)} values, but the space has {len(options)} decisions."
        )
    if (values % 1).any():
        if values.min() < 0 or values.max() > 1:
            raise ConfigError(
                f"An arch_seq holds whole indices, or fractions in [0, 1]. Received: {arch_seq!r}."
            )
        return [min(int(part * n), n - 1) for part, n in zip(values, options, strict=True)]
    if values.dtype.kind == "f" and len(values) and np.isin(values, (0, 1)).all():
        raise ConfigError(
            f"The arch_seq {arch_seq!r} is ambiguous: 1.0 could be the second option or the last. "
            "Give indices as integers."
        )
    for position, (index, count) in enumerate(zip(values, options, strict=True)):
        if not 0 <= index < count:
            raise ConfigError(
                f"arch_seq[{position}] is {index}, but that decision has options 0 to {count - 1}."
            )
    return [int(index) for index in values]
