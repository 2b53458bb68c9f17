"""Searches with DeepHyper 0.7's `RegularizedEvolution`, with a worker on each core."""

import os

from searching import BEST_EPOCH, REQUEST
from tasks import declare

os.environ["OMP_NUM_THREADS"] = "1"  # which is how DeepHyper is told a worker's share

if __name__ == "__main__":
    import multiprocessing

    from deephyper.evaluator import Evaluator
    from deephyper.nas.run import run_base_trainer
    from deephyper.nas.spacelib.tabular import DenseSkipCoSpace
    from deephyper.problem import NaProblem
    from deephyper.search.nas import RegularizedEvolution

    multiprocessing.set_start_method("spawn")  # TensorFlow hangs in a forked process
    problem = declare(NaProblem(), DenseSkipCoSpace, REQUEST, pick=BEST_EPOCH)
    workers = {"num_workers": os.cpu_count()}
    evaluator = Evaluator.create(run_base_trainer, method="process", method_kwargs=workers)
    RegularizedEvolution(problem, evaluator, random_state=REQUEST["seed"]).search(max_evals=10**6)
