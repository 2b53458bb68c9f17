"""Fixed weights and inputs, so that two builds of one network can be compared by their outputs."""

import numpy as np


def wave(shape):
    steps = np.arange(np.prod(shape, dtype=int), dtype=np.float64)
    values = np.sin(0.37 * steps**2 % 1000 + sum(shape)) / np.sqrt(shape[0])
    return values.reshape(shape).astype("float32")


def outputs_of(model):
    model.set_weights([wave(weight.shape) for weight in model.get_weights()])
    inputs = [3 * wave((2, *tensor.shape[1:])) for tensor in model.inputs]
    outputs = model(inputs if len(inputs) > 1 else inputs[0], training=False)
    return [np.asarray(each) for each in (outputs if isinstance(outputs, list) else [outputs])]
