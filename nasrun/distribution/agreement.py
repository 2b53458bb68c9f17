"""Checks that all ranks train the same trial, on the same data, in the same way."""

from typing import Any

import numpy as np

from nasrun._util.description import as_data, differences
from nasrun.config import Config
from nasrun.distribution.ranks import Ranks
from nasrun.errors import ConfigError, DataError
from nasrun.training.weights import Weights

# A rank may read its own copy of the data, and only the chief's folder counts.
_MAY_DIFFER: Any = {
    **dict.fromkeys(("job_id", "log_dir", "resume", "verbose", "load_data"), True),
    "hyperparameters": {"verbose", "replicas"},
}


def check_same_config(ranks: Ranks, config: Config) -> None:
    if ranks.count > 1:
        own = as_data(config.model_dump(by_alias=True, exclude=_MAY_DIFFER))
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


def check_in_step(ranks: Ranks, loss: float, weights: Weights) -> None:
    """Each rank takes the loss and makes the update itself, so only rounding may differ."""
    if ranks.count > 1:
        own = [loss, *(np.abs(each.numpy()).mean(dtype=float) for each in weights.buffers)]
        if not np.allclose(ranks.from_chief(lambda: own), own, 1e-4, 1e-7, equal_nan=True):
            raise ConfigError(
                f"Rank {ranks.index} found another loss or update than the chief. Callbacks run "
                "only on the chief, so they cannot change the loss, or an optimizer's options."
            )
