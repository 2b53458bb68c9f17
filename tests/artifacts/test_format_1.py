"""What the first version stored opens, predicts and resumes in this one."""

import json
import shutil

import keras
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from stored import FORMAT_1, load_data, stored_config, stored_problem

from nasrun import ConfigError, evaluate, load_model, search


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "copy")


@pytest.mark.parametrize("kind", ["trial", "search"])
def test_a_stored_model_earns_its_recorded_scores(copy, kind):
    is_search = kind == "search"
    job = json.loads((copy / "search/search.json").read_text())["best"] if is_search else 0
    folder = copy / kind / "trials" / str(job)
    record, (x, (prices, kinds)) = json.loads((folder / "result.json").read_text()), load_data()[1]
    predicted = load_model(copy / kind if is_search else folder).predict(x)
    assert record["format"] == 1
    assert r2_score(prices, predicted[0]) == pytest.approx(record["objective"], abs=1e-5)
    accuracy = record["history"]["val_output_1_acc"][record["best_epoch"] - 1]
    assert (predicted[1] == kinds).mean() == accuracy


def test_a_stored_trial_goes_on_as_it_would_have_then(copy):
    epochs = []
    config = stored_config(4) | {"log_dir": copy / "trial", "job_id": 0, "resume": True}
    result = evaluate(config, lambda epoch, objective: epochs.append(epoch))
    unbroken = pd.read_csv(copy / "unbroken.csv")
    assert epochs == [3, 4]
    for name in ("loss", "val_loss", "learning_rate"):
        assert result.history[name] == pytest.approx(unbroken[name].tolist(), rel=1e-4)


def test_a_stored_trial_is_checked_against_what_it_measured(copy, monkeypatch):
    squared = keras.losses.MeanSquaredError.call
    monkeypatch.setattr(keras.losses.MeanSquaredError, "call", lambda *rest: 2 * squared(*rest))
    with pytest.raises(ConfigError, match="val_output_0_loss was"):
        evaluate(stored_config(4) | {"log_dir": copy / "trial", "job_id": 0, "resume": True})


@pytest.mark.usefixtures("warm_worker")
def test_a_stored_search_goes_on(copy):
    before = pd.read_csv(copy / "search/results.csv")
    found = search(stored_problem(), 4, workers=1, keep=1, log_dir=copy / "search", resume=True)
    assert (len(before), len(found.results)) == (3, 4)
    pd.testing.assert_frame_equal(pd.read_csv(copy / "search/results.csv")[:3], before)
    assert found.best.objective >= before.objective[before["m:status"] == "ok"].max() - 1e-12
    assert (copy / "search/report.html").exists()
