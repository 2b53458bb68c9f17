"""Keras callbacks that a config can name. They also work in a plain `model.fit`."""

from nasrun.callbacks.csv_extended_logger import CSVExtendedLogger
from nasrun.callbacks.learning_rate_warmup import LearningRateWarmupCallback
from nasrun.callbacks.stop_if_unfeasible import StopIfUnfeasible
from nasrun.callbacks.tensorboard import TensorBoard
from nasrun.callbacks.time_stopping import TimeStopping

__all__ = [
    "CSVExtendedLogger",
    "LearningRateWarmupCallback",
    "StopIfUnfeasible",
    "TensorBoard",
    "TimeStopping",
]
