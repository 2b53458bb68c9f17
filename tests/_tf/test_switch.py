"""On libraries that were not tested, the self-check chooses the path."""

import keras
import pytest
import tensorflow as tf
from problems import config, curves
from typer.testing import CliRunner

from nasrun import ConfigError, InternalError, evaluate
from nasrun._tf import direct_ops, paths, self_check, switch
from nasrun.cli.main import app


def start_a_process():
    switch._known_faults.cache_clear()
    switch._warn_once.cache_clear()
    paths.FAST._traces.clear()


@pytest.fixture(autouse=True)
def checks(monkeypatch, tmp_path):
    """The path of each comparison with `fit` so far."""
    made, compare = [], self_check.compare
    monkeypatch.setattr(
        self_check, "compare", lambda *given: made.append(given[1].name) or compare(*given)
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    start_a_process()
    yield made
    start_a_process()


@pytest.fixture
def untested(monkeypatch):
    monkeypatch.setattr(keras, "__version__", "3.99.0")


def spoil_the_fast_path(monkeypatch):
    monkeypatch.setitem(direct_ops._ELEMENTWISE, keras.activations.relu, "Tanh")


def test_tested_libraries_need_no_check(checks, monkeypatch):
    monkeypatch.setattr(switch, "TESTED", [(tf.__version__, keras.__version__)])
    assert (evaluate(config()).status, checks) == ("ok", [])


def test_the_check_runs_once_and_is_remembered(untested, checks, caplog, monkeypatch):
    first = evaluate(config())
    assert checks == ["fast"] * len(self_check.CASES)
    start_a_process()
    assert curves(evaluate(config())) == curves(first)
    assert (len(checks), caplog.text) == (len(self_check.CASES), "")
    monkeypatch.setattr(tf, "__version__", "2.99.0")
    monkeypatch.setattr(self_check, "CASES", self_check.CASES[:1])
    start_a_process()
    checks.clear()
    evaluate(config())
    assert checks == ["fast"]


def test_a_wrong_fast_path_gives_way_to_the_plain_one_and_says_so(
    untested, checks, caplog, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(switch, "is_tested", lambda: True)
        right = evaluate(config()).objective
    spoil_the_fast_path(monkeypatch)
    for _ in range(2):
        start_a_process()
        caplog.clear()
        assert [evaluate(config()).objective for _ in range(2)] == [
            pytest.approx(right, abs=1e-5)
        ] * 2
        assert caplog.text.count("takes its plain path") == 1
    assert checks == ["fast"] + ["plain"] * len(self_check.CASES)


def test_if_both_paths_are_wrong_nothing_is_trained_or_remembered(untested, monkeypatch, tmp_path):
    monkeypatch.setattr("nasrun.training.forward._weighted", lambda loss, _: loss * 2)
    for _ in range(2):
        with pytest.raises(InternalError, match=r"Keras 3\.99\.0, nasrun does not train as"):
            evaluate(config(log_dir=tmp_path))
    assert not [each for each in tmp_path.rglob("*") if each.is_file()]


def test_a_cache_that_cannot_be_used_costs_only_the_check(untested, monkeypatch, tmp_path):
    (tmp_path / "nasrun").write_text("a file in the folder's place")
    monkeypatch.setattr(self_check, "CASES", self_check.CASES[:1])
    assert evaluate(config()).status == "ok"


def test_the_switch_turns_the_fast_path_off(monkeypatch):
    right = evaluate(config()).objective
    spoil_the_fast_path(monkeypatch)
    paths.FAST._traces.clear()
    assert evaluate(config()).objective != pytest.approx(right, abs=1e-5)
    monkeypatch.setenv("NASRUN_FAST_PATH", "0")
    assert evaluate(config()).objective == pytest.approx(right, abs=1e-5)
    monkeypatch.setenv("NASRUN_FAST_PATH", "off")
    with pytest.raises(ConfigError, match="0 or 1"):
        evaluate(config())


def test_the_command_prints_the_versions_the_devices_and_the_speed():
    done = CliRunner().invoke(app, ["check"])
    assert done.exit_code == 0
    for words in (
        f"keras {keras.__version__}",
        "Devices: CPU:0",
        "take the fast path",
        "times as fast",
    ):
        assert words in done.stdout
    assert done.stdout.count("the same as fit") == 2 * len(self_check.CASES)


def test_what_the_command_finds_holds_for_later_trials(monkeypatch, caplog):
    spoil_the_fast_path(monkeypatch)
    monkeypatch.setattr(self_check, "CASES", self_check.CASES[:1])
    monkeypatch.setattr(self_check, "TIMED", self_check.CASES[0])
    assert "take the plain path" in CliRunner().invoke(app, ["check"]).stdout
    start_a_process()
    caplog.clear()
    evaluate(config())
    assert "takes its plain path" in caplog.text
    monkeypatch.setattr("nasrun.training.forward._weighted", lambda loss, _: loss * 2)
    assert CliRunner().invoke(app, ["check"]).exit_code == 1
