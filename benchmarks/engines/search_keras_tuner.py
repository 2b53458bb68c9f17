"""Searches with KerasTuner's Hyperband over `fit`: a chief on loopback, and a tuner a core."""

import multiprocessing
import os
import socket
from typing import Any

from dense_skip import OPTIONS, build
from searching import METRIC, REQUEST, SIGN, add_result, start_results


def work(name: str) -> None:
    os.environ["KERASTUNER_TUNER_ID"] = name
    import keras_tuner
    from tuned_keras import fit

    class Network(keras_tuner.HyperModel):
        def build(self, hp: keras_tuner.HyperParameters) -> Any:
            decisions = enumerate(OPTIONS)
            arch_seq = [hp.Choice(str(i), list(range(options))) for i, options in decisions]
            return build(REQUEST, arch_seq)

        def fit(self, hp: keras_tuner.HyperParameters, model: Any, **options: Any) -> Any:
            history = fit(model, REQUEST, **options)
            add_result(history.history)
            return history

    keras_tuner.Hyperband(
        Network(),
        keras_tuner.Objective(METRIC, "max" if SIGN > 0 else "min"),
        max_epochs=REQUEST["hyperparameters"]["num_epochs"],
        hyperband_iterations=1000,
        seed=REQUEST["seed"],
    ).search()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    os.environ.update(KERASTUNER_ORACLE_IP="127.0.0.1", KERASTUNER_ORACLE_PORT=port)
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    start_results()
    names = ["chief", *(f"tuner{worker}" for worker in range(os.cpu_count()))]
    with multiprocessing.Pool(len(names)) as pool:
        pool.map(work, names, chunksize=1)
