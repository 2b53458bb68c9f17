"""Evaluates with DeepHyper 0.7's `run_distributed_base_trainer`."""

from deephyper.nas.run import run_distributed_base_trainer
from deephyper.nas.spacelib.tabular import DenseSkipCoSpace
from deephyper.problem import NaProblem
from serving import config_of, serve

serve(
    lambda request: run_distributed_base_trainer(config_of(NaProblem(), DenseSkipCoSpace, request))
)
