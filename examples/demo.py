"""Score random dense networks on scikit-learn's handwritten digits. `make demo` runs this."""

import os
import sys
from contextlib import contextmanager

from rich.progress import Progress
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nasrun
from nasrun.preprocessing import stdscaler

TRIALS, EPOCHS = 12, 30


@contextmanager
def without_native_messages():
    """TensorFlow announces itself as it loads, before it reads its own log level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    original = os.dup(sys.stderr.fileno())
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stderr.fileno())
    try:
        yield
    finally:
        os.dup2(original, sys.stderr.fileno())


def load_data():
    x, y = load_digits(return_X_y=True)
    x_train, x_valid, y_train, y_valid = train_test_split(x, y, stratify=y, random_state=0)
    return (x_train, y_train), (x_valid, y_valid)


problem = nasrun.Problem(seed=0)
problem.load_data(load_data)
problem.preprocessing(stdscaler)
problem.search_space("nasrun.search_spaces.DenseSkipCoSpace", regression=False, num_layers=5)
problem.hyperparameters(
    batch_size=64,
    num_epochs=EPOCHS,
    learning_rate=problem.add_hyperparameter((3e-4, 1e-2, "log-uniform"), "learning_rate"),
    callbacks={"EarlyStopping": {"monitor": "val_acc", "patience": 8}},
)
problem.loss("categorical_crossentropy")
problem.metrics(["acc"])
problem.objective("val_acc__max")

print(f"Training {TRIALS} random networks on 1,797 handwritten digits ...", flush=True)
with without_native_messages():
    points = problem.configuration_space().sample_configuration(TRIALS)

results = []
print("trial  weights    rate  epochs  seconds  accuracy")
with Progress(transient=True) as progress:
    for point in progress.track(points, description="Training"):
        result = nasrun.evaluate(problem.to_config(point))
        results.append(result)
        print(
            f"{len(results):5} {result.n_parameters:8,} {result.learning_rate:7.4f} "
            f"{len(result.history['loss']):7} {result.seconds:8.2f} {result.objective:9.3f}"
        )

best = max(results, key=lambda result: result.objective)
print(f"Best validation accuracy: {best.objective:.3f}, with arch_seq {best.arch_seq}")
