"""The networks of a 10-layer DenseSkipCoSpace, in plain Keras, for searches that have no spaces."""

from typing import Any

from tasks import Request, is_regression, load

LAYERS = 10
OPTIONS = [options for cell in range(LAYERS) for options in [31] + [2] * min(cell + 1, 3)]
ACTIVATIONS = [None, "swish", "relu", "tanh", "sigmoid"]


def build(request: Request, arch_seq: list[int]) -> Any:
    import keras
    from keras import layers

    choices = iter(arch_seq)
    features, outputs = (array.shape[1] for array in load(request["data"])[1])
    anchors = [keras.Input((features,))]
    for _ in range(LAYERS):
        tensor = anchors[-1]
        if choice := next(choices):
            size, activation = divmod(choice - 1, 5)
            tensor = layers.Dense(16 * (size + 1), ACTIVATIONS[activation])(tensor)
        width = tensor.shape[-1]
        skips = [anchor for anchor in anchors[-3:] if next(choices)]
        skips = [skip if skip.shape[-1] == width else layers.Dense(width)(skip) for skip in skips]
        anchors.append(layers.ReLU()(layers.Add()([tensor, *skips])) if skips else tensor)
    head = layers.Dense(outputs, None if is_regression(request) else "softmax")
    return keras.Model(anchors[0], head(anchors[-1]))
