"""Warning of plasma disruptions, as in FRNN. Run it to learn a stand-in: simulated shots.

A time step is a millisecond, and a disruptive shot ends with its disruption.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from ruamel.yaml import YAML
from scipy import signal
from sklearn.metrics import roc_auc_score

import nasrun

SIGNALS, SETTLING_STEPS = 14, 100
Shots = list[np.ndarray]


def labelled(shots: Shots, disrupts: list[bool], warning_ms: int) -> nasrun.Sequences:
    """The target is +1 inside the warning window before a disruption, and -1 elsewhere."""
    steps_left = [np.arange(len(shot))[::-1] for shot in shots]
    pairs = zip(steps_left, disrupts, strict=True)
    targets = [np.where(disruptive & (left < warning_ms), 1, -1) for left, disruptive in pairs]
    return nasrun.Sequences(shots, targets, chunk=128)


def load_shots(folder: str, warning_ms: int) -> dict[str, nasrun.Sequences]:
    """Read `<split>/*.npz`, each with `signals` of (steps, signals) and the flag `disruptive`."""
    splits = {}
    for split in ("train", "valid", "test"):
        shots, disrupts = [], []
        for path in sorted(Path(os.path.expandvars(folder), split).glob("*.npz")):
            with np.load(path) as shot:
                shots.append(shot["signals"])
                disrupts.append(bool(shot["disruptive"]))
        if shots:
            splits[split] = labelled(shots, disrupts, warning_ms)
    if "train" not in splits:
        raise nasrun.DataError(f"{os.path.expandvars(folder)}/train has no .npz file.")
    return splits


def shot_scores(y_true: Shots, y_pred: Shots, lead_ms: int = 30) -> tuple[np.ndarray, np.ndarray]:
    """Return which shots disrupt, and each one's highest output at which an alarm would count."""
    disrupts = np.array([truth.max() > 0 for truth in y_true])
    in_time = [
        outputs[SETTLING_STEPS : max(0, len(outputs) - lead_ms * disruptive)]
        for outputs, disruptive in zip(y_pred, disrupts, strict=True)
    ]
    return disrupts, np.array([outputs.max(initial=-1e30) for outputs in in_time])


def shot_auc(y_true: Shots, y_pred: Shots, lead_ms: int = 30) -> float:
    disrupts, scores = shot_scores(y_true, y_pred, lead_ms)
    return roc_auc_score(disrupts, scores) if 0 < disrupts.mean() < 1 else np.nan


def difficulty(y_true: Shots, y_pred: Shots) -> tuple[np.ndarray, np.ndarray]:
    """A disruptive shot is hard if its score is low, and a quiet one if it is high."""
    disrupts, scores = shot_scores(y_true, y_pred)
    return np.where(disrupts, -scores, scores), disrupts


def load_stand_in(shots: int = 256) -> dict[str, nasrun.Sequences]:
    """Noisy, drifting signals. Before a disruption three swell; a harmless bump moves one."""
    rng, splits = np.random.default_rng(0), {}
    for split, count in (("train", shots), ("valid", shots // 2), ("test", shots // 2)):
        made, disrupts = [], [index % 2 == 1 for index in range(count)]
        for disruptive in disrupts:
            steps = int(rng.integers(400, 1500))
            noise = rng.standard_normal((2, steps, SIGNALS))
            shot = noise[0] + signal.lfilter([0.05], [1, -0.99], noise[1], axis=0)
            times = np.arange(steps)
            shot[:, rng.integers(3)] += 2 * np.exp(-(((times - rng.uniform(0, steps)) / 60) ** 2))
            if disruptive:
                shot[:, :3] += rng.uniform(1, 2.5) * np.exp((times - steps) / 200)[:, None]
            made.append(shot.astype("float32"))
        splits[split] = labelled(made, disrupts, warning_ms=250)
    return splits


def draw(test: nasrun.Sequences, probabilities: Shots, path: str) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.subplots()
    for index, (truth, outputs) in enumerate(zip(test.y[:12], probabilities, strict=False)):
        color, label = ("C3", "disruptive") if truth.max() > 0 else ("C0", "quiet")
        times = np.arange(-len(outputs), 0)
        axes.plot(times, outputs, color, linewidth=0.8, label=label if index < 2 else None)
    axes.set(xlabel="ms to the end of the shot", ylabel="sigmoid of the output")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    config = YAML(typ="safe").load(Path(__file__).with_name("stand_in.yaml"))
    with tempfile.TemporaryDirectory() as folder:
        result = nasrun.evaluate(config | {"log_dir": folder, "verbose": 1})
        test = load_stand_in()["test"]
        draw(test, nasrun.load_model(result.directory).predict_proba(test.x), "frnn.png")
    print(*(f"{name} {value:.3f}" for name, value in result.test.items()), sep=", ")
    trivial = shot_auc(test.y, [np.zeros(len(shot)) for shot in test.x])
    print(f"Stand-in test AUC: {result.test['shot_auc']:.3f}, against {trivial:.3f} for a constant")


if __name__ == "__main__":
    main()
