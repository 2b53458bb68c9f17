"""A config in which everything has state: warmup, patience, dropout, noise and shuffling."""

import keras
import numpy as np
import problems
import tensorflow as tf
from mishaps import Harm

from nasrun.search_spaces import operation


class Nudge(keras.callbacks.Callback):
    """Moves the weights at random, by more each epoch."""

    def on_train_begin(self, logs=None):
        self.sizes = [1e-4]

    def on_epoch_begin(self, epoch, logs=None):
        self.sizes.append(self.sizes[-1] * 1.5)
        shift = np.random.normal(0, self.sizes[-1])
        self.model.set_weights([each + shift for each in self.model.get_weights()])


def jitter(inputs, outputs):
    return {"input_0": inputs["input_0"] + tf.random.normal([4], stddev=0.1)}, outputs


def resumable(log_dir, job_id, epochs=9, optimizer="sgd", kill=(0, None), **keys):
    stubborn = {"min_delta": 0.4, "monitor": "val_loss"}
    callbacks = {
        "ReduceLROnPlateau": stubborn | {"patience": 2, "factor": 0.5},
        "EarlyStopping": stubborn | {"patience": 5, "restore_best_weights": True},
        "CSVLogger": {},
        Nudge: {},
        Harm: {"kind": "kill", "epoch": kill[0], "flag": kill[1]},
    }
    return problems.config(
        space=problems.stack(
            problems.Dense(8, "tanh"),
            operation(keras.layers.BatchNormalization)(momentum=0.5),
            operation(keras.layers.Dropout)(0.2),
            problems.Dense(1),
        ),
        hyperparameters={
            "replicas": 2,
            "lsr_learning_rate": True,
            "warmup_lr": True,
            "warmup_epochs": 3,
            "optimizer": optimizer,
            "momentum": 0.9,
            "num_epochs": epochs,
            "callbacks": callbacks,
        },
        **{"augment": {"func": jitter}, "log_dir": log_dir, "job_id": job_id, "resume": True}
        | keys,
    )
