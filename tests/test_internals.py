"""Each private name that nasrun uses still does what nasrun needs of it."""

import gc
import weakref

import keras
import numpy as np
import tensorflow as tf

from nasrun import internals


def test_keras_keeps_its_seed_generator_in_the_state(monkeypatch):
    generator = keras.random.SeedGenerator(1)
    monkeypatch.setitem(internals.keras_state(), internals.SEED_GENERATOR, generator)
    keras.random.normal([])
    assert generator.state.numpy().tolist() != [1, 0]


def test_keras_attaches_logits_and_masks_under_these_names():
    logits = tf.constant([[1.0, 0.0]])
    assert getattr(keras.activations.softmax(logits), internals.LOGITS) is logits
    masked = keras.layers.Masking()(logits[..., None])
    assert getattr(masked, internals.MASK).numpy().tolist() == [[True, False]]


def test_the_swapped_seed_is_tensorflows_global_one():
    previous = internals.swap_tensorflow_seed((7, None))
    try:
        assert tf.compat.v1.get_seed(3) == (7, 3)
    finally:
        internals.swap_tensorflow_seed(previous)


def test_clearing_the_kernel_cache_restarts_a_seeded_op():
    def draw():
        internals.clear_kernel_cache()
        return [float(tf.random.uniform([], seed=3)) for _ in range(2)]

    first = draw()
    assert first == draw()
    assert first[0] != first[1]


def test_graph_rewrites_can_be_switched_off():
    def value():  # Grappler turns exp(x) - 1 into the more exact expm1(x)
        return float(tf.function(lambda x: tf.exp(x) - 1, autograph=False)(tf.constant(1e-10)))

    with internals.without_graph_rewrites():
        assert value() == 0
    assert value() > 0


def test_a_graph_is_freed_once_its_custom_gradients_are_forgotten():
    def survives(forget):
        graph = tf.Graph()
        with graph.as_default():
            tf.nn.silu(tf.constant(1.0))
        if forget:
            internals.forget_custom_gradients(graph)
        reference = weakref.ref(graph)
        del graph
        gc.collect()
        return reference() is not None

    assert (survives(forget=False), survives(forget=True)) == (True, False)


def test_layers_can_be_found_from_tensors_and_inside_others():
    source, inner = keras.Input((2, 3)), keras.layers.Dense(1)
    outer = keras.layers.TimeDistributed(inner)
    output = outer(source)
    layer, (given,) = internals.producer(output)
    assert (layer is outer, given is source) == (True, True)
    assert inner in internals.nested_layers(keras.Model(source, output))


def test_batch_normalisation_uses_the_replaced_moments():
    layer = keras.layers.BatchNormalization(epsilon=0)
    internals.replace_moments(layer, lambda inputs, mask: (tf.constant([1.0]), tf.constant([4.0])))
    assert layer(np.array([[5.0]]), training=True).numpy().tolist() == [[2]]


def test_a_recurrent_layer_starts_from_the_state_that_its_wrapper_gives():
    layer = keras.layers.SimpleRNN(1, None, kernel_initializer="ones", recurrent_initializer="ones")
    internals.wrap_recurrence(layer, lambda run, sequences, state, mask: run([state[0] + 5]))
    assert layer(np.ones((1, 2, 1))).numpy().tolist() == [[7]]
