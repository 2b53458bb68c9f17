"""Search with the Bayesian optimisation of a current DeepHyper."""

import tempfile

from deephyper.evaluator import Evaluator
from deephyper.hpo import CBO
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from nasrun import Problem
from nasrun.drivers.deephyper import hp_problem, run_function


def load_data():
    x_train, x_valid, y_train, y_valid = train_test_split(*load_wine(return_X_y=True))
    return (x_train, y_train), (x_valid, y_valid)


problem = Problem(seed=0)
problem.load_data(load_data)
problem.preprocessing("nasrun.preprocessing.stdscaler")
problem.search_space("nasrun.search_spaces.DenseSkipCoSpace", regression=False, num_layers=2)
problem.add_hyperparameter((1e-3, 3e-2, "log-uniform"), "learning_rate")
problem.hyperparameters(num_epochs=9)
problem.loss("categorical_crossentropy")
problem.metrics(["acc"])
problem.objective("val_acc")

with tempfile.TemporaryDirectory() as log_dir:
    driver = CBO(hp_problem(problem), log_dir=log_dir, n_initial_points=6, acq_optimizer="sampling")
    results = driver.search(Evaluator.create(run_function(problem), method="thread"), max_evals=8)
print(f"Best accuracy: {results.objective[results['m:status'] == 'ok'].max():.3f}")
