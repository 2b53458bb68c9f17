"""The four published trainers: their files, their scores, their recipes and their stand-ins."""

import json
import re
import subprocess
import sys
from pathlib import Path

import cosmoflow
import distmis
import frnn
import keras
import numpy as np
import pytest
import recce
import tensorflow as tf
from matplotlib.image import imsave
from problems import Watched, config, stack

from nasrun import DataError, evaluate
from nasrun.cli.config_files import read_config
from nasrun.search_spaces import operation

EXAMPLES = Path(__file__).parents[2] / "examples"
BIN = Path(sys.executable).parent
RNG = np.random.default_rng


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("DATA", str(tmp_path))
    monkeypatch.setenv("RUNS", str(tmp_path / "runs"))


def recipe(name, *overrides, file="published.yaml"):
    return read_config(EXAMPLES / name / file, overrides)


def write_records(path, records, compression=None):
    Path(path).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for fields in records:
            example = tf.train.Example()
            for name, value in fields.items():
                feature = example.features.feature[name]
                if isinstance(value, bytes):
                    feature.bytes_list.value.append(value)
                else:
                    feature.float_list.value.extend(value)
            writer.write(example.SerializeToString())


def read_all(records):
    return [np.concatenate(each) for each in zip(*records.read(None), strict=True)]


@pytest.mark.long
@pytest.mark.parametrize("name", ["distmis", "cosmoflow", "frnn", "recce"])
def test_each_example_is_far_ahead_of_the_trivial_predictor(name):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name / f"{name}.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    score, trivial = map(
        float, re.search(r"Stand-in test \w+: (\S+), against (\S+)", done.stdout).groups()
    )
    goals = {"distmis": score >= 0.8, "cosmoflow": score <= trivial / 2}
    assert goals.get(name, score >= 0.9), done.stdout
    assert Path(f"{name}.png").exists()


@pytest.fixture
def volumes():
    images = RNG(0).normal(size=(5, 4, 8, 6, 4)).astype("float32")
    masks = (images[:, :1] > 0).astype("float32")
    records = [
        {name: tf.io.serialize_tensor(each).numpy() for name, each in (("img", x), ("label", y))}
        for x, y in zip(images, masks, strict=True)
    ]
    for name, rows in {"train_0": slice(1), "train_1": slice(1, 4), "valid_0": slice(4, 5)}.items():
        write_records(f"{name}.tfrecord", records[rows])
    info = {"train_size": 4, "valid_size": 1, "train_shard": 2, "valid_shard": 1}
    Path("info.json").write_text(json.dumps(info))
    return images, masks


@pytest.mark.long
def test_distmis_reads_its_files_and_runs_its_recipe(volumes):
    for read, written in zip(read_all(distmis.load_records("$DATA")[0]), volumes, strict=True):
        np.testing.assert_array_equal(read, np.moveaxis(written[:4], 1, -1))
    result = evaluate(recipe("distmis", "num_epochs=1", "replicas=2"))
    assert (result.status, result.batch_size, result.learning_rate) == ("ok", 4, 2e-4)
    assert list(result.directory.glob("tensorboard/*/events*"))
    Path("train_0.tfrecord").unlink()
    with pytest.raises(DataError, match="3 train samples in 1 files"):
        distmis.load_records("$DATA")


@pytest.mark.long
@pytest.mark.usefixtures("warm_worker")
def test_distmis_runs_its_grid(volumes):
    small = "search_space.kwargs={depths: [0], widths: [2]}"
    table = distmis.run_grid(
        recipe("distmis", "num_epochs=1", "callbacks=", "cache_data=true", small)
    ).results
    assert len(table.drop_duplicates(list(table)[:4])) == 32
    assert set(table["m:status"]) == {"ok"}
    assert table.objective.nunique() >= 8


@pytest.mark.parametrize(("compression", "transform"), [("GZIP", "log1p"), (None, "mean")])
def test_cosmoflow_reads_and_copies_its_files(compression, transform):
    counts, targets = (
        RNG(0).integers(0, 900, (6, 4, 4, 4, 4), "int16"),
        RNG(0).uniform(-1, 1, (6, 4)),
    )
    records = [{"x": x.tobytes(), "y": y} for x, y in zip(counts, targets, strict=True)]
    for name, rows in {
        "train/a": slice(2),
        "train/b": slice(2, 5),
        "validation/a": slice(5, 6),
    }.items():
        write_records(f"{name}.tfrecord", records[rows], compression)
    options = {"shape": [4] * 4, "compression": compression, "transform": transform}
    options |= {
        "train_samples": 3,
        "local_folder": "$DATA/local",
        "parallel_reads": 1,
        "prefetch": 1,
    }
    x, y = read_all(cosmoflow.load_records("$DATA", **options)[0])
    means = counts.mean(axis=(1, 2, 3, 4), keepdims=True)
    np.testing.assert_allclose(x, (np.log1p(counts) if compression else counts / means)[:3], 1e-5)
    np.testing.assert_allclose(y, targets[:3], 1e-6)
    assert Path("local/train/b.tfrecord").read_bytes() == Path("train/b.tfrecord").read_bytes()
    if compression:
        made = recipe(
            "cosmoflow", "num_epochs=1", "replicas=2", "load_data.kwargs.shape=[4, 4, 4, 4]"
        )
        result = evaluate(made)
        assert (result.status, result.learning_rate) == ("ok", 1e-3 * 8 / 64)
        assert result.directory == Path.cwd() / "runs/cosmoflow/trials/published"


def test_a_shots_score_leaves_out_the_start_and_a_disruptions_last_moments():
    def shot(disruptive, *peaks):
        outputs = np.zeros((400, 1))
        for step, value in peaks:
            outputs[step] = value
        return np.arange(400)[:, None] >= 400 - 50 * disruptive, outputs

    shots = [shot(1, (99, 9), (369, 3), (370, 9)), shot(1, (100, 1)), shot(0, (399, 2)), shot(0)]
    y_true, y_pred = zip(*shots, strict=True)
    assert frnn.shot_scores(y_true, y_pred)[1].tolist() == [3, 1, 2, 0]
    # The share of the four pairs that are in the right order; a tie counts half.
    assert [frnn.shot_auc(y_true, y_pred, lead) for lead in (30, 70, 1000)] == [3 / 4, 1.5 / 4, 0]
    assert frnn.difficulty(y_true, y_pred)[0].tolist() == [-3, -1, 2, 0]


@pytest.mark.long
def test_frnn_runs_its_recipe_under_mpiexec_as_in_one_process():
    for split in ("train", "valid", "test"):
        Path(split).mkdir()
        for index, steps in enumerate((140, 300, 270, 150, 200)):
            signals = RNG(index).normal(size=(steps, 14))
            np.savez(f"{split}/{index}.npz", signals=signals, disruptive=index % 2)
    settings = ["num_epochs=2", "min_steps_per_epoch=1", "batch_size=2", "seed=1", "optimizer=sgd"]
    settings += ["learning_rate=0.02", "warmup_steps=3", "load_data.kwargs.warning_ms=50"]
    command = [BIN / "mpiexec", "-n", "2", BIN / "nasrun", "run", EXAMPLES / "frnn/published.yaml"]
    command += ["--json", *(f"--set={each}" for each in [*settings, "strategy=multi_worker"])]
    ranks = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=300).stdout)
    alone = evaluate(recipe("frnn", *settings, "replicas=2", "job_id=alone"))
    assert (ranks["replicas"], ranks["n_parameters"]) == (2, 493_001)
    assert ranks["history"]["val_loss"] == pytest.approx(alone.history["val_loss"], abs=1e-5)
    assert ranks["test"] == pytest.approx(alone.test, abs=1e-5)
    assert "shot_auc_1000" in alone.test


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("labels", [[0, 1, 0, 0, 1], [0] * 5, [1] * 5])
def test_recces_terms_are_their_formulas(labels, replicas):
    x, fake = RNG(0).uniform(-1, 1, (5, 4, 4, 3)), np.array(labels, bool)
    space = stack(
        operation(keras.layers.Conv2D)(3, 1, name="map"),
        operation(keras.layers.Flatten)(),
        operation(keras.layers.Dense)(1),
    )
    terms = {"l1": recce.reconstruction_error, "contrast": recce.contrast}
    made = config(
        ((x, np.arange(5) % 2), (x, labels)),
        space=space,
        hyperparameters={"replicas": replicas, "num_epochs": 1},
        loss={"name": "bce", "from_logits": True},
        loss_terms={name: {"func": func, "features": ["map"]} for name, func in terms.items()},
        metrics=[],
        objective="-val_loss",
    )
    watched = Watched(made)
    maps = np.asarray(watched.model.get_layer("map")(x))
    pooled = maps.mean(axis=(1, 2))
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    pairs = [
        (i, j, (1 + pooled[i] @ pooled[j]) / 2)
        for i, j in np.ndindex(5, 5)
        if i != j and not fake[i]
    ]
    apart, together = (
        [value for _, j, value in pairs if fake[j] == kind] for kind in (True, False)
    )
    contrast = (np.mean(apart) if apart else 0) + (1 - np.mean(together) if together else 0)
    l1 = 0 if fake.all() else np.abs(x - maps)[~fake].mean()
    history = watched.result.history
    assert [*history["val_l1_loss"], *history["val_contrast_loss"]] == pytest.approx(
        [l1, contrast], abs=1e-6
    )


@pytest.mark.long
def test_recce_runs_its_recipe_on_pictures_and_shows_reconstructions():
    for split, kind, index in np.ndindex(2, 2, 2):
        path = Path(("train", "valid")[split], ("real", "fake")[kind], f"{index}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        imsave(path, RNG([split, kind, index]).random((30, 30, 3)))
    made = recipe(
        "recce", "num_steps=2", "replicas=2", "load_data.kwargs.side=24", "arch_seq=[0, 0, 0, 0, 0]"
    )
    made["search_space"]["kwargs"] = {"widths": [0.02]}
    made["hyperparameters"]["callbacks"]["recce.ShowReconstructions"]["side"] = 24
    result = evaluate(made)
    assert result.status == "ok", result.traceback
    assert {"reconstruction_loss", "contrast_loss", "output_0_loss"} <= result.history.keys()
    (events,) = result.directory.glob("tensorboard/images/events*")
    assert b"\x89PNG" in events.read_bytes()
