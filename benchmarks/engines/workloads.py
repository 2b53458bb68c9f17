"""The four workloads' networks on their stand-in data, for nasrun and for a tuned Keras `fit`.

Both get the same network, data, batch, loss and number of steps, with Adam at a constant rate.
"""

import importlib
import math
from pathlib import Path
from typing import Any

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"
SIZES = {"distmis": {}, "cosmoflow": {}, "frnn": {}, "recce": {"images": 3200}}
EPOCHS = 8


def plain_config(name: str) -> tuple[dict[str, Any], Any, Any]:
    from nasrun.cli.config_files import read_config

    config = read_config(EXAMPLES / name / "stand_in.yaml", [])
    example = importlib.import_module(name)
    data = example.load_stand_in(**SIZES[name])
    del data["test"]
    settings = {key: config["hyperparameters"][key] for key in ("batch_size", "learning_rate")}
    config |= {"hyperparameters": settings | {"num_epochs": EPOCHS}, "metrics": []}
    config |= {"load_data": {"func": lambda: data}, "objective": "-val_loss", "preprocessing": None}
    return config, data, example


def with_nasrun(config: dict[str, Any], data: Any, example: Any) -> float:
    import nasrun

    return nasrun.run(config)


def with_fit(config: dict[str, Any], data: Any, example: Any) -> float:
    import keras
    import tensorflow as tf

    from nasrun import Sequences
    from nasrun._util.options import import_if_dotted

    keras.utils.set_random_seed(0)
    settings, loss = config["hyperparameters"], config["loss"]
    batch, is_stateful = settings["batch_size"], isinstance(data["train"], Sequences)
    splits = [in_lanes(each, batch) if is_stateful else each for each in data.values()]
    splits = [
        [np.asarray(a if a.ndim > 1 else a[:, None], "float32") for a in each] for each in splits
    ]
    shapes = [array.shape[1:] for array in splits[0][:2]]
    space = import_if_dotted(config["search_space"]["class"])(
        *shapes, **config["search_space"]["kwargs"]
    )
    model = space.build().sample()
    if is_stateful:
        layers = [each.get_config() | {"stateful": True} for each in model.layers[1:-1]]
        layers = [*map(keras.layers.LSTM.from_config, layers), keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input(shapes[0], batch), *layers])
    if loss == "soft_dice":

        def loss(true: Any, made: Any) -> Any:
            overlap, mass = (
                tf.reduce_sum(each, (1, 2, 3, 4)) for each in (true * made, true + made)
            )
            return 1 - (2 * overlap + 0.01) / (mass + 0.01)

    elif "loss_terms" in config:
        model, loss = with_terms(model, example), keras.losses.BinaryCrossentropy(from_logits=True)

    def batches(arrays: list[Any], epochs: int, shuffles: bool) -> Any:
        tensors, rows = [tf.constant(each) for each in arrays], len(arrays[0]) // batch * batch
        order = tf.random.shuffle if shuffles else tf.identity
        indices = tf.data.Dataset.range(epochs).flat_map(
            lambda _: tf.data.Dataset.from_tensor_slices(
                tf.reshape(order(tf.range(rows)), (-1, batch))
            )
        )
        return indices.map(lambda own: tuple(tf.gather(each, own) for each in tensors)).prefetch(2)

    steps = len(splits[0][0]) // batch
    optimizer = keras.optimizers.Adam(settings["learning_rate"])
    model.compile(optimizer, loss, steps_per_execution=steps, jit_compile=False)
    history = model.fit(
        batches(splits[0], EPOCHS, not is_stateful),
        validation_data=batches(splits[1], 1, False),
        epochs=EPOCHS,
        steps_per_epoch=steps,
        shuffle=False,
        verbose=0,
    )
    return -history.history["val_loss"][-1]


def in_lanes(shots: Any, lanes: int) -> list[np.ndarray]:
    """Lay the shots end to end in each row. `fit` cannot reset one row, so it is spared that."""
    arrays = [np.concatenate(each) for each in (shots.x, shots.y)]
    steps = math.ceil(len(arrays[0]) / lanes / shots.chunk)
    laid = (np.resize(each, (lanes, steps, shots.chunk, each[0].size)) for each in arrays)
    return [each.swapaxes(0, 1).reshape(lanes * steps, shots.chunk, -1) for each in laid]


def with_terms(model: Any, recce: Any) -> Any:
    import keras

    names = ("reconstruction", "embedding", "decoder_1", "decoder_2")

    class WithTerms(keras.Model):
        def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any) -> Any:
            terms = recce.reconstruction_error(x, y, y_pred[1:2]) + recce.contrast(y, y_pred[2:])
            return self.loss(y, y_pred[0]) + 0.1 * terms

    return WithTerms(model.input, [model.output, *(model.get_layer(each).output for each in names)])
