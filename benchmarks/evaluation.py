"""Times nasrun, DeepHyper 0.7 and a tuned Keras `fit` on the same networks, and prints one table.

Usage: make benchmark, or python benchmarks/evaluation.py --help
"""

import argparse
import collections
import contextlib
import random
import re
import statistics
import time
import zlib
from typing import Any

from cases import ALL, CASES, Case, case
from memory import MemorySampler
from peers import Engine, prepared_data, python_of

Answers = dict[str, dict[str, Any]]
PEERS = {"deephyper": "DeepHyper", "keras": "fit"}


def request_of(row: Case, seed: int) -> dict[str, Any]:
    """Each row has a network of its own, unless it shares a seed with another."""
    own = zlib.crc32(f"{seed} {row.request.get('seed', row.label)}".encode()) // 2
    return row.request | {"data": prepared_data(row.request["data"]), "seed": own}


def from_cold(name: str, request: dict[str, Any], source: str = "") -> dict[str, Any]:
    started = time.perf_counter()
    with (
        Engine(name, request.get("extra") == "Ray Tune", source) as engine,
        MemorySampler(2, engine.pid) as memory,
    ):
        answer = engine.ask(request)
        seconds = time.perf_counter() - started
    return answer | {"seconds": seconds, "peak_mb": max(answer["peak_mb"], memory.peak_mb)}


def print_row(row: Case, answers: Answers) -> None:
    def each(key: str, form: str) -> list[str]:
        values = [answers.get(name, {}).get(key) for name in ALL]
        return ["-" if value is None else format(value, form) for value in values]

    ratios = [f"{ratio(answers, name):.1f}" if name in answers else "-" for name in PEERS]
    label = row.label if row.group == "dense" else f"{row.group}: {row.label}"
    together = (" / ".join(each(*column)) for column in (("score", ".3f"), ("peak_mb", ".0f")))
    print("|", " | ".join([label, *each("seconds", ".2f"), *ratios, *together]), "|", flush=True)


def ratio(answers: Answers, peer: str) -> float:
    return answers[peer]["seconds"] / answers["nasrun"]["seconds"]


def measure(rows: list[Case], names: list[str], seed: int) -> None:
    """Let the engines take turns on each row."""
    turns, ratios = random.Random(0), collections.defaultdict(list)
    with contextlib.ExitStack() as stack:
        warm = {name: stack.enter_context(Engine(name)) for name in names}
        for engine in warm.values():
            engine.ask(request_of(case("", "", data="classes-500-10", num_epochs=1), seed))
        for row in rows:
            request, taking_part = request_of(row, seed), [n for n in row.engines if n in names]
            answers = {
                name: from_cold(name, request) if row.is_cold else warm[name].ask(request)
                for name in turns.sample(taking_part, len(taking_part))
            }
            print_row(row, answers)
            for peer in answers.keys() & PEERS.keys():
                ratios[row.group, PEERS[peer]].append(ratio(answers, peer))
    print("\n| rows | peer | count | geometric mean | lowest |\n|---|---|--:|--:|--:|")
    for (group, peer), own in sorted(ratios.items()):
        mean = statistics.geometric_mean(own)
        print(f"| {group} | {peer} | {len(own)} | {mean:.1f} | {min(own):.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern that 'group: label' must hold")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seed", type=int, default=2027, help="chooses the networks")
    options = parser.parse_args()
    names = ["nasrun", *options.peers]
    for name in names:
        python_of(name)
    print(
        "| case | seconds, nasrun | DeepHyper | `fit` | ratio, DeepHyper | `fit` | scores "
        "| peak MB |\n|---|" + "--:|" * 7
    )
    rows = [row for row in CASES if re.search(options.only, f"{row.group}: {row.label}")]
    measure(rows, names, options.seed)


if __name__ == "__main__":
    main()
