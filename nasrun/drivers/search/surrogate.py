"""Guesses, from the trials so far, which of some architectures is the most worth training."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Values = NDArray[np.float64]

_NOISE, _OPTIMISM, _REACH = 0.25, 0.5, 8.0


def most_promising(options: list[int], tried: Indices, scores: Values, candidates: Indices) -> int:
    """Return the candidate with the highest optimistic estimate by a Gaussian process of ranks."""
    ranks = (scores[:, None] > scores).mean(axis=1)
    targets = (ranks - ranks.mean()) / (ranks.std() or 1)
    likeness = _likeness(options, np.concatenate([tried, candidates]), tried)
    among, across = likeness[: len(tried)], likeness[len(tried) :]
    weights = np.linalg.solve(among + _NOISE * np.eye(len(tried)), across.T).T
    doubt = np.sqrt(np.maximum(0, 1 - (weights * across).sum(axis=1)))
    return int(np.argmax(weights @ targets + _OPTIMISM * doubt))


def _likeness(options: list[int], these: Indices, those: Indices) -> Values:
    """Two architectures are alike if they make the same choices, or make each choice as often.

    That counts among decisions of the same size. Those are mostly repeats of one cell, so what is
    true of an option anywhere, such as "skips hurt", shows within a few trials.
    """
    parts = [(these[:, None] == those).mean(axis=2)]
    for size in (size for size in set(options) if size > 1):
        places = np.flatnonzero(np.array(options) == size)
        ours, theirs = (_counts(each[:, places], size) for each in (these, those))
        gaps = (ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * ours @ theirs.T
        by_chance = len(places) * (1 - 1 / size)  # the variance of the counts, summed
        parts.append(np.exp(-gaps / by_chance / _REACH))
    return np.mean(parts, axis=0)


def _counts(choices: Indices, size: int) -> Values:
    counts = np.zeros((len(choices), size))
    np.add.at(counts, (np.arange(len(choices))[:, None], choices), 1)
    return counts
