"""Finds the optimizer state that must follow a change of the rate."""

import keras


def velocities(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Return the variables that hold past gradients already multiplied by the rate."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if not isinstance(optimizer, keras.optimizers.SGD | keras.optimizers.RMSprop):
        return []
    return [variable for variable in optimizer.variables if variable.name.endswith("_momentum")]
