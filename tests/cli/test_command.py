"""The installed command, on the manual's own files."""

import gc
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from houses import houses
from mishaps import ENVIRONMENT
from sklearn.metrics import r2_score
from typer.testing import CliRunner

from nasrun import evaluate
from nasrun.cli.config_files import read_config
from nasrun.cli.main import app

MANUAL = (Path(__file__).parents[2] / "docs/command.md").read_text()
CONFIG, RANGES = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mydata.py").write_text(
        "import problems\ndef load():\n    print('loading')\n    return problems.regression()"
    )
    Path("config.yaml").write_text(CONFIG)
    yield tmp_path
    gc.unfreeze()  # the command takes the process for its own


def installed(*arguments):
    environment = {name: value for name, value in ENVIRONMENT.items() if name[:3] != "TF_"}
    command = [Path(sys.executable).with_name("nasrun"), *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_run_ends_with_the_objective_and_makes_no_noise():
    done = installed("run", "config.yaml")
    objective = evaluate(read_config(Path("config.yaml"), [])).objective
    assert (done.returncode, done.stderr) == (0, "loading\n")
    assert done.stdout.splitlines()[-1] == f"FoM: {objective}"


def test_help_imports_no_heavy_library():
    script = "import sys, nasrun.cli.main; print({'numpy', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert "--fom" in installed("run", "--help").stdout


def test_json_fom_and_overrides():
    changes = ["num_epochs=3", "search_space.kwargs.num_layers=1", "arch_seq=[8, 1]"]
    arguments = [part for change in changes for part in ("--set", change)]
    result = json.loads(invoke("run", "config.yaml", "--json", *arguments).stdout)
    assert (result["arch_seq"], result["learning_rate"], len(result["history"]["r2"])) == (
        [8, 1],
        0.003,
        3,
    )
    last = invoke("run", "config.yaml", "--fom", "val_loss", *arguments).stdout.splitlines()[-1]
    assert last == f"FoM: {result['history']['val_loss'][result['best_epoch'] - 1]}"


@pytest.mark.parametrize(("options", "fom"), [([], "-10.0"), (["--fom", "val_loss"], "inf")])
def test_a_failed_trial_gives_the_worst_figure_and_exit_code_one(options, fom):
    done = invoke("run", "config.yaml", "--set", "limits.parameters=1", *options)
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (1, f"FoM: {fom}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.yaml"], "missing.yaml"),
        (["run", "mydata.py"], "Cannot read mydata.py"),
        (["run", "config.yaml", "--set", "num_epoch=3"], "Did you mean 'num_epochs'"),
        (["run", "config.yaml", "--set", "num_epochs"], "key=value"),
        (["run", "config.yaml", "--set", "loss.delta=1"], "has no keys"),
        (["run", "config.yaml", "--fom", "val_los"], "Did you mean 'val_loss'"),
        (["run", "config.yaml", "--resume"], "log_dir"),
        (["search", "config.yaml"], "needs a budget"),
        (["search", "mydata.py", "--trials", "1"], "must make a nasrun.Problem"),
        (["search", "data.txt", "--trials", "1"], ".py, .yaml or .json"),
    ],
)
def test_a_mistake_is_one_message_and_exit_code_two(arguments, message):
    done = invoke(*arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_a_config_saved_on_windows_is_the_same_config(suffix, encoding):
    expected = read_config(Path("config.yaml"), [])
    text = CONFIG if suffix == "yaml" else json.dumps(expected, indent="\t")
    Path(f"saved.{suffix}").write_text(text, encoding, newline="\r\n")
    assert read_config(Path(f"saved.{suffix}"), []) == expected
    assert expected["hyperparameters"]["learning_rate"] == 0.003


@pytest.mark.usefixtures("warm_worker")
def test_a_search_of_a_config_with_ranges_can_be_resumed():
    Path("problem.yaml").write_text(CONFIG + RANGES)
    arguments = [
        "search",
        "problem.yaml",
        "--out",
        "runs/a",
        "--workers",
        "1",
        "--set",
        "optimizer=sgd",
    ]
    first = installed(*arguments, "--trials", "2")
    assert first.returncode == 0
    assert not re.search("tensorflow|oneDNN|absl", first.stderr, re.IGNORECASE)
    assert invoke(*arguments, "--trials", "3").exit_code == 2
    done = invoke(*arguments, "--trials", "3", "--resume")
    table = pd.read_csv("runs/a/results.csv")
    assert [name for name in table if name[:2] == "p:"] == ["p:arch_seq", "p:learning_rate"]
    assert table["p:learning_rate"].nunique() == 3
    assert f"Best objective: {table[table['m:status'] == 'ok'].objective.max():.6g}" in done.stdout


@pytest.mark.usefixtures("warm_worker")
def test_a_search_of_a_script_keeps_its_conditions_and_functions():
    Path("problem.py").write_text(
        "import problems, searches\n"
        "def load(): return problems.regression()\n"
        "problem = searches.small_problem(load)\n"
    )
    options = ["--trials", "3", "--algorithm", "grid", "--set", "num_epochs=2"]
    assert invoke("search", "problem.py", *options, "--workers", "1").exit_code == 0
    table = pd.read_csv("nasrun-runs/1/results.csv")
    assert table["p:momentum"].notna().tolist() == [False, True, True]
    assert table["m:epochs"].tolist() == [2, 2, 2]


@pytest.mark.usefixtures("warm_worker")
def test_from_a_table_to_predictions_and_a_report():
    table = houses(400)
    table.to_csv("houses.csv", index=False, sep=";", decimal=",")
    options = ["--trials", "2", "--workers", "1", "--out", "a"]
    lines = invoke("search", "houses.csv", "--target", "price", *options).stdout.splitlines()
    score, baseline = map(float, re.findall(r"\d\.\d+", lines[-1]))
    assert (lines[0], score > baseline > 0.7) == ("price is a regression.", True)
    new = table.drop(columns=["price", "id"]).iloc[:, ::-1].rename(columns=str.upper)
    new.loc[0, "<SCRIPT>"] = "never seen"
    new.to_csv("new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(invoke("predict", "a", "new.csv").stdout))
    assert list(predicted) == ["price"]
    assert r2_score(table.price[1:], predicted.price[1:]) > 0.9
    new[:1].assign(SOLD="01/02/2021").to_csv("new.csv", index=False)
    assert "--day-first" in invoke("predict", "a", "new.csv").stderr
    settled = invoke("predict", "a", "new.csv", "--day-first").stdout
    new[:1].assign(SOLD="2021-02-01").to_csv("new.csv", index=False)
    assert settled == invoke("predict", "a", "new.csv").stdout != ""
    new.drop(columns="AREA").to_csv("new.csv", index=False)
    assert "no column 'area'" in invoke("predict", "a", "new.csv").stderr
    report = Path("a/report.html").read_text()
    assert lines[0] in report
    assert lines[-1] in report
    Path("a/report.html").unlink()
    assert lines[-1] in Path(invoke("report", "a").stdout.strip()).read_text()


@pytest.mark.usefixtures("warm_worker")
def test_a_label_like_a_formula_stays_text():
    table = houses(300)
    table.assign(price=(table.area > 900).map({True: "=1+1", False: "low"})).to_csv("t.csv")
    options = ["--trials", "1", "--workers", "1", "--out", "a"]
    assert "balanced_accuracy" in invoke("search", "t.csv", "--target", "price", *options).stdout
    assert set(invoke("predict", "a", "t.csv").stdout.split()) == {"price", "'=1+1", "low"}
