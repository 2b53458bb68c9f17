import json

import ConfigSpace as cs
import keras
import numpy as np
import problems
import pytest
from problems import curves

from nasrun import ConfigError, Problem, evaluate
from nasrun.preprocessing import minmaxscaler, stdscaler
from nasrun.search_spaces import (
    DenseSkipCoSpace,
    FeedForwardSpace,
    OneLayerSpace,
    SearchSpace,
    VariableNode,
)


@pytest.fixture
def problem():
    made = Problem(seed=1)
    made.load_data("problems.regression")
    made.search_space("nasrun.search_spaces.DenseSkipCoSpace", num_layers=2)
    made.loss("mse")
    made.metrics(["r2"])
    made.objective("val_r2")
    return made


@pytest.mark.parametrize(
    ("value", "kind", "default"),
    [
        ((1, 9), cs.UniformIntegerHyperparameter, 5),
        ((1, 2.0), cs.UniformFloatHyperparameter, 1.5),
        ((1e-4, 1e-2, "log-uniform"), cs.UniformFloatHyperparameter, 1e-3),
        ([3, 1, 2.5], cs.OrdinalHyperparameter, 3),
        (["a", 1], cs.CategoricalHyperparameter, "a"),
        ([True, False], cs.CategoricalHyperparameter, True),
        ({"mu": 1, "sigma": 2}, cs.NormalIntegerHyperparameter, 1),
        ({"mu": 0.5, "sigma": 0.1}, cs.NormalFloatHyperparameter, 0.5),
        (cs.Float("x", (0, 4)), cs.UniformFloatHyperparameter, 2),
    ],
)
def test_each_form_of_range(value, kind, default):
    problem = Problem()
    assert type(problem.add_hyperparameter(value, "x")) is kind
    assert problem.default_hp_configuration == {"x": pytest.approx(default)}


@pytest.mark.parametrize(
    "value", [(9, 1), (0, 1, "log-uniform"), (1, 2, "log"), (1,), [], 3, ("a", "b")]
)
def test_a_bad_range_is_refused(value):
    with pytest.raises(ConfigError, match="Cannot search 'x'"):
        Problem().add_hyperparameter(value, "x")


def test_gen_config_takes_values_in_the_order_of_the_sorted_names(problem):
    problem.hyperparameters(num_epochs=1, batch_size=3)
    problem.add_hyperparameter(["mse", "mae"], "loss")
    problem.hyperparameters(learning_rate=problem.add_hyperparameter((1e-4, 1.0), "rate"))
    problem.add_hyperparameter((8, 64), "batch_size", default_value=9)
    assert problem.hyperparameter_names == ["batch_size", "loss", "rate"]
    assert problem.default_hp_configuration["batch_size"] == 9
    config = problem.gen_config(np.array([1, 0, 2, 1, 0]), [np.float64(16), np.str_("mae"), 0.5])
    config = json.loads(json.dumps(config))
    assert config["hyperparameters"] == {"num_epochs": 1, "batch_size": 16, "learning_rate": 0.5}
    assert (config["loss"], config["seed"]) == ("mae", 1)
    assert problem.extract_hp_values(config) == [16, "mae", 0.5]
    assert evaluate(config).hyperparameters["loss"] == "mae"
    for values, message in [([16], "a value for each"), ([0.5, "mae", 16], "not a value")]:
        with pytest.raises(ConfigError, match=message):
            problem.gen_config(None, values)


def test_space_is_an_independent_dict_to_fill_in(problem):
    problem.hyperparameters(callbacks={"EarlyStopping": {}})
    problem.add_hyperparameter((1e-4, 1e-2), "learning_rate")
    config = problem.space
    with pytest.raises(ConfigError, match=r"hyperparameters\.learning_rate is still a range"):
        evaluate(config)
    config["hyperparameters"]["learning_rate"] = 0.002
    config["hyperparameters"]["callbacks"]["EarlyStopping"]["patience"] = 3
    assert evaluate(config).learning_rate == 0.002
    assert problem.space["hyperparameters"]["callbacks"] == {"EarlyStopping": {}}


def test_a_point_of_the_configuration_space_becomes_a_config(problem):
    problem.add_hyperparameter((1e-4, 1e-2, "log-uniform"), "learning_rate")
    space = problem.configuration_space()
    decisions = [f"arch_000{position}" for position in range(5)]
    assert list(space) == [*decisions, "learning_rate"]
    assert [space[name].size for name in decisions] == [31, 2, 31, 2, 2]
    point = space.sample_configuration()
    result = evaluate(problem.to_config(point))
    assert result.arch_seq == [point[name] for name in decisions]
    assert result.learning_rate == point["learning_rate"]
    assert result.n_parameters == problem.get_keras_model(result.arch_seq).count_params()
    assert problem.configuration_space().sample_configuration() == point


def test_conditions_and_forbidden_clauses(problem):
    optimizer = problem.add_hyperparameter(["sgd", "rmsprop", "adam"], "optimizer")
    momentum = problem.add_hyperparameter((0.1, 0.9), "momentum")
    nesterov = problem.add_hyperparameter([True, False], "nesterov")
    skip = problem.configuration_space()["arch_0001"]
    problem.add_condition(cs.EqualsCondition(momentum, optimizer, "sgd"))
    problem.add_condition(cs.GreaterThanCondition(nesterov, momentum, 0.4))
    problem.add_forbidden_clause(
        cs.ForbiddenAndConjunction(
            cs.ForbiddenEqualsClause(optimizer, "adam"), cs.ForbiddenEqualsClause(skip, 1)
        )
    )
    space = problem.configuration_space()
    for point in space.sample_configuration(40):
        config = problem.to_config(point)
        settings = config["hyperparameters"]
        assert ("momentum" in settings) == (settings["optimizer"] == "sgd")
        assert ("nesterov" in settings) == (settings.get("momentum", 0) > 0.4)
        assert (settings["optimizer"], config["arch_seq"][1]) != ("adam", 1)
    filled = dict(space.get_default_configuration(), optimizer="rmsprop")
    assert problem.to_config(filled)["hyperparameters"] == {"optimizer": "rmsprop"}
    by_hand = problem.gen_config([0, 1, 0, 0, 0], [0.5, True, "rmsprop"])
    assert by_hand["hyperparameters"] == {"optimizer": "rmsprop"}
    with pytest.raises(ConfigError, match="ruled out"):
        problem.gen_config([0, 1, 0, 0, 0], [0.5, True, "adam"])
    with pytest.raises(ConfigError, match="ruled out"):
        problem.to_config(filled | {"optimizer": "adam", "arch_0001": 1})


def test_an_inactive_keyword_is_left_out_unless_it_is_required(problem):
    switch = problem.add_hyperparameter([False, True], "shuffle_data")
    rows, valid = (problem.add_hyperparameter((20, 40), name) for name in ("rows", "valid"))
    problem.load_data(
        lambda rows, valid=5: problems.regression(rows, valid), rows=rows, valid=valid
    )
    for child in (rows, valid):
        problem.add_condition(cs.EqualsCondition(child, switch, True))
    assert problem.gen_config(None, [21, False, 22])["load_data"]["kwargs"] == {"rows": 30}


@pytest.mark.parametrize("passed", [True, False])
def test_own_hyperparameters_reach_every_kind_of_user_code(problem, passed):
    seen = {}

    def load(rows=0):
        seen["rows"] = rows
        return problems.regression(rows)

    def space(inputs, outputs, width=0):
        seen["width"] = width
        return FeedForwardSpace(inputs, outputs, num_layers=1, num_units=(width, width + 1))

    def augment(inputs, outputs, noise=0):
        seen["noise"] = noise
        return inputs, outputs

    def loss(y_true, y_pred, power=0):
        seen["power"] = power
        return abs(y_true - y_pred) ** power

    class Note(keras.callbacks.Callback):
        def __init__(self, every=0):
            super().__init__()
            seen["every"] = every

    values = {"every": 5, "noise": 4, "power": 2, "rows": 30, "width": 7}
    ranges = {name: problem.add_hyperparameter((1, 50), name) for name in values}

    def keyword(name):
        return {name: ranges[name]} if passed else {}

    problem.load_data(load, **keyword("rows"))
    problem.search_space(space, **keyword("width"))
    problem.augment(augment, **keyword("noise"))
    problem.loss(loss, **keyword("power"))
    problem.hyperparameters(callbacks={Note: keyword("every")})
    result = evaluate(problem.to_config({"arch_0000": 1, **values}))
    assert (seen, result.n_parameters) == (values, 43)
    assert values.items() <= result.hyperparameters.items()


def test_a_searched_keyword_may_change_the_number_of_decisions(problem):
    problem.search_space(DenseSkipCoSpace, num_layers=problem.add_hyperparameter((1, 3), "depth"))
    problem.add_hyperparameter((0.0, 0.5), "dropout")
    lengths = set()
    for point in problem.configuration_space().sample_configuration(20):
        config = problem.to_config(point)
        assert len(config["arch_seq"]) == len(dict(point)) - 2 == {1: 2, 2: 5, 3: 9}[point["depth"]]
        lengths.add(len(config["arch_seq"]))
    assert lengths == {2, 5, 9}
    assert evaluate(config).status == "ok"


def test_a_searched_keyword_may_change_the_number_of_options(problem):
    last = problem.add_hyperparameter([3, 9], "last")
    problem.search_space(FeedForwardSpace, num_layers=1, num_units=(1, last))
    for value in (3, 9):
        points = [{"last": value, "arch_0000": index} for index in range(9)]
        assert {problem.to_config(point)["arch_seq"][0] for point in points} == set(range(value))


@pytest.mark.parametrize("name", ["colour", "momentum", "label_smoothing", "warmup_epochs"])
def test_a_searched_hyperparameter_that_nothing_uses_is_refused(problem, name):
    problem.add_hyperparameter([0, 1], name)
    with pytest.raises(ConfigError, match=f"Nothing uses the.* hyperparameter '{name}'"):
        evaluate(problem.gen_config())


def test_the_loss_cannot_be_the_objective_when_it_is_searched(problem):
    problem.loss(problem.add_hyperparameter(["mse", "mae"], "which"))
    problem.objective("-val_loss")
    with pytest.raises(ConfigError, match="the loss itself is searched"):
        evaluate(problem.gen_config())


def test_a_problem_keeps_its_own_copy_and_shows_itself(problem):
    metrics = ["r2"]
    problem.metrics(metrics)
    problem.penalty(failed=-5)
    problem.penalty(floor=-2)
    problem.limits(seconds=60)
    before = curves(evaluate(problem.gen_config()))
    metrics.append("nonsense")
    assert curves(evaluate(problem.gen_config())) == before
    for text in ("DenseSkipCoSpace(num_layers=2)", "{failed: -5, floor: -2}", "seconds: 60"):
        assert text in repr(problem)


def test_the_space_can_be_built_before_a_loss_is_declared():
    problem = Problem()
    problem.load_data(problems.regression)
    problem.search_space(FeedForwardSpace, num_layers=2)
    assert problem.build_search_space().choices() == [(0, 10), (0, 10)]


@pytest.mark.parametrize("searched", ["delta", "preprocessing", "head"])
def test_a_loss_whose_units_vary_cannot_be_the_objective(problem, searched):
    def heads(input_shape, output_shape):
        space, head = SearchSpace(input_shape, output_shape), VariableNode()
        head.add_op(problems.Dense(1))
        head.add_op(problems.Dense(1, "relu"))
        space.connect(space.input_nodes[0], head)
        return space

    problem.loss("huber")
    problem.preprocessing(stdscaler)
    problem.objective("-val_loss")
    assert evaluate(problem.gen_config()).status == "ok"
    if searched == "delta":
        problem.add_hyperparameter((0.1, 9.0), "delta")
    elif searched == "head":
        problem.search_space(heads)
    else:
        problem.preprocessing(problem.add_hyperparameter([stdscaler, minmaxscaler], "scaler"))
    with pytest.raises(ConfigError, match="cannot be compared"):
        evaluate(problem.gen_config())


def test_a_searched_rate_that_a_warmup_callback_overrides_is_refused(problem):
    problem.add_hyperparameter((1e-4, 0.1), "learning_rate")
    warmup = {"n_replicas": 2, "initial_lr": 0.01}
    problem.hyperparameters(callbacks={"LearningRateWarmupCallback": warmup})
    with pytest.raises(ConfigError, match="initial_lr"):
        evaluate(problem.gen_config())


def test_a_searched_loader_may_change_the_decisions(problem):
    def load(inputs):
        return [([x] * inputs, y) for x, y in problems.regression()]

    problem.load_data(load, inputs=problem.add_hyperparameter((1, 3), "inputs"))
    problem.search_space(OneLayerSpace)
    for point in problem.configuration_space().sample_configuration(9):
        assert len(problem.to_config(point)["arch_seq"]) == point["inputs"]


def test_rounded_and_whole_floats_from_drivers_are_understood(problem):
    problem.add_hyperparameter((1e-4, 0.1), "learning_rate")
    problem.add_hyperparameter([0.001, 0.01], "epsilon")
    config = problem.gen_config(None, np.array([0.01, 0.1], "float32"))
    assert config["hyperparameters"] == {"epsilon": 0.01, "learning_rate": 0.1}
    config["search_space"]["kwargs"]["num_layers"] = 1.0
    assert len(evaluate(config).arch_seq) == 2


def test_a_space_that_passes_its_keywords_on_gets_the_seed(problem):
    class Own(FeedForwardSpace):
        def __init__(self, input_shape, output_shape, **kwargs):
            super().__init__(input_shape, output_shape, **kwargs)

    problem.search_space(Own)
    assert problem.build_search_space(seed=42).seed == 42


def test_a_model_is_built_for_given_values_of_the_searched_keywords():
    problem = Problem()
    problem.load_data(problems.regression)
    depth = problem.add_hyperparameter((1, 3), "depth", 1)
    problem.search_space(FeedForwardSpace, num_layers=depth, num_units=(8, 9))
    assert problem.get_keras_model([1, 1], {"depth": 2}).count_params() == 5 * 8 + 9 * 8 + 9


def test_a_searched_keyword_of_the_loader_costs_no_load_where_shapes_decide_nothing():
    loads = []
    problem = Problem()
    rows = problem.add_hyperparameter((40, 50), "rows")
    problem.load_data(lambda rows: loads.append(rows) or problems.regression(rows), rows=rows)
    problem.search_space("nasrun.search_spaces.OneLayerSpace")
    problem.loss("huber")
    problem.add_hyperparameter((0.0, 2.0), "delta")  # Keras refuses 0
    assert sorted(problem.configuration_space()) == ["arch_0000", "delta", "rows"]
    assert loads == [45]
