"""Refuses a network that is too large, before its weights are allocated."""

import math

import keras

from nasrun._util.machine import total_memory
from nasrun.components.prepared_problem import PreparedProblem
from nasrun.data.dataset import TRAIN
from nasrun.distribution.placement import Placement
from nasrun.errors import CandidateError

_BYTES = 4
# The buffer, its views, the gradient twice, two optimizer slots and one temporary.
_COPIES_OF_WEIGHTS = 7


def activations_per_row(model: keras.Model) -> int:
    """Return how many numbers one example makes on its way through the model."""
    return sum(
        math.prod(size or 1 for size in tensor.shape[1:])
        + (activations_per_row(step) if hasattr(step, "operations") else 0)
        for step in model.operations
        for tensor in keras.tree.flatten(step.output)
    )


def check_size(
    model: keras.Model, problem: PreparedProblem, batch_size: int, placement: Placement
) -> None:
    """Refuse a model that breaks a limit, or that this machine's memory cannot train."""
    parameters, limits, data = model.count_params(), problem.spec.config.limits, problem.data
    rows = min(batch_size * (data.chunk or 1), data.stats[TRAIN].rows)
    rows = math.ceil(rows / placement.ranks.count)
    if limits.parameters and parameters > limits.parameters:
        reason = f"The network has {parameters:,} weights, and the limit is {limits.parameters:,}."
        raise CandidateError(reason, "too_large")
    needed = _BYTES * (
        parameters * (_COPIES_OF_WEIGHTS + len(placement.devices))
        + rows * activations_per_row(model)
    )
    available = min(limits.memory or math.inf, total_memory())
    if needed > available:
        raise CandidateError(
            f"Training {parameters:,} weights on batches of {rows} needs about "
            f"{needed / 1e9:,.3g} GB, and a trial may use {available / 1e9:,.3g} GB.",
            "too_large",
        )
