"""The commands. Each imports what it needs, so that `--help` answers at once."""

import atexit
import contextlib
import gc
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from nasrun._tf.startup import import_tensorflow
from nasrun.errors import ConfigError, DataError, NasrunError

app = typer.Typer(
    help="Train and search neural architectures.\n\nThe exit code is 0 on success, 1 if the trial "
    "or the search fails, 2 for a mistake in the command, config or data, and 130 on Ctrl-C.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_OF_A_TABLE = ("task", "group", "time", "text", "ignore", "decimal", "day_first")
_OF_A_SEARCH = (
    *("trials", "seconds", "algorithm", "prune", "keep", "resume", "seed", "warm_start"),
    *("workers", "backend", "cpus", "gpus", "processes"),
)
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting, as in num_epochs=5 or search_space.kwargs.num_layers=3.",
    ),
]
DecimalMark = Annotated[str | None, typer.Option(help="The table's decimal mark, if unclear.")]
DayFirst = Annotated[
    bool | None,
    typer.Option("--day-first/--month-first", help="How to read 01/02/2024, if unclear."),
]


@app.command()
def run(
    config: Annotated[Path, typer.Argument(help="A config, as YAML or JSON.")],
    overrides: Overrides = None,
    fom: Annotated[
        str | None, typer.Option(help="Print this recorded value instead, such as val_loss.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the config's trial.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Train from the start, and keep no file.")
    ] = False,
    processes: Annotated[
        int | None, typer.Option(help="Train in this many processes on this machine.")
    ] = None,
) -> None:
    """Evaluate one config. The last line is 'FoM: <objective>', where higher is better."""
    with _reporting_errors(), contextlib.ExitStack() as stack:
        from nasrun._util.description import as_data
        from nasrun.artifacts.files import strict
        from nasrun.cli import output
        from nasrun.cli.config_files import read_config

        if dry_run:  # callbacks that write must still have a folder
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            overrides = [*(overrides or []), f"log_dir={json.dumps(scratch)}"]
        settings = read_config(config, overrides or [])
        settings["resume"] = settings.get("resume") or resume
        if processes is not None:
            from nasrun.cli.launcher import launch

            flags = [f"--set={each}" for each in [*(overrides or []), "strategy=multi_worker"]]
            flags += [f"--fom={fom}"] * bool(fom) + ["--json"] * as_json + ["--resume"] * resume
            command = [sys.executable, "-m", "nasrun", "run", str(config.absolute()), *flags]
            raise typer.Exit(launch(command, processes))
        import_tensorflow()
        from nasrun.cli.figure_of_merit import FigureOfMerit
        from nasrun.distribution.multi_worker import choose_ranks
        from nasrun.evaluation import evaluate

        figure = FigureOfMerit(settings, fom) if fom else None
        with contextlib.redirect_stdout(sys.stderr):  # what users' code prints is not the answer
            result = evaluate(settings)
        value = figure.of(result) if figure else result.objective
    if not choose_ranks(str(settings.get("strategy"))).is_chief:
        return
    if as_json:
        print(json.dumps(strict(as_data(vars(result)) | {"history": result.history, "fom": value})))
    else:
        print(*output.of_trial(result), f"FoM: {value}", sep="\n")
    raise typer.Exit(result.status != "ok")


@app.command()
def search(
    context: typer.Context,
    problem: Annotated[
        Path, typer.Argument(help="A table (CSV, xlsx, Parquet), a script with a Problem, or YAML.")
    ],
    target: Annotated[str | None, typer.Option(help="The table's column to predict.")] = None,
    trials: Annotated[int | None, typer.Option(help="The most candidates to train.")] = None,
    seconds: Annotated[float | None, typer.Option(help="The most time to take.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder for the results.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the search in --out.")
    ] = False,
    overrides: Overrides = None,
    algorithm: Annotated[
        str | None,
        typer.Option(help="guided (default), random, grid, tpe, evolution or agebo."),
    ] = None,
    prune: Annotated[
        bool | None,
        typer.Option("--prune/--no-prune", help="Stop poor trials early; on, except for a grid."),
    ] = None,
    workers: Annotated[int | None, typer.Option(help="By default, one a GPU or core.")] = None,
    backend: Annotated[str, typer.Option(help="local, or ray for a running cluster.")] = "local",
    cpus: Annotated[int | None, typer.Option(help="With Ray, those of each process.")] = None,
    gpus: Annotated[float | None, typer.Option(help="With Ray, those of each process.")] = None,
    processes: Annotated[
        int | None, typer.Option(help="With Ray, how many train each trial together.")
    ] = None,
    keep: Annotated[int | None, typer.Option(help="How many models to keep; by default 5.")] = None,
    seed: Annotated[int | None, typer.Option(help="By default, the problem's.")] = None,
    warm_start: Annotated[
        Path | None, typer.Option(help="An old results.csv, whose best are trained first.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="regression or classification, if the guess is wrong.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="Keep rows equal in this column in one split.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="Test on the latest rows by this column.")
    ] = None,
    text: Annotated[list[str] | None, typer.Option(help="Read this column as categories.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="Do not use this column.")] = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
) -> None:
    """Search for the best network for a table or a problem. Give --trials, --seconds, or both."""
    with _reporting_errors():
        from nasrun.cli import output
        from nasrun.cli.config_files import read_problem, with_overrides
        from nasrun.drivers.search import run as searching
        from nasrun.table_problem import problem_from_table

        given = {name: each for name, each in context.params.items() if each not in (None, (), [])}
        reading = {name: given[name] for name in _OF_A_TABLE if name in given}
        table = None
        if target is not None:
            table = problem_from_table(problem, target, **reading, seed=seed or 0)
            print(*table.notes, sep="\n", flush=True)
        elif reading:
            raise ConfigError("The options for reading a table need its --target.")
        elsewhere = ["log_dir=null"] if out else []  # so that its variables need not be set
        declared = with_overrides(table or read_problem(problem, elsewhere), overrides or [])
        options = {name: given[name] for name in _OF_A_SEARCH if name in given}
        options |= {"log_dir": out or declared.space.get("log_dir"), "report": table is None}
        found = searching.search(declared, **options)  # a table's report waits for its test score
        print(*output.of_search(found, declared.hyperparameter_names), sep="\n", flush=True)
        if table is not None:
            print(output.report_test(table, found))


@app.command()
def predict(
    directory: Annotated[Path, typer.Argument(help="The folder of a search or a trial.")],
    table: Annotated[Path, typer.Argument(help="A CSV, xlsx or Parquet file.")],
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
) -> None:
    """Print a prediction for each row of a table, as CSV. Columns are matched by name."""
    with _reporting_errors():
        import_tensorflow()
        from nasrun.cli.output import as_csv
        from nasrun.inference.stored_model import load_model

        model = load_model(directory)
        predictions = model.predict(table, decimal=decimal, day_first=day_first)
        sys.stdout.write(as_csv(model.target_names, predictions))


@app.command()
def report(directory: Annotated[Path, typer.Argument(help="The folder of a search.")]) -> None:
    """Write report.html for a search, also while it runs, and print its path."""
    with _reporting_errors():
        from nasrun.report.page import write_report

        print(write_report(directory))


@app.command()
def check() -> None:
    """Train small networks with nasrun and with Keras's fit, and compare results and speed."""
    with _reporting_errors():
        import_tensorflow()
        from nasrun.cli.check import check_installation

        check_installation()


@contextlib.contextmanager
def _reporting_errors() -> Iterator[None]:
    atexit.register(gc.freeze)  # or the exit would take seconds to collect TensorFlow's objects
    try:
        yield
    except NasrunError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, ConfigError | DataError) else 1) from error
    except KeyboardInterrupt:
        print("Interrupted. What was saved can go on with --resume.", file=sys.stderr)
        raise typer.Exit(130) from None
