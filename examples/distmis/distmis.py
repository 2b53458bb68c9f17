"""3-D segmentation as in DistMIS. Run it to learn a stand-in: white matter in the MNI152 brain.

With --grid it runs DistMIS's grid of 32 instead. The stand-in needs the package nilearn.
"""

import argparse
import itertools
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from ruamel.yaml import YAML

import nasrun

SIDE = 16


def load_records(folder: str, parallel_reads: int = 4) -> list[nasrun.TFRecords]:
    """Read `<split>_<i>.tfrecord`, whose tensors are channels first, as `info.json` lists them."""
    root = Path(os.path.expandvars(folder))
    info, splits = json.loads((root / "info.json").read_text()), []
    for split in ("train", "valid"):
        # Shards may be numbered from 0 or from 1.
        files = sorted(map(str, root.glob(f"{split}_*.tfrecord")))
        records = tf.data.TFRecordDataset(files).reduce(0, lambda n, _: n + 1) if files else 0
        found, listed = (len(files), int(records)), (info[f"{split}_shard"], info[f"{split}_size"])
        if found != listed:
            raise nasrun.DataError(
                f"{root} has {found[1]} {split} samples in {found[0]} files, but info.json says "
                f"{listed[1]} in {listed[0]}."
            )
        splits.append(nasrun.TFRecords(files, parse, parallel_reads=parallel_reads))
    return splits


def parse(record: tf.Tensor) -> tuple[tf.Tensor, ...]:
    spec = dict.fromkeys(("img", "label"), tf.io.FixedLenFeature([], tf.string))
    fields = tf.io.parse_single_example(record, spec)
    tensors = (tf.io.parse_tensor(fields[name], tf.float32) for name in ("img", "label"))
    return tuple(tf.transpose(tensor, [1, 2, 3, 0]) for tensor in tensors)


def load_stand_in(patches: int = 160) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Cut noisy patches from three slabs of the brain, back to front, which share no voxel."""
    from nilearn import datasets

    brain = datasets.load_mni152_template(resolution=2).get_fdata()
    white = datasets.load_mni152_wm_template(resolution=2).get_fdata() > 0.5
    rng, splits = np.random.default_rng(0), {}
    for split, (back, front), count in (
        ("train", (10, 58), patches),
        ("valid", (58, 76), patches // 4),
        ("test", (76, 104), patches // 4),
    ):
        places = []
        while len(places) < count:
            ends = brain.shape[0], front, brain.shape[2]
            corner = rng.integers((0, back, 0), np.subtract(ends, SIDE), endpoint=True)
            place = tuple(slice(start, start + SIDE) for start in corner)
            places += [place] if 0.05 < white[place].mean() < 0.5 else []
        x, y = (np.stack([each[place] for place in places])[..., None] for each in (brain, white))
        splits[split] = (x + rng.normal(0, 0.05, x.shape)).astype("float32"), y.astype("float32")
    return splits


def run_grid(config: dict, **options) -> nasrun.SearchResult:
    """Search the rate, the normalisation, `beta_2` and `amsgrad`, as DistMIS did."""
    problem = nasrun.Problem(config.get("seed"))
    problem.load_data(config["load_data"]["func"], **config["load_data"].get("kwargs", {}))
    sizes = {"depths": [3], "widths": [8], "kernels": [3]} | config["search_space"].get(
        "kwargs", {}
    )
    space = config["search_space"]["class"]
    problem.search_space(space, **sizes | {"normalisations": ["batch", "group"]})
    problem.hyperparameters(**config["hyperparameters"])
    problem.add_hyperparameter([1e-4, 5e-4, 1e-3, 5e-3], "learning_rate")
    problem.add_hyperparameter([0.99, 0.999], "beta_2")
    problem.add_hyperparameter([False, True], "amsgrad")
    problem.loss(config["loss"])
    problem.metrics(config["metrics"])
    problem.objective(config["objective"])
    return nasrun.search(problem, trials=32, algorithm="grid", **options)


def draw(x: np.ndarray, y: np.ndarray, predicted: np.ndarray, path: str) -> None:
    figure = Figure(figsize=(8, 3.3), layout="constrained")
    axes = figure.subplots(3, 8, subplot_kw={"xticks": [], "yticks": []})
    rows = {"patch": x, "white matter": y, "predicted": predicted}
    for (row, (label, volumes)), column in itertools.product(enumerate(rows.items()), range(8)):
        axes[row, column].imshow(volumes[column, :, :, SIDE // 2, 0], cmap="gray", vmin=0, vmax=1)
        axes[row, 0].set_ylabel(label)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--grid",
        nargs="?",
        const=Path(__file__).with_name("stand_in.yaml"),
        type=Path,
        metavar="CONFIG",
    )
    parser.add_argument("--backend", default="local", help="for the grid: local or ray")
    options = parser.parse_args()
    config = YAML(typ="safe").load(options.grid or Path(__file__).with_name("stand_in.yaml"))
    if options.grid:
        found = run_grid(config, backend=options.backend)
        print(found.results.nlargest(5, "objective").iloc[:, :5].to_string(index=False))
        return
    with tempfile.TemporaryDirectory() as folder:
        result = nasrun.evaluate(config | {"log_dir": folder, "verbose": 1})
        x, y = load_stand_in()["test"]
        draw(x, y, nasrun.load_model(result.directory).predict_proba(x), "distmis.png")
    share = y.mean(axis=(1, 2, 3, 4))
    trivial = np.mean(2 * share / (share + 1))
    print(
        f"Stand-in test Dice: {result.test['dice']:.3f}, against {trivial:.3f} for marking it all"
    )


if __name__ == "__main__":
    main()
