"""Convolutional networks with augmentation, on two replicas, with a scaled and warmed-up rate."""

import tensorflow as tf
from sklearn.datasets import load_digits

from nasrun import Problem, evaluate
from nasrun.search_spaces import ConvSpace


def load_images():
    digits = load_digits()
    images = digits.images[..., None] / 16
    return (images[:1400], digits.target[:1400]), (images[1400:], digits.target[1400:])


def add_noise(inputs, label, noise):
    image = inputs["input_0"]
    inputs["input_0"] = image + tf.random.normal(image.shape, stddev=noise)
    return inputs, label


problem = Problem(seed=0)
problem.load_data(load_images)
problem.augment(add_noise, noise=problem.add_hyperparameter((0.0, 0.2), "noise"))
problem.search_space(ConvSpace, regression=False, num_blocks=2, filters=(16, 32))
problem.hyperparameters(
    replicas=2,  # two GPUs if there are any, and else two logical replicas on the CPU
    batch_size=16,
    learning_rate=5e-3,
    lsr_batch_size=True,
    lsr_learning_rate=True,
    warmup_lr=True,
    warmup_epochs=2,
    num_epochs=8,
    callbacks={"ReduceLROnPlateau": {"monitor": "val_acc", "patience": 2}},
)
problem.loss("categorical_crossentropy")
problem.metrics(["acc"])
problem.objective("val_acc__max")

points = problem.configuration_space().sample_configuration(3)
results = [evaluate(problem.to_config(point)) for point in points]
for result in results:
    rates = " ".join(f"{rate:.2g}" for rate in result.history["learning_rate"])
    print(f"accuracy {result.objective:.3f}  batch {result.batch_size}  rates {rates}")
print(f"Best accuracy: {max(result.objective for result in results):.3f}")
