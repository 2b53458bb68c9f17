"""Each adapter against the real driver."""

import ConfigSpace as cs
import optuna
import problems
import pytest
from deephyper.evaluator import Evaluator
from deephyper.hpo import RandomSearch
from deephyper.stopper import ConstantStopper
from optuna.trial import TrialState
from scipy import stats
from searches import small_problem
from smac import HyperparameterOptimizationFacade, MultiFidelityFacade, RandomFacade
from smac.runhistory import StatusType

from nasrun import ConfigError, Problem, run
from nasrun.drivers import deephyper, smac
from nasrun.drivers.optuna import objective
from nasrun.drivers.optuna_trials import suggest_point, to_parameter


@pytest.fixture
def counted():
    """The problem, and a list that grows whenever its data is loaded."""
    loads = []
    return small_problem(lambda: loads.append(1) or problems.regression()), loads


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_optuna(counted, direction, sign):
    problem, loads = counted
    pruner = optuna.pruners.ThresholdPruner(
        **{"lower" if sign > 0 else "upper": 0.0}, n_warmup_steps=3
    )
    study = optuna.create_study(direction=direction, pruner=pruner)
    for decision, optimizer in [(2, "sgd"), (1, "adam"), (3, "adam"), (2, "adadelta"), (0, "sgd")]:
        study.enqueue_trial({"arch_0000": decision, "optimizer": optimizer, "momentum": 0.5})
    function = objective(problem)
    loads.clear()
    study.optimize(function, 5)
    states = [TrialState.COMPLETE, TrialState.FAIL, TrialState.PRUNED, TrialState.PRUNED]
    assert ([trial.state for trial in study.trials[:4]], len(loads)) == (states, 1)
    assert study.trials[1].user_attrs["status"] == "unbuildable"
    assert list(study.trials[3].intermediate_values) == [1, 2, 3]
    assert ["momentum" in trial.params for trial in study.trials] == [
        True,
        False,
        False,
        False,
        True,
    ]
    scores = [run(problem.to_config(study.trials[number].params)) for number in (0, 4)]
    assert sign * study.best_value == max(scores) > min(scores)


def test_optuna_gets_every_kind_of_range():
    problem = Problem()
    ranges = {
        "normal": problem.add_hyperparameter({"mu": 3.0, "sigma": 0.5}, "normal"),
        "log": problem.add_hyperparameter((1e-4, 1.0, "log-uniform"), "log"),
        "whole": problem.add_hyperparameter((1, 3), "whole"),
        "function": problem.add_hyperparameter([min, max], "function"),
    }
    space = cs.ConfigurationSpace()
    space.add(list(ranges.values()))
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    trials = [study.ask() for _ in range(300)]
    points = [suggest_point(trial, space) for trial in trials]
    columns = {name: [point[name] for point in points] for name in ranges}
    assert stats.kstest(columns["normal"], stats.norm(3, 0.5).cdf).pvalue > 0.01
    assert stats.kstest(columns["log"], stats.loguniform(1e-4, 1).cdf).pvalue > 0.01
    assert (set(columns["whole"]), set(columns["function"])) == ({1, 2, 3}, {min, max})
    again = {name: to_parameter(ranges[name], value) for name, value in points[0].items()}
    assert again == pytest.approx(trials[0].params)


@pytest.mark.parametrize("stopper", [None, ConstantStopper(max_steps=4, stop_step=2)])
def test_deephyper(counted, tmp_path, stopper):
    problem, loads = counted
    evaluator = Evaluator.create(deephyper.run_function(problem), method="thread")
    loads.clear()
    driver = RandomSearch(deephyper.hp_problem(problem), 3, str(tmp_path), stopper=stopper)
    table = driver.search(evaluator, max_evals=10)
    failed = table["p:arch_0000"] == 1
    assert (len(loads), set(table.objective[failed])) == (1, {"F_unbuildable"})
    assert set(table["m:budget"][~failed]) == {2 if stopper else 4}
    assert not ((table["p:arch_0000"] == 3) & (table["p:optimizer"] == "adam")).any()
    row = table[~failed].iloc[0]
    config = problem.to_config({name: row[f"p:{name}"] for name in problem.configuration_space()})
    config["hyperparameters"]["num_epochs"] = row["m:budget"]
    assert float(row.objective) == pytest.approx(run(config))


@pytest.mark.parametrize("budgets", [{}, {"min_budget": 1, "max_budget": 3}])
def test_smac(counted, tmp_path, budgets):
    problem, loads = counted
    scenario = smac.scenario(problem, n_trials=9, output_directory=tmp_path, **budgets)
    facade = MultiFidelityFacade if budgets else HyperparameterOptimizationFacade
    design = facade.get_initial_design(scenario, n_configs=9, max_ratio=1)
    driver = facade(
        scenario, smac.target_function(problem), initial_design=design, logging_level=False
    )
    loads.clear()
    best = driver.optimize()
    assert len(loads) == 1
    trials = [
        (driver.runhistory.get_config(key.config_id), key, value)
        for key, value in driver.runhistory.items()
    ]
    assert {value.status for _, _, value in trials} == {StatusType.SUCCESS, StatusType.CRASHED}
    for point, key, value in trials:
        assert (
            (value.status == StatusType.CRASHED) == (point["arch_0000"] == 1) == (value.cost == 10)
        )
        assert value.additional_info.get("epochs", key.budget or 4) == (key.budget or 4)
    if not budgets:
        assert run(problem.to_config(best)) == max(-value.cost for _, _, value in trials)


def test_smac_cannot_swallow_a_mistake():
    problem = small_problem()
    problem.search_space(
        "nasrun.search_spaces.FeedForwardSpace",
        num_layers=1,
        num_units=(0, 17, 8),
        regression=False,
    )
    with pytest.raises(SystemExit, match="regression=True"):
        smac.target_function(problem)({"arch_0000": 0, "optimizer": "adam"})


def test_smac_does_not_take_another_problems_run_for_its_own(tmp_path):
    def cost(problem):
        setting = smac.scenario(problem, n_trials=3, output_directory=tmp_path)
        driver = RandomFacade(setting, smac.target_function(problem), logging_level=False)
        return driver.runhistory.get_cost(driver.optimize())

    def with_loss(loss):
        problem = small_problem()
        problem.loss(loss)
        return problem

    assert cost(small_problem()) != cost(small_problem(num_epochs=1))
    losses = lambda a, b: abs(a - b), lambda a, b: (a - b) ** 2, lambda a, b: abs(b - a)
    first, edited, respelt = (smac.scenario(with_loss(each)).configspace.name for each in losses)
    assert edited != first == respelt
    with pytest.raises(ConfigError, match=r"problem\.limits"):
        smac.scenario(small_problem(), trial_walltime_limit=9)


def test_weighted_choices_keep_their_weights():
    space = cs.ConfigurationSpace()
    space.add(cs.CategoricalHyperparameter("kind", ["a", "b", "c"], weights=[8, 0, 2]))
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    kinds = [suggest_point(study.ask(), space)["kind"] for _ in range(300)]
    assert (kinds.count("b"), kinds.count("a")) == (0, pytest.approx(240, abs=20))
    study.enqueue_trial({"kind": to_parameter(space["kind"], "c")})
    assert suggest_point(study.ask(), space) == {"kind": "c"}


def test_one_condition_can_serve_two_problems():
    first, second = small_problem(), small_problem()
    second.search_space("nasrun.search_spaces.FeedForwardSpace", num_layers=3, num_units=(0, 17, 8))
    second._constraints = first._constraints
    point = {"arch_0000": 0, "optimizer": "sgd", "momentum": 0.5}
    first.to_config(point)
    second.configuration_space()
    assert first.to_config(point)["hyperparameters"]["momentum"] == 0.5
