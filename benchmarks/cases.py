"""The rows of the table that `evaluation.py` prints."""

from typing import Any, NamedTuple

ALL = ("nasrun", "deephyper", "keras")
NO_DEEPHYPER, ALONE = ("nasrun", "keras"), ("nasrun",)
USUAL = {
    "task": "evaluate",
    "data": "values-8000-20",
    "space": "DenseSkipCoSpace",
    "options": {},
    "hyperparameters": {"batch_size": 64, "num_epochs": 10, "learning_rate": 1e-3},
    "metrics": [],
    "source": "arrays",
}


class Case(NamedTuple):
    """One row. A `cold` one gets new processes, and its time includes their start."""

    group: str
    label: str
    engines: tuple[str, ...]
    request: dict[str, Any]

    @property
    def is_cold(self) -> bool:
        return self.group == "start-up"


def case(group: str, label: str, engines: tuple[str, ...] = ALL, **changes: Any) -> Case:
    """Return a case that differs from the usual one. An unknown key is a hyperparameter."""
    own = {key: changes.pop(key) for key in [*changes] if key in (*USUAL, "extra", "seed")}
    hyperparameters = {"hyperparameters": USUAL["hyperparameters"] | changes}
    return Case(group, label, engines, USUAL | own | hyperparameters)


def sized(kind: str, rows: int, features: int, batch: int, epochs: int, **more: Any) -> Case:
    label = f"{rows:,} x {features:,}, batch {batch:,}, {epochs} epoch{'s' * (epochs > 1)}"
    data = f"{kind}-{rows}-{features}"
    return case("dense", label, data=data, batch_size=batch, num_epochs=epochs, **more)


CLASSES, BINARY = "classes-8000-20", "binary-8000-20"
SHORT = {"num_epochs": 3}
STREAM = {"cache_data": False, **SHORT}
PATIENT = {"EarlyStopping": {"monitor": "val_loss", "patience": 10}, "ReduceLROnPlateau": {}}
CASES = [
    sized("classes", 500, 10, 32, 1),
    case("dense", "breast cancer, 455 x 30, batch 16, 100 epochs", data="cancer", batch_size=16,
         num_epochs=100),
    sized("values", 10_000, 10, 16, 5),
    sized("classes", 10_000, 100, 128, 20),
    sized("values", 10_000, 2000, 256, 10),
    sized("classes", 100_000, 50, 64, 3),
    sized("values", 100_000, 10, 2048, 10),
    sized("values", 100_000, 20, 256, 1, seed=0),
    sized("values", 1_000_000, 20, 256, 1, seed=0),
    sized("classes", 1_000_000, 10, 2048, 1),
    *(
        case("dense", name, optimizer=name)
        for name in ("adam", "sgd", "rmsprop", "adagrad", "adadelta", "adamax", "nadam")
    ),
    *(
        case("dense", name, NO_DEEPHYPER, optimizer=name)
        for name in ("adamw", "lion", "ftrl", "schedulefreeadamw", "lamb", "adafactor", "muon")
    ),
    case("dense", "OneLayerSpace", space="OneLayerSpace"),
    case("dense", "FeedForwardSpace", space="FeedForwardSpace", options={"num_units": (16, 129)}),
    case("dense", "SupervisedRegAutoEncoderSpace", space="SupervisedRegAutoEncoderSpace"),
    case("dense", "two inputs, two outputs", space="TwoByTwo"),
    case("dense", "dropout, batch normalisation", space="Normalised", data=CLASSES),
    case("dense", "augmentation", NO_DEEPHYPER, extra="augment"),
    case("dense", "r2, rmse, mae", metrics=["r2", "rmse", "mae"]),
    case("dense", "auroc, aucpr", data=BINARY, metrics=["auroc", "aucpr"]),
    case("dense", "the other metrics", NO_DEEPHYPER, data=CLASSES,
         metrics=["balanced_accuracy", "dice", "sparse_perplexity", "precision"]),
    case("dense", "DataFrames", NO_DEEPHYPER, source="frames"),
    case("dense", "memory maps", NO_DEEPHYPER, source="maps"),
    case("dense", "generators", source="generators", **STREAM),
    case("dense", "tf.data", NO_DEEPHYPER, source="tf.data", **STREAM),
    case("dense", "TFRecords", NO_DEEPHYPER, source="records", **STREAM),
    case("dense", "early stopping, plateau rule", callbacks=PATIENT),
    case("dense", "a callback with batch hooks", extra="batch hooks"),
    case("dense", "a log_dir", extra="log_dir"),
    case("dense", "2 replicas", replicas=2, **SHORT),
    case("dense", "4 replicas", replicas=4, **SHORT),
    *(
        case("ConvSpace", f"3,200 images, batch {batch}", NO_DEEPHYPER, space="ConvSpace",
             data="images", batch_size=batch, **SHORT)
        for batch in (16, 32, 64, 128)
    ),
    *(
        case("workloads", label, NO_DEEPHYPER, task="workload", extra=name)
        for name, label in {
            "distmis": "UNet3DSpace",
            "cosmoflow": "CosmoFlowSpace",
            "frnn": "RecurrentSpace, on Sequences",
            "recce": "ReconstructionSpace",
        }.items()
    ),
    case("start-up", "one run"),
    case("start-up", "nasrun run", task="command"),
    case("start-up", "8 trials on Workers(2)", task="workers", **SHORT),
    *(
        case("start-up", f"8 trials with {name}", ALONE, task="drive", extra=name, **SHORT)
        for name in ("a loop of run", "search", "Optuna", "DeepHyper 0.13", "SMAC", "Ray Tune")
    ),
    case("other", "building and sampling a space", ALL[:2], task="space"),
    case("other", "loading, and predicting 125 rows", NO_DEEPHYPER, task="predict",
         data="classes-500-10"),
    case("other", "loading, and predicting 250,000 rows", NO_DEEPHYPER, task="predict",
         data="values-1000000-20"),
    case("other", "reading a CSV of 100,000 x 21", ALONE, task="table", data="values-100000-20"),
    case("other", "the report, at 2,000 trials", ALONE, task="report"),
]  # fmt: skip
