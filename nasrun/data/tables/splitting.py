"""Deals a table's rows into training, validation and test rows, so that nothing leaks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from nasrun.data.arrays import Array

_ENDS = (0.7, 0.85)


def by_time(times: pd.Series) -> Array:
    """Return 0, 1 or 2 for each row, from the earliest to the latest. Ties stay together."""
    return np.searchsorted(_ENDS, (times.rank(method="min") - 1) / len(times), side="right")


def stratified(strata: pd.Series, together: Sequence[Array], seed: int) -> Array:
    """Return 0, 1 or 2 for each row. Rows that share a code in any of `together` stay together."""
    rows = np.arange(len(strata))
    firsts = [np.unique(codes, return_index=True, return_inverse=True) for codes in together]
    partners = np.concatenate([first[inverse] for _, first, inverse in firsts])
    links = sparse.coo_array(
        (np.ones(len(partners)), (np.tile(rows, len(firsts)), partners)), (len(rows),) * 2
    )
    _, group = sparse.csgraph.connected_components(links, directed=False)
    groups = (
        pd.DataFrame({"stratum": strata.to_numpy()}).groupby(group).stratum.agg(["first", "size"])
    )
    groups = groups.sample(frac=1, random_state=seed)
    sizes = groups.groupby("first")["size"]
    # Where a group starts in its stratum. The first of each trains, so no class is unseen there.
    shares = (sizes.cumsum() - groups["size"]) / sizes.transform("sum")
    parts = pd.Series(np.searchsorted(_ENDS, shares, side="right"), groups.index)
    # A stratum of three groups or more gives its last two to validation and the test, at least.
    from_end, count = sizes.cumcount(ascending=False), sizes.transform("count")
    parts[(count >= 3) & (from_end == 0)] = 2
    has_validation = (parts == 1).groupby(groups["first"]).transform("any")
    first_of_test = (parts == 2).groupby(groups["first"]).transform("sum")
    parts[(count >= 3) & ~has_validation & (from_end == np.minimum(first_of_test, count - 2))] = 1
    return parts.sort_index().to_numpy()[group]
