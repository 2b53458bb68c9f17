"""Times this checkout against an earlier commit, turn about, on rows of `evaluation.py`.

Usage: python benchmarks/regressions.py --help
"""

import argparse
import contextlib
import io
import re
import statistics
import subprocess
import tarfile
import tempfile
import zlib

from cases import CASES, Case, case
from evaluation import from_cold, request_of
from peers import HERE, Engine

SIZES = r"dense: .* x \d.*, batch|ConvSpace: .* batch (32|128)"


def compare(row: Case, engines: dict[str, Engine], rounds: int) -> float:
    """Print a row, given an engine for each source. Return how many times as fast it has become."""
    answers: dict[str, list[dict[str, float]]] = {source: [] for source in engines}
    for turn in range(rounds):
        # Each round has a network of its own, so that no trace is used again.
        request = request_of(row, 0) | {"seed": zlib.crc32(f"{row.label} {turn}".encode()) // 2}
        for source, engine in [*engines.items()][:: (-1) ** turn]:
            answer = from_cold("nasrun", request, source) if row.is_cold else engine.ask(request)
            answers[source].append(answer)
    pairs = list(zip(*answers.values(), strict=True))
    ratio = statistics.median(old["seconds"] / new["seconds"] for new, old in pairs)
    gap = max(abs(new["score"] - old["score"]) for new, old in pairs)
    seconds, peaks = (
        " / ".join(format(statistics.median(a[key] for a in own), form) for own in answers.values())
        for key, form in (("seconds", ".2f"), ("peak_mb", ".0f"))
    )
    print(f"| {row.label} | {seconds} | {ratio:.2f} | {gap:.1g} | {peaks} |", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--only", default=SIZES, help="a pattern that 'group: label' must hold")
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    archive = subprocess.check_output(["git", "archive", options.commit], cwd=HERE.parent)
    with contextlib.ExitStack() as stack:
        earlier = stack.enter_context(tempfile.TemporaryDirectory())
        tarfile.open(fileobj=io.BytesIO(archive)).extractall(earlier, filter="data")
        engines = {source: Engine("nasrun", source=source) for source in ("", earlier)}
        for engine in map(stack.enter_context, engines.values()):
            engine.ask(request_of(case("", "", data="classes-500-10", num_epochs=1), 0))
        print("| case | seconds, now / before | ratio | largest gap in score | peak MB |")
        print("|---|--:|--:|--:|--:|")
        rows = [row for row in CASES if re.search(options.only, f"{row.group}: {row.label}")]
        ratios = [compare(row, engines, options.rounds) for row in rows]
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
