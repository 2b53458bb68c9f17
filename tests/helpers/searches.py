"""A small problem to search, with a condition, a forbidden clause and a candidate that fails."""

import ConfigSpace as cs
import problems

from nasrun import Problem


def small_problem(load=problems.regression, **hyperparameters):
    """Index 1 of its decision is a layer of no units, which cannot be built."""
    problem = Problem(seed=1)
    problem.load_data(load)
    space = "nasrun.search_spaces.FeedForwardSpace"
    problem.search_space(space, num_layers=1, num_units=(0, 17, 8))
    problem.hyperparameters(
        **{"num_epochs": 4, "batch_size": 16, "learning_rate": 0.02} | hyperparameters
    )
    optimizer = problem.add_hyperparameter(["adam", "sgd", "adadelta"], "optimizer")
    momentum = problem.add_hyperparameter([0.0, 0.5], "momentum")
    problem.add_condition(cs.EqualsCondition(momentum, optimizer, "sgd"))
    problem.loss("mse")
    problem.metrics(["r2"])
    problem.objective("val_r2")
    widest = cs.ForbiddenEqualsClause(cs.CategoricalHyperparameter("arch_0000", range(4)), 3)
    adam = cs.ForbiddenEqualsClause(optimizer, "adam")
    problem.add_forbidden_clause(cs.ForbiddenAndConjunction(widest, adam))
    return problem


CANDIDATES = 4 * 4 - 1
