"""A few random trials through each driver. Each function returns the best objective."""

from pathlib import Path

from serving import TRIALS

import nasrun


def loop(problem: nasrun.Problem) -> float:
    points = problem.configuration_space().sample_configuration(TRIALS)
    return max(nasrun.run(problem.to_config(point)) for point in points)


def built_in(problem: nasrun.Problem) -> float:
    return nasrun.search(problem, TRIALS, algorithm="random", prune=False).best.objective


def with_optuna(problem: nasrun.Problem) -> float:
    import optuna

    from nasrun.drivers.optuna import objective

    sampler, pruner = optuna.samplers.RandomSampler(0), optuna.pruners.NopPruner()
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.optimize(objective(problem), TRIALS)
    return study.best_value


def with_deephyper(problem: nasrun.Problem) -> float:
    from deephyper.evaluator import Evaluator
    from deephyper.hpo import RandomSearch

    from nasrun.drivers.deephyper import hp_problem, run_function

    evaluator = Evaluator.create(run_function(problem), method="thread")
    return RandomSearch(hp_problem(problem), 0).search(evaluator, TRIALS).objective.max()


def with_smac(problem: nasrun.Problem) -> float:
    from smac import RandomFacade

    from nasrun.drivers.smac import scenario, target_function

    driver = RandomFacade(scenario(problem, n_trials=TRIALS), target_function(problem))
    return -driver.runhistory.get_cost(driver.optimize())


def with_tune(problem: nasrun.Problem) -> float:
    import on_ray
    from ray import tune

    from nasrun.drivers.tune import param_space, trainable

    on_ray.start_cluster(2)
    options = tune.TuneConfig("max", "objective", num_samples=TRIALS, reuse_actors=True)
    where = tune.RunConfig(storage_path=str(Path.cwd()), verbose=0)
    tuner = tune.Tuner(
        trainable(problem), param_space=param_space(problem), tune_config=options, run_config=where
    )
    return tuner.fit().get_best_result().metrics["objective"]


DRIVERS = {
    "a loop of run": loop,
    "search": built_in,
    "Optuna": with_optuna,
    "DeepHyper 0.13": with_deephyper,
    "SMAC": with_smac,
    "Ray Tune": with_tune,
}
