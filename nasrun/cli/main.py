"""The commands. Each imports what it needs, so that `--help` answers at once."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from nasrun.errors import ConfigError, DataError, NasrunError
from nasrun.quiet import import_quietly

app = typer.Typer(
    help="Train and search neural architectures.\n\nThe exit code is 0 on success, 1 if the trial "
    "or the search fails, 2 for a mistake in the command, config or data, and 130 on Ctrl-C.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting, as in num_epochs=5 or search_space.kwargs.num_layers=3.",
    ),
]


@app.command()
def run(
    config: Annotated[Path, typer.Argument(help="A config, as YAML or JSON.")],
    overrides: Overrides = None,
    fom: Annotated[
        str | None, typer.Option(help="Print this recorded value instead, such as val_loss.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the config's trial.")] = False,
) -> None:
    """Evaluate one config. The last line is 'FoM: <objective>', where higher is better."""
    with _reporting_errors():
        from nasrun.artifacts.files import strict
        from nasrun.cli.files import read_config
        from nasrun.description import as_data

        settings = read_config(config, overrides or []) | ({"resume": True} if resume else {})
        evaluate = import_quietly("nasrun.evaluation").evaluate
        from nasrun.cli.figure_of_merit import FigureOfMerit

        figure = FigureOfMerit(settings, fom) if fom else None
        with contextlib.redirect_stdout(sys.stderr):  # what users' code prints is not the answer
            result = evaluate(settings)
        value = figure.of(result) if figure else result.objective
    if as_json:
        print(json.dumps(strict(as_data(vars(result)) | {"history": result.history, "fom": value})))
    else:
        print(f"status: {result.status}\narch_seq: {result.arch_seq}\nseed: {result.seed}")
        print(f"FoM: {value}")
    raise typer.Exit(result.status != "ok")


@app.command()
def search(
    problem: Annotated[Path, typer.Argument(help="A script with a Problem, or YAML with ranges.")],
    trials: Annotated[int | None, typer.Option(help="The most candidates to train.")] = None,
    seconds: Annotated[float | None, typer.Option(help="The most time to take.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder for the results.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the search in --out.")] = False,
    overrides: Overrides = None,
    algorithm: Annotated[
        str | None, typer.Option(help="random, grid, tpe, evolution or agebo.")
    ] = None,
    prune: Annotated[bool, typer.Option(help="Stop unpromising trials early.")] = True,
    workers: Annotated[int | None, typer.Option(help="Processes; by default, all cores.")] = None,
    keep: Annotated[int, typer.Option(help="How many of the best models to keep.")] = 5,
    seed: Annotated[int | None, typer.Option(help="By default, the problem's.")] = None,
    warm_start: Annotated[
        Path | None, typer.Option(help="An old results.csv, whose best are trained first.")
    ] = None,
) -> None:
    """Search a problem's space. Give --trials, --seconds, or both."""
    with _reporting_errors():
        from nasrun.cli.files import read_problem
        from nasrun.drivers.builtin import algorithms, searching

        declared = read_problem(problem, overrides or [])
        import_quietly("tensorflow")
        found = searching.search(
            declared,
            trials,
            seconds,
            workers,
            algorithm or algorithms.DEFAULT,
            prune,
            keep,
            out or declared.space.get("log_dir"),
            resume,
            seed,
            warm_start=warm_start,
        )
    best = found.best
    print(f"Best objective: {best.objective:.6g}\narch_seq: {best.arch_seq}")
    for name in declared.hyperparameter_names:
        if name in best.hyperparameters:
            print(f"{name}: {best.hyperparameters[name]}")
    print(f"Results: {found.directory / 'results.csv'}\nModel: {best.directory}")


@contextlib.contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except NasrunError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, ConfigError | DataError) else 1) from error
    except KeyboardInterrupt:
        print("Interrupted. What was saved can go on with --resume.", file=sys.stderr)
        raise typer.Exit(130) from None
