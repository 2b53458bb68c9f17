"""Evaluate on workers, survive a crash, train the best trial further, and predict with it."""

import os
import tempfile

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from nasrun import Problem, Workers, load_model
from nasrun.preprocessing import stdscaler
from nasrun.search_spaces import FeedForwardSpace

x_train, x_valid, y_train, y_valid = train_test_split(*load_digits(return_X_y=True), random_state=0)

problem = Problem(seed=0)
problem.load_data(lambda: ((x_train, y_train), (x_valid, y_valid)))
problem.preprocessing(stdscaler)
problem.search_space(FeedForwardSpace, regression=False, num_layers=2, num_units=(16, 129, 16))
problem.hyperparameters(num_epochs=3)
problem.loss("categorical_crossentropy")
problem.metrics(["acc"])
problem.objective("val_acc__max")
problem.limits(seconds=60)


class Crash(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        os._exit(1)


with tempfile.TemporaryDirectory() as log_dir, Workers(2) as workers:
    configs = [
        problem.gen_config(arch_seq) | {"log_dir": log_dir, "job_id": number, "resume": True}
        for number, arch_seq in enumerate([[1, 0], [4, 2], [8, 8], [8, 0]])
    ]
    configs[1]["hyperparameters"]["callbacks"] = [Crash]
    results = [future.result() for future in [workers.submit(config) for config in configs]]
    for result in results:
        print(f"{result.arch_seq}  {result.status:8} {result.objective:.3f}")

    winner = configs[results.index(max(results, key=lambda result: result.objective))]
    winner["hyperparameters"]["num_epochs"] = 20
    model = load_model(workers.submit(winner).result().directory)

print(f"Best accuracy after 20 epochs: {(model.predict(x_valid) == y_valid).mean():.3f}")
