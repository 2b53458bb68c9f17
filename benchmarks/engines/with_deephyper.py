"""Evaluates with DeepHyper 0.7's `run_distributed_base_trainer`."""

import functools
import types
from typing import Any

from serving import Request, Timed, in_pool, serve
from spaces import find_space
from tasks import arrays, build_and_sample, config_of, score_of

_MOST_REPLICAS = 4


@functools.cache
def started() -> Any:
    """Give TensorFlow its logical devices, and return its `MirroredStrategy`."""
    import tensorflow as tf

    devices = [tf.config.LogicalDeviceConfiguration()] * _MOST_REPLICAS
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
    return tf.distribute.MirroredStrategy


def space_class(request: Request) -> type:
    started()
    import tensorflow as tf
    from deephyper.nas import KSearchSpace, node, operation
    from deephyper.nas.spacelib import tabular

    names = vars(node) | vars(operation) | vars(tabular) | {"SearchSpace": KSearchSpace}
    return find_space(request["space"], types.SimpleNamespace(**names), tf.keras.layers)


def evaluate(request: Request) -> Timed:
    space = space_class(request)
    import tensorflow as tf
    from deephyper.nas.run import run_distributed_base_trainer
    from deephyper.problem import NaProblem
    from sources import generators

    # It makes the strategy itself, and has no setting for the devices.
    devices = [f"CPU:{n}" for n in range(request["hyperparameters"].pop("replicas", 1))]
    reduction = tf.distribute.ReductionToOneDevice()  # the default fails once the devices change
    tf.distribute.MirroredStrategy = functools.partial(started(), devices, reduction)
    loader = generators if request["source"] == "generators" else arrays
    config = config_of(NaProblem(), space, request, loader)
    return lambda: score_of(request, run_distributed_base_trainer(config))


def sample(request: Request) -> Timed:
    cls = space_class(request)
    return functools.partial(build_and_sample, cls, request)


if __name__ == "__main__":
    serve(evaluate=evaluate, command=evaluate, workers=in_pool(evaluate), space=sample)
