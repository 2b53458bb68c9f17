"""A study written for DeepHyper 0.7. There, its imports were:

    from deephyper.nas import KSearchSpace
    from deephyper.nas.node import ConstantNode, MirrorNode, VariableNode
    from deephyper.nas.operation import Concatenate, operation
    from deephyper.nas.run import run_distributed_base_trainer
    from deephyper.problem import NaProblem

Two measurements go through the same layer. The network tells which is larger, and by how much.
"""

import keras
import numpy as np
import tensorflow as tf

from nasrun import Problem as NaProblem
from nasrun import run as run_distributed_base_trainer
from nasrun.search_spaces import Concatenate, ConstantNode, MirrorNode, VariableNode, operation
from nasrun.search_spaces import SearchSpace as KSearchSpace

Dense = operation(keras.layers.Dense)


def load_data(outputs):
    left, right = np.random.default_rng(0).normal(size=(2, 1000, 6)).astype("float32")
    gap = (np.tanh(left[:, :2]) - np.tanh(right[:, :2])).sum(axis=1, keepdims=True)
    targets = [np.eye(2, dtype="float32")[(gap[:, 0] > 0.5) * 1], gap]

    def part(rows):
        y = [each[rows] for each in targets]
        return [left[rows], right[rows]], y if outputs == 2 else y[0]

    return part(slice(800)), part(slice(800, None))


class Twins(KSearchSpace):
    def build(self):
        left = VariableNode()
        for units in (8, 16, 32):
            left.add_op(Dense(units, activation=tf.nn.tanh))
        right = MirrorNode(left)
        self.connect(self.input_nodes[0], left)
        self.connect(self.input_nodes[1], right)
        both = ConstantNode()
        both.set_op(Concatenate(self, [left, right]))
        self.connect(both, ConstantNode(Dense(2, activation="softmax", name="output_0")))
        if isinstance(self.output_shape, list):
            self.connect(both, ConstantNode(Dense(1, name="output_1")))
        return self


def declare(outputs):
    problem = NaProblem()
    problem.load_data(load_data, outputs=outputs)
    problem.search_space(Twins)
    problem.hyperparameters(
        batch_size=32,
        learning_rate=0.01,
        num_epochs=10,
        verbose=0,
        optimizer=problem.add_hyperparameter(["adam", "rmsprop"], "optimizer"),
        patience_EarlyStopping=problem.add_hyperparameter((2, 4), "patience_EarlyStopping"),
        callbacks={"EarlyStopping": {"monitor": "val_loss", "mode": "min"}},
    )
    loss = problem.add_hyperparameter(["categorical_crossentropy", "mse"], "loss")
    problem.loss(loss, class_weights={0: 1.0, 1: 2.0} if outputs == 1 else None)
    problem.metrics({"output_0": ["acc"]} if outputs == 2 else ["acc"])
    problem.objective("val_output_0_acc__max" if outputs == 2 else "val_acc__max")
    return problem


# DeepHyper can weight classes only where there is one output.
for outputs, loss in ((1, "categorical_crossentropy"), (2, "mse")):
    problem = declare(outputs)
    scores = [
        run_distributed_base_trainer(
            dict(problem.gen_config([width], [loss, optimizer, 3]), seed=1)
        )
        for width, optimizer in ((0, "adam"), (2, "rmsprop"))
    ]
    print(f"Best accuracy: {max(scores):.3f}, with {outputs} output{'s' * (outputs > 1)}")
