"""Keras callbacks that a config can name. They also work in a plain `model.fit`."""

from nasrun.callbacks.learning_rate_warmup import LearningRateWarmupCallback

__all__ = ["LearningRateWarmupCallback"]
