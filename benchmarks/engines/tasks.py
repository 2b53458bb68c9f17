"""What a request asks for, in the words that nasrun and DeepHyper 0.7 share."""

import functools
import random
from typing import Any

import numpy as np

Request = dict[str, Any]
_TWO_OUTPUTS = ("SupervisedRegAutoEncoderSpace", "TwoByTwo")


@functools.lru_cache(1)
def load(path: str) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    with np.load(path) as data:
        return (data["x_train"], data["y_train"]), (data["x_valid"], data["y_valid"])


def arrays(request: Request) -> tuple[tuple[Any, Any], ...]:
    """Return the training and the validation data, as the request's space needs them."""

    def arranged(x: np.ndarray, y: np.ndarray) -> tuple[Any, Any]:
        inputs = np.split(x, 2, axis=1) if request["space"] == "TwoByTwo" else x
        return inputs, [x, y] if request["space"] in _TWO_OUTPUTS else y

    return tuple(arranged(*split) for split in load(request["data"]))


def is_regression(request: Request) -> bool:
    return load(request["data"])[0][1].shape[1] == 1


def loss_of(request: Request) -> str:
    return "mse" if is_regression(request) else "categorical_crossentropy"


def metrics_of(request: Request) -> list[str]:
    return ["mse" if is_regression(request) else "acc", *request["metrics"]]


def objective_of(request: Request) -> str:
    prefix = "output_1_" if request["space"] in _TWO_OUTPUTS else ""
    return f"-val_{prefix}mse" if is_regression(request) else "val_acc"


def score_of(request: Request, objective: float) -> float:
    """Return the accuracy, or R²."""
    variance = float(load(request["data"])[1][1].var())
    return 1 + objective / variance if is_regression(request) else objective


def space_options(request: Request) -> dict[str, Any]:
    return request["options"] | ({} if is_regression(request) else {"regression": False})


def build_space(cls: type, request: Request) -> Any:
    shapes = [
        [each.shape[1:] for each in side] if isinstance(side, list) else side.shape[1:]
        for side in arrays(request)[0]
    ]
    return cls(*shapes, **space_options(request)).build()


def draw_arch_seq(space: Any, request: Request) -> list[int]:
    rng = random.Random(request["seed"])
    return [rng.randint(*bounds) for bounds in space.choices()]


def build_and_sample(cls: type, request: Request) -> None:
    space = build_space(cls, request)
    space.sample(draw_arch_seq(space, request))


def declare(
    problem: Any, space: Any, request: Request, loader: Any = arrays, pick: str = ""
) -> Any:
    """Declare a request's problem."""
    problem.load_data(loader, request={key: request[key] for key in request if key != "seed"})
    problem.search_space(space, **space_options(request))
    problem.hyperparameters(**{"verbose": 0, "optimizer": "adam"} | request["hyperparameters"])
    problem.loss(loss_of(request))
    problem.metrics(metrics_of(request))
    problem.objective(objective_of(request) + pick)
    return problem


def config_of(problem: Any, space: type, request: Request, loader: Any = arrays) -> dict[str, Any]:
    declare(problem, space, request, loader)
    arch_seq = draw_arch_seq(build_space(space, request), request)
    config = dict(problem.gen_config(arch_seq, []), seed=request["seed"])
    return config | ({"log_dir": request["folder"]} if request.get("extra") == "log_dir" else {})
