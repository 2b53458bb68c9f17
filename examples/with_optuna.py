"""Search with an Optuna study, which prunes trials epoch by epoch."""

import optuna
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from nasrun import Problem
from nasrun.drivers.optuna import objective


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

study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(3))
study.optimize(objective(problem), n_trials=8)
print(f"Best accuracy: {study.best_value:.3f}, with {study.best_trial.user_attrs['arch_seq']}")
