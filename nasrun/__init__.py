"""Evaluate neural architectures: `run(config)` trains one and returns its objective."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nasrun.errors import (
    ArchitectureError,
    ClusterError,
    ConfigError,
    DataError,
    InternalError,
    NasrunError,
    SearchError,
    StorageError,
)

if TYPE_CHECKING:
    from nasrun.data.sequences import Sequences
    from nasrun.data.streams.tfrecords import TFRecords
    from nasrun.drivers.search.run import SearchResult, search
    from nasrun.evaluation import evaluate, run
    from nasrun.inference.stored_model import load_model
    from nasrun.inference.trained_model import TrainedModel
    from nasrun.problem import Problem
    from nasrun.result import Result
    from nasrun.table_problem import problem_from_table
    from nasrun.workers.pool import Workers

__version__ = "0.2.0.dev0"
__all__ = [
    "ArchitectureError",
    "ClusterError",
    "ConfigError",
    "DataError",
    "InternalError",
    "NasrunError",
    "Problem",
    "Result",
    "SearchError",
    "SearchResult",
    "Sequences",
    "StorageError",
    "TFRecords",
    "TrainedModel",
    "Workers",
    "evaluate",
    "load_model",
    "problem_from_table",
    "run",
    "search",
]

# In a checkout, `callbacks` and `search_spaces` sit beside this package, not inside it.
if not (Path(__file__).parent / "callbacks").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

# TensorFlow takes seconds to import, so each name loads its module on first use.
_HOMES = {
    "Problem": "problem",
    "Result": "result",
    "SearchResult": "drivers.search.run",
    "Sequences": "data.sequences",
    "TFRecords": "data.streams.tfrecords",
    "TrainedModel": "inference.trained_model",
    "Workers": "workers.pool",
    "evaluate": "evaluation",
    "load_model": "inference.stored_model",
    "problem_from_table": "table_problem",
    "run": "evaluation",
    "search": "drivers.search.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nasrun' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nasrun.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
