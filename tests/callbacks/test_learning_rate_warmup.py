import keras
import numpy as np
from problems import regression

from nasrun.callbacks import LearningRateWarmupCallback


def test_it_warms_up_a_plain_fit_with_corrected_momentum():
    x, y = regression(rows=32)[0]
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, use_bias=False)])
    weights, velocity = model.get_weights()[0].astype(float), 0
    model.compile(keras.optimizers.SGD(1.0, momentum=0.9), "mse")
    warmup = LearningRateWarmupCallback(n_replicas=4, initial_lr=0.04, warmup_epochs=2)
    model.fit(x, y, batch_size=16, epochs=3, shuffle=False, callbacks=[warmup], verbose=0)
    for step, rate in enumerate([0.01, 0.02, 0.03, 0.04, 0.04, 0.04]):
        rows = slice(step % 2 * 16, step % 2 * 16 + 16)
        velocity = 0.9 * velocity + 2 * x[rows].T @ (x[rows] @ weights - y[rows]) / 16
        weights = weights - rate * velocity
    np.testing.assert_allclose(model.get_weights()[0], weights, atol=1e-5)
