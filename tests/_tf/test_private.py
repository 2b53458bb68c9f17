"""Each private name that nasrun uses still does what nasrun needs of it."""

import gc
import random
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

from nasrun._tf import private


def test_keras_keeps_its_seed_generator_in_the_state():
    generator = keras.random.SeedGenerator(1)
    outer = private.swap_keras_state({})
    private.use_seed_generator(generator)
    keras.random.normal([])
    private.swap_keras_state(outer)
    assert generator.state.numpy().tolist() != [1, 0]


def test_keras_attaches_logits_and_masks_under_these_names():
    logits, (mask_name, logits_name) = tf.constant([[1.0, 0.0]]), private.mask_and_logits_names()
    assert getattr(keras.activations.softmax(logits), logits_name) is logits
    masked = keras.layers.Masking()(logits[..., None])
    assert getattr(masked, mask_name).numpy().tolist() == [[True, False]]


def test_the_swapped_seed_is_tensorflows_global_one():
    previous = private.swap_tensorflow_seed((7, None))
    try:
        assert tf.compat.v1.get_seed(3) == (7, 3)
    finally:
        private.swap_tensorflow_seed(previous)


def test_clearing_the_kernel_cache_restarts_a_seeded_op():
    def draw():
        private.clear_kernel_cache()
        return [float(tf.random.uniform([], seed=3)) for _ in range(2)]

    first = draw()
    assert first == draw()
    assert first[0] != first[1]


def test_graph_rewrites_can_be_switched_off():
    def value():  # Grappler turns exp(x) - 1 into the more exact expm1(x)
        return float(tf.function(lambda x: tf.exp(x) - 1, autograph=False)(tf.constant(1e-10)))

    with private.without_graph_rewrites():
        assert value() == 0
    assert value() > 0


def test_a_graph_is_freed_once_its_custom_gradients_are_forgotten():
    def survives(forget):
        graph = tf.Graph()
        with graph.as_default():
            tf.nn.silu(tf.constant(1.0))
        if forget:
            private.forget_custom_gradients(graph)
        reference = weakref.ref(graph)
        del graph
        gc.collect()
        return reference() is not None

    assert (survives(forget=False), survives(forget=True)) == (True, False)


def test_layers_can_be_found_from_tensors_and_inside_others():
    source, inner = keras.Input((2, 3)), keras.layers.Dense(1)
    outer = keras.layers.TimeDistributed(inner)
    output = outer(source)
    layer, (given,) = private.producer(output)
    assert (layer is outer, given is source) == (True, True)
    assert inner in private.nested_layers(keras.Model(source, output))


def test_batch_normalisation_uses_the_replaced_moments():
    layer = keras.layers.BatchNormalization(epsilon=0)
    with private.replacing_moments(layer, lambda *_: (tf.constant([1.0]), tf.constant([4.0]))):
        assert layer(np.array([[5.0]]), training=True).numpy().tolist() == [[2]]


def test_a_recurrent_layer_starts_from_the_state_that_its_wrapper_gives():
    layer = keras.layers.SimpleRNN(1, None, kernel_initializer="ones", recurrent_initializer="ones")
    with private.wrapping_recurrence(layer, lambda run, _, state, mask: run([state[0] + 5])):
        assert layer(np.ones((1, 2, 1))).numpy().tolist() == [[7]]
    assert layer(np.ones((1, 2, 1))).numpy().tolist() == [[2]]


def test_a_watched_seed_notes_each_eager_random_op():
    seed = private.WatchedSeed(7)
    previous = private.swap_tensorflow_seed((seed, None))
    try:
        keras.random.uniform([], seed=1)
        assert not seed.was_used
        tf.random.uniform([], seed=1)
        assert seed.was_used
    finally:
        private.swap_tensorflow_seed(previous)


def test_the_swapped_generator_makes_the_seeds_of_ops():
    generator = random.Random(0)
    previous = private.swap_tensorflow_seed((7, generator))
    try:
        tf.random.uniform([])
    finally:
        private.swap_tensorflow_seed(previous)
    assert generator.getstate() != random.Random(0).getstate()


def test_names_and_the_precision_policy_are_in_keras_state():
    outer = private.swap_keras_state({})
    keras.config.set_dtype_policy("float64")
    keras.layers.Dense(1)
    private.swap_keras_state({})
    layer = keras.layers.Dense(1)
    private.swap_keras_state(outer)
    assert (layer.name, layer.compute_dtype) == ("dense", "float32")


def test_a_loss_reads_the_logits_and_the_mask_that_are_set():
    predicted = tf.constant([[0.5, 0.5], [0.5, 0.5]])
    mask_name, logits_name = private.mask_and_logits_names()
    setattr(predicted, logits_name, tf.constant([[99.0, 0.0], [0.0, 99.0]]))
    setattr(predicted, mask_name, tf.constant([True, False]))
    assert keras.losses.CategoricalCrossentropy()(np.array([[1.0, 0.0]] * 2), predicted) == 0


def test_velocities_are_found():
    for optimizer in (keras.optimizers.SGD(momentum=0.5), keras.optimizers.RMSprop(momentum=0.5)):
        optimizer.build([keras.Variable(np.ones(3))])
        assert [each.shape for each in private.velocities(optimizer)] == [(3,)]


def test_a_layer_that_needs_real_variables_is_told_by_its_error():
    with keras.StatelessScope(), pytest.raises(ValueError, match="variable") as raised:
        keras.Variable(np.ones(1))
    assert private.needs_real_variables(raised.value)


def test_a_copied_lambda_keeps_its_shape():
    layer = keras.layers.Lambda(lambda x: tf.concat([x, x], 1), (4,))
    assert private.copy_lambda(layer, None)(keras.Input((2,))).shape == (None, 4)


@pytest.mark.parametrize("use", [keras.Variable.numpy, lambda each: each.assign([5.0])])
def test_the_first_use_of_a_variable_is_noticed_before_it_happens(use):
    variable, seen = keras.Variable([1.0]), []
    with private.noticing_use([variable], lambda: seen.append(variable.numpy().item())):
        assert (variable.shape, seen) == ((1,), [])
        use(variable)
        use(variable)
    assert (seen, type(variable)) == ([1], keras.Variable)


def test_a_use_inside_a_stateless_graph_is_noticed_outside_it():
    variable = keras.Variable([1.0])

    def read():
        with keras.StatelessScope():
            return variable * 1

    with private.noticing_use([variable], lambda: variable.assign([2.0])):
        assert tf.function(read, autograph=False)() == 2


def test_an_op_that_is_made_directly_has_the_gradient_that_it_was_given():
    def gradient(x):
        options = {"T": tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)}
        return tf.gradients(
            private.make_op("Neg", [x], options, lambda op, upstream: [upstream * 7]), x
        )[0]

    assert tf.function(gradient, autograph=False)(tf.constant(1.0)) == 7


def test_each_call_of_a_layer_can_be_intercepted():
    source = keras.Input((1,))
    model = keras.Model(source, keras.layers.Dense(1)(source))
    with private.intercepting_calls(model, lambda layer, given: given[0] + layer.units):
        assert model(np.zeros((1, 1))) == 1
    assert model(np.zeros((1, 1))) == 0


def test_a_graph_tells_of_its_branches_and_its_random_ops():
    def traced(function):
        return tf.function(function, autograph=False).get_concrete_function(tf.constant(1.0))

    plain, branching = traced(tf.abs), traced(lambda x: tf.cond(x > 0, draw, lambda: x))
    assert [private.has_inner_functions(each.graph) for each in (plain, branching)] == [0, 1]
    assert [private.has_random_ops(each) for each in (plain, branching)] == [0, 1]


def draw(*_):
    return tf.random.uniform([])


def test_the_stages_of_a_pipeline_can_be_walked():
    endless = tf.data.Dataset.range(3).map(draw).repeat().filter(tf.math.is_finite)
    functions = private.pipeline_functions(endless)
    assert [private.has_random_ops(each) for each in functions] == [False, True]
    ending = endless.take(2), endless.take_while(tf.math.is_nan)
    assert [private.never_ends(each) for each in (endless, *ending)] == [True, False, False]
