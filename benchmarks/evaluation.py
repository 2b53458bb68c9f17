"""Times whole evaluations of the same random networks in nasrun, DeepHyper 0.7 and Keras `fit`.

Usage: make benchmark, or python benchmarks/evaluation.py --help
"""

import argparse
import contextlib
import random
import statistics
import subprocess
from typing import Any

from engines.serving import options_at_each_decision
from peers import ENVIRONMENTS, HERE, Engine, python_of

ENGINES = {"nasrun": "nasrun", "deephyper": "DeepHyper 0.7", "keras": "tuned Keras `fit`"}
IS_REGRESSION = {"digits": False, "diamonds": True}
LAYERS = 10
HYPERPARAMETERS = {"batch_size": 256, "learning_rate": 1e-3, "num_epochs": 20}


def random_arch_seq(rng: random.Random) -> list[int]:
    return [rng.randrange(options) for options in options_at_each_decision(LAYERS)]


def measure(data: str, names: list[str], count: int, seed: int) -> None:
    """Let the engines take turns on each network, and print a row for each engine."""
    rng, turns = random.Random(seed), random.Random(0)
    answers: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    with contextlib.ExitStack() as stack:
        engines = [stack.enter_context(Engine(name)) for name in names]
        for trial in range(count):
            request = {
                "data": str(ENVIRONMENTS / f"{data}.npz"),
                "regression": IS_REGRESSION[data],
                "num_layers": LAYERS,
                "hyperparameters": HYPERPARAMETERS,
                "arch_seq": random_arch_seq(rng),
                "seed": trial + 1,
            }
            for engine in turns.sample(engines, len(engines)):
                answers[engine.name].append(engine.ask(request))
    totals = {name: sum(answer["seconds"] for answer in answers[name]) for name in names}
    for engine in engines:
        own = answers[engine.name]
        print(
            f"| {data} | {ENGINES[engine.name]} | {totals[engine.name] / count:.2f} "
            f"| {totals[engine.name] / totals[names[0]]:.1f} "
            f"| {statistics.median(answer['score'] for answer in own):.4f} "
            f"| {own[-1]['peak_mb']:.0f} | {max(answer['private_mb'] for answer in own):.0f} "
            f"| {engine.start_seconds:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=IS_REGRESSION, default=list(IS_REGRESSION))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--networks", type=int, default=16)
    parser.add_argument("--seed", type=int, default=2027, help="chooses the networks")
    options = parser.parse_args()
    for name in options.engines:
        python_of(name)
    subprocess.run([python_of("data"), HERE / "datasets.py", ENVIRONMENTS], check=True)
    print(
        "| data | engine | seconds each | time / nasrun's | median score | peak MB | private MB "
        "| import seconds |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    for data in options.data:
        measure(data, options.engines, options.networks, options.seed)


if __name__ == "__main__":
    main()
