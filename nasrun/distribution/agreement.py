"""Makes all ranks train the same trial, on the same data, with the same weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nasrun._util.description import as_data, differences
from nasrun.config import Config, decisive_settings
from nasrun.distribution.ranks import Ranks
from nasrun.errors import ConfigError, DataError


def check_same_config(ranks: Ranks, config: Config) -> None:
    if ranks.count > 1:
        # A rank may read its own copy of the data.
        own = as_data(decisive_settings(config.model_dump(by_alias=True), "load_data", "replicas"))
        for change in differences(ranks.from_chief(lambda: own), own):
            raise ConfigError(
                f"Rank {ranks.index} has another config than the chief, where {change} Every rank "
                "must make the same configs in the same order, so seed whatever draws them."
            )


def check_same_data(ranks: Ranks, fingerprint: dict[str, str]) -> None:
    for change in differences(ranks.from_chief(lambda: fingerprint), fingerprint):
        raise DataError(
            f"Rank {ranks.index} has other data than the chief, where {change} The loader must "
            "return the whole data on every rank: nasrun shares it out."
        )


def agree_after_epoch(ranks: Ranks, loss: float, weights: Any) -> None:
    """Each rank takes the loss and makes the update itself, so only rounding may differ."""
    if ranks.count > 1:
        own = [loss, *(np.abs(each).mean(dtype=float) for each in weights.snapshot()[0])]
        if not np.allclose(ranks.from_chief(lambda: own), own, 1e-4, 1e-7, equal_nan=True):
            raise ConfigError(
                f"Rank {ranks.index} found another loss or update than the chief. Callbacks run "
                "only on the chief, so they cannot change the loss, or an optimizer's options."
            )
        follow_chief(ranks, weights)  # also for a layer's own state


def follow_chief(ranks: Ranks, weights: Any, variables: Sequence[Any] = ()) -> None:
    """Give every rank the chief's weights, and its values of some other variables."""
    if ranks.count > 1:
        snapshot, values = ranks.from_chief(
            lambda: (weights.snapshot(), [each.numpy() for each in variables])
        )
        weights.restore(snapshot)
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
