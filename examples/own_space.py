"""A space of your own: are two digits the same? Two inputs share one encoder's weights."""

import keras
import numpy as np
from sklearn.datasets import load_digits

from nasrun import Problem, run
from nasrun.search_spaces import (
    Concatenate,
    ConstantNode,
    Identity,
    MirrorNode,
    SearchSpace,
    VariableNode,
    operation,
)

Dense = operation(keras.layers.Dense)


class SiameseSpace(SearchSpace):
    def build(self):
        encoder = VariableNode("encoder")
        for units in (16, 64):
            encoder.add_op(Dense(units, activation="relu"))
        twin = MirrorNode(encoder)
        self.connect(self.input_nodes[0], encoder)
        self.connect(self.input_nodes[1], twin)

        comparer = VariableNode("comparer")
        comparer.add_op(Identity())
        comparer.add_op(Dense(64, activation="relu"))
        self.connect(ConstantNode(Concatenate(self, [encoder, twin])), comparer)
        self.connect(comparer, ConstantNode(Dense(1, activation="sigmoid")))
        return self


def load_pairs(pairs):
    images, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)

    def draw(rows, count):
        left, right = rng.choice(rows, (2, count))
        return [images[left] / 16, images[right] / 16], labels[left] == labels[right]

    return draw(np.arange(1400), pairs), draw(np.arange(1400, len(images)), pairs // 4)


problem = Problem(seed=0)
problem.load_data(load_pairs, pairs=8000)
problem.search_space(SiameseSpace)
problem.hyperparameters(batch_size=128, learning_rate=3e-3, num_epochs=15)
problem.loss("binary_crossentropy", class_weights={True: 9})
problem.metrics(["auroc"])
problem.objective("val_auroc__max")

scores = {}
for arch_seq in ((0, 0), (0, 1), (1, 1)):
    scores[arch_seq] = run(problem.gen_config(arch_seq))
    print(f"{arch_seq}: {scores[arch_seq]:.3f}")
print(f"Best area under the ROC curve: {max(scores.values()):.3f}")
