"""What the commands print."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nasrun.artifacts.files import write_text
from nasrun.artifacts.result_files import NOTES, as_text
from nasrun.result import Result, series_of

if TYPE_CHECKING:
    from nasrun.drivers.search.run import SearchResult
    from nasrun.table_problem import TableProblem


def of_trial(result: Result) -> Iterator[str]:
    yield f"status: {result.status}\narch_seq: {result.arch_seq}\nseed: {result.seed}"
    if result.best_epoch:
        series = series_of(result.history)
        at_best = {name: each[result.best_epoch - 1] for name, each in series.items()}
        yield f"best epoch: {result.best_epoch}  {_listed(at_best)}"
    if result.test:
        yield f"test:  {_listed(result.test)}"


def of_search(found: "SearchResult", searched: Sequence[str]) -> Iterator[str]:
    best = found.best
    yield f"Best objective: {best.objective:.6g}\narch_seq: {best.arch_seq}"
    for name in searched:
        if name in best.hyperparameters:
            yield f"{name}: {best.hyperparameters[name]}"
    if best.test:
        yield f"test:  {_listed(best.test)}"
    yield f"Report: {found.directory / 'report.html'}\nModel: {best.directory}"


def report_test(table: "TableProblem", found: "SearchResult") -> str:
    """Score the best model on a table's test rows. Put that in the report, and return it."""
    from nasrun.report.page import write_report

    score, baseline = table.test_score(found.best_model()), table.baseline_score()
    # It names the trial, because a resumed search may find a better one and then be interrupted.
    trial = (found.best.directory or found.directory).name
    verdict = (
        f"Test {table.metric} of trial {trial}: {score:.4f}, "
        f"against {baseline:.4f} for a linear model."
    )
    write_text(found.directory / NOTES, "\n".join([verdict, *table.notes, ""]))
    write_report(found.directory)
    return verdict


def as_csv(names: list[str], predictions: Any) -> str:
    """Return a column for each target, or numbered ones for a wide one, safe in a spreadsheet."""
    import pandas as pd

    frames = []
    for name, values in zip(names, predictions if len(names) > 1 else [predictions], strict=True):
        frame = pd.DataFrame(values.reshape(len(values), -1))
        columns = [name] if frame.shape[1] == 1 else [f"{name}_{column}" for column in frame]
        frame = frame.map(as_text) if values.dtype.kind == "U" else frame
        frames.append(frame.set_axis([*map(as_text, columns)], axis=1))
    return pd.concat(frames, axis=1).to_csv(index=False, lineterminator="\n", float_format="%.9g")


def _listed(values: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.5g}" for name, value in values.items())
