"""How many loaded data sets a process keeps for later trials."""

from collections.abc import MutableMapping
from typing import Any

import cachetools

_DATASETS_KEPT = 4


def recent_datasets() -> MutableMapping[str, Any]:
    """Return an empty mapping that forgets all but the entries that were used last."""
    return cachetools.LRUCache(_DATASETS_KEPT)
