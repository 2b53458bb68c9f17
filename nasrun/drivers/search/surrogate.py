"""Guesses, from the trials so far, which of some architectures is the most worth training."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Values = NDArray[np.float64]

_NOISE, _OPTIMISM, _REACH = 0.25, 0.5, 8.0


class Surrogate:
    """A Gaussian process over ranks.

    Two architectures are alike if they make the same choices, or make each choice as often among
    decisions of the same size. Those are mostly repeats of one cell, so that what is true of an
    option anywhere, such as "skips hurt", shows within a few trials.
    """

    def __init__(self, options: Sequence[int]) -> None:
        sizes = np.array(options)
        self._groups = {size: np.flatnonzero(sizes == size) for size in set(options) if size > 1}

    def most_promising(self, tried: Indices, scores: Values, candidates: Indices) -> int:
        """Return the place of the candidate with the highest optimistic estimate."""
        ranks = (scores[:, None] > scores).mean(axis=1)
        targets = (ranks - ranks.mean()) / (ranks.std() or 1)
        likeness = self._likeness(np.concatenate([tried, candidates]), tried)
        among, across = likeness[: len(tried)], likeness[len(tried) :]
        weights = np.linalg.solve(among + _NOISE * np.eye(len(tried)), across.T).T
        doubt = np.sqrt(np.maximum(0, 1 - (weights * across).sum(axis=1)))
        return int(np.argmax(weights @ targets + _OPTIMISM * doubt))

    def _likeness(self, these: Indices, those: Indices) -> Values:
        parts = [(these[:, None] == those).mean(axis=2)]
        for size, places in self._groups.items():
            ours, theirs = (_counts(each[:, places], size) for each in (these, those))
            gaps = (ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * ours @ theirs.T
            by_chance = len(places) * (1 - 1 / size)  # the variance of the counts, summed
            parts.append(np.exp(-gaps / by_chance / _REACH))
        return np.mean(parts, axis=0)


def _counts(choices: Indices, size: int) -> Values:
    counts = np.zeros((len(choices), size))
    np.add.at(counts, (np.arange(len(choices))[:, None], choices), 1)
    return counts
