"""Search with SMAC, which gives the promising candidates more epochs."""

import tempfile

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from smac import MultiFidelityFacade

from nasrun import Problem
from nasrun.drivers.smac import scenario, target_function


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

with tempfile.TemporaryDirectory() as folder:
    setting = scenario(problem, n_trials=10, min_budget=3, max_budget=9, output_directory=folder)
    driver = MultiFidelityFacade(setting, target_function(problem))
    best = driver.optimize()
print(f"Best accuracy: {-driver.runhistory.get_cost(best):.3f}")
