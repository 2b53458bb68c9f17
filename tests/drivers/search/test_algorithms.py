"""The algorithms, on an objective that needs no training."""

import numpy as np
import optuna
import problems
import pytest
from searches import CANDIDATES, small_problem

from nasrun import ConfigError, DataError, Problem, Result
from nasrun.drivers.search.algorithms import make_algorithm
from nasrun.drivers.search.candidates import Candidates
from nasrun.drivers.search.surrogate import most_promising
from nasrun.drivers.search.warm_start import best_candidates


@pytest.fixture(scope="module")
def wide():
    problem = Problem()
    problem.load_data(problems.regression)
    problem.search_space("nasrun.search_spaces.FeedForwardSpace", num_layers=8, num_units=(1, 5))
    problem.add_hyperparameter((1e-6, 1.0, "log-uniform"), "learning_rate")
    problem.add_hyperparameter(["adam", "sgd"], "optimizer")
    return problem


def propose(problem, name, count, score=lambda config: 0):
    algorithm = make_algorithm(name, problem.configuration_space(), 0)
    candidates, configs = Candidates(problem, algorithm, optuna.pruners.NopPruner(), [], [], 0), []
    while len(configs) < count and (candidate := candidates.next()):
        configs.append(candidate.config)
        numbers = dict.fromkeys(("seed", "replicas", "batch_size", "learning_rate", "seconds"), 1)
        result = Result(
            objective=score(candidate.config),
            status="ok",
            arch_seq=[],
            hyperparameters={},
            **numbers,
        )
        candidates.finish(candidate, result, {})
    return configs


def rate_error(config):
    return abs(np.log10(config["hyperparameters"]["learning_rate"]) + 3)


def hill(config):
    return sum(config["arch_seq"]) - 3 * rate_error(config)


@pytest.mark.parametrize("name", ["tpe", "evolution", "agebo", "guided"])
def test_an_adaptive_algorithm_beats_chance(wide, name):
    ours, chance = (propose(wide, each, 120, hill)[-30:] for each in (name, "random"))
    assert np.mean([*map(hill, ours)]) > np.mean([*map(hill, chance)]) + 6
    assert np.median([*map(rate_error, ours)]) < 0.7


@pytest.mark.parametrize("name", ["evolution", "agebo"])
def test_a_child_differs_from_one_of_the_last_twenty_in_one_decision_at_most(wide, name):
    seqs = np.array([config["arch_seq"] for config in propose(wide, name, 60, hill)])
    nearest = [(seqs[max(0, at - 20) : at] != seqs[at]).sum(axis=1).min() for at in range(1, 60)]
    assert min(nearest[:19]) > 1 >= max(nearest[19:])


@pytest.mark.parametrize("name", ["random", "grid", "tpe", "evolution", "agebo", "guided"])
def test_every_algorithm_finds_each_allowed_candidate_once(name):
    configs = propose(small_problem(), name, 99)
    assert (
        len(configs)
        == len({str([each["arch_seq"], each["hyperparameters"]]) for each in configs})
        == CANDIDATES
    )


def test_guidance_learns_of_an_option_from_all_the_decisions_that_have_it():
    """No tried network has a 3 in its last five places, so only the first five can tell."""
    rng = np.random.default_rng(0)
    tried = np.hstack([rng.integers(4, size=(30, 5)), rng.integers(3, size=(30, 5))])
    candidates = np.array([[0] * 5 + [each] * 4 + [0] for each in (1, 3, 2)])
    threes = (tried == 3).sum(axis=1)
    assert most_promising([4] * 10, tried, threes, candidates) == 1
    assert most_promising([4] * 10, tried, -threes, candidates) != 1


def test_a_grid_needs_lists(wide):
    with pytest.raises(ConfigError, match="list of values for 'learning_rate'"):
        propose(wide, "grid", 1)


CLEAN = """p:arch_seq,p:learning_rate,p:optimizer,objective
"[0, 1, 2, 3, 4, 0, 1, 2]",0.001,sgd,0.5
"[4, 4, 4, 4, 4, 4, 4, 4]",7.5,adam,0.75
"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffMy results\r\n\r\n" + CLEAN.upper().replace("\n", "\r\n\r\n"),
        CLEAN.replace(", ", "!")
        .replace(",", ";")
        .replace(".", ",")
        .replace("!", ", ")
        .replace('"', ""),
    ],
)
def test_old_results_are_read_as_people_save_them(wide, tmp_path, text):
    (tmp_path / "results.csv").write_bytes(text.encode())
    first, second = best_candidates(tmp_path / "results.csv", wide)
    assert first == {f"arch_000{position}": 4 for position in range(8)} | {"optimizer": "adam"}
    assert (second["arch_0003"], second["learning_rate"], second["optimizer"]) == (3, 0.001, "sgd")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("arch_seq", "layers"), "no column 'p:arch_seq'"),
        (CLEAN.replace("[4, ", "["), "line 3, is not of this space"),
        (CLEAN.replace("0.5", "F").replace("0.75", "F"), "no row with a number"),
    ],
)
def test_other_files_are_refused(wide, tmp_path, text, message):
    (tmp_path / "results.csv").write_text(text)
    with pytest.raises((ConfigError, DataError), match=message):
        best_candidates(tmp_path / "results.csv", wide)


def test_a_grid_passes_over_decisions_that_are_not_active():
    problem = Problem()
    problem.load_data(problems.regression)
    depth = problem.add_hyperparameter((1, 8), "depth")
    problem.search_space("nasrun.search_spaces.FeedForwardSpace", num_layers=depth)
    depths = [len(config["arch_seq"]) for config in propose(problem, "grid", 20)]
    assert depths == [1] + [2] * 11 + [3] * 8  # the first decision turns slowest
