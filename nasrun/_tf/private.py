"""Every use of a private or undocumented name in TensorFlow or Keras.

A name that is gone must raise. So each is read before it is replaced, and never with a default.
`tests/_tf/test_renamed.py` renames each of them in turn.
"""

import contextlib
import ctypes
import functools
import inspect
import random
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from tensorflow.python.eager import context
from tensorflow.python.framework import func_graph, ops

from nasrun.failures import CHOSEN, own_code

TensorFlowSeed = tuple[int | None, random.Random | None]
_WITH_VELOCITY = (keras.optimizers.SGD, keras.optimizers.RMSprop)


@contextlib.contextmanager
def overriding(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give one object another value for an attribute or a method that it already has."""
    with own_code():
        getattr(owner, name)
    own = vars(owner)
    previous = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        own.update(previous) if previous else own.pop(name)  # in place: trace keys see the order


def wrapping(
    layer: keras.Layer, method: str, wrapper: Callable[..., Any]
) -> contextlib.AbstractContextManager[None]:
    """Let `wrapper(original, *arguments)` stand in for a layer's method."""
    with own_code():
        original = CHOSEN("")(getattr(layer, method))
    return overriding(layer, method, functools.partial(own_code()(wrapper), original))


# Random state


class WatchedSeed(int):
    """A global seed that notes when an eager random op takes it, with or without its own seed."""

    was_used = False

    def __mod__(self, modulus: int) -> int:
        self.was_used |= tf.executing_eagerly()
        return int(self) % modulus


def swap_keras_state(state: dict[str, Any]) -> dict[str, Any]:
    """Replace this thread's name counters, scopes and precision policy. Return the old ones."""
    live = vars(global_state.GLOBAL_STATE_TRACKER)
    previous = dict(live)
    live.clear()
    live.update(state)
    return previous


def use_seed_generator(generator: keras.random.SeedGenerator) -> None:
    """Make this thread's unseeded `keras.random` calls draw from a generator."""
    global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, generator)


def swap_tensorflow_seed(seed: TensorFlowSeed) -> TensorFlowSeed:
    """Set the global seed and return the old one. `tf.random.set_seed` cannot be undone."""
    current = context.context()
    previous = current._seed, vars(current).get("_rng")  # there is none before the first seed
    current._seed, current._rng = seed
    return previous


@functools.cache
@own_code()
def check_swaps() -> None:
    """Make sure that both swaps work, before one of them is left half done."""
    seed, generator = WatchedSeed(7), random.Random(0)
    before, previous = generator.getstate(), swap_tensorflow_seed((seed, generator))
    try:
        tf.compat.v1.get_seed(None)
    finally:
        swap_tensorflow_seed(previous)
    with _without_keras_state():
        use_seed_generator(keras.random.SeedGenerator(0))
    if not seed.was_used or generator.getstate() == before:
        raise AttributeError("TensorFlow keeps its global seed in another place.")


def clear_kernel_cache() -> None:
    """Drop the eager kernels, and with them the counters of seeded random ops."""
    context.context().clear_kernel_cache()


# Models and layers


def is_keras_own(item: Any) -> bool:
    """Return whether a function, or an object's class, is part of Keras."""
    defined = item if inspect.isroutine(item) else type(item)
    return str(getattr(defined, "__module__", "")).startswith("keras.")


@own_code()
def origin(tensor: keras.KerasTensor) -> tuple[Any, int, int]:
    """Return the layer or op that made a symbolic tensor, in which call, and as which output."""
    return tuple(tensor._keras_history)


@own_code()
def producer(tensor: keras.KerasTensor) -> tuple[Any, list[keras.KerasTensor]]:
    """Return the layer or op that made a symbolic tensor, and the tensors it was called on."""
    operation, call, _ = origin(tensor)
    return operation, list(operation._inbound_nodes[call].input_tensors)


def calls_of(operation: Any) -> list[tuple[Any, Any]]:
    """Return the arguments and the keywords of each symbolic call of a layer or op."""
    return [(node.arguments.args, node.arguments.kwargs) for node in operation._inbound_nodes]


@own_code()
def nested_layers(model: keras.Layer) -> list[keras.Layer]:
    """Return every layer inside a model, at any depth."""
    return list(model._flatten_layers(include_self=False))


def copy_lambda(layer: keras.layers.Lambda, name: str | None) -> keras.layers.Lambda:
    """Return a new layer with the same function, which would not survive a config."""
    with own_code():
        arguments = layer.function, layer._output_shape, layer.mask, layer.arguments
    return keras.layers.Lambda(*arguments, name=name, dtype=layer.dtype_policy)


@functools.cache
@own_code()
def mask_and_logits_names() -> tuple[str, str]:
    """Return the attributes by which a prediction tells the loss of its mask and its logits."""
    with tf.init_scope(), _without_keras_state():
        sample = tf.ones((1, 1, 1))
        (mask,) = vars(keras.layers.Masking()(sample)).keys() - vars(sample).keys()
        (logits,) = vars(keras.activations.sigmoid(sample)).keys() - vars(sample).keys()
    return mask, logits


def needs_real_variables(error: Exception) -> bool:
    """Return whether a layer failed only because its variables were deferred."""
    with keras.StatelessScope(initialize_variables=False):
        return _repeats(error, lambda: keras.Variable(0.0, name="probe"))


def is_tf_op_on_keras_tensor(error: Exception) -> bool:
    return _repeats(error, lambda: tf.convert_to_tensor(keras.KerasTensor((), name="probe")))


def _repeats(error: Exception, mistake: Callable[[], Any]) -> bool:
    """Return whether an error has the words that Keras has for a mistake, whatever they are now."""
    try:
        mistake()
    except ValueError as refusal:
        return str(refusal).partition(".")[0] in str(error)
    return False


def replacing_moments(
    layer: keras.layers.BatchNormalization, moments: Callable[..., Any]
) -> contextlib.AbstractContextManager[None]:
    """Make a batch normalisation get its mean and variance from `moments(inputs, mask)`."""
    return overriding(layer, "_moments", own_code()(moments))


def wrapping_recurrence(
    layer: keras.layers.RNN, wrapper: Callable[..., Any]
) -> contextlib.AbstractContextManager[None]:
    """Let `wrapper(run, sequences, state, mask)` run a layer's loop over time, as `run(state)`."""

    def wrapped(loop: Any, sequences: Any, initial_state: Any, mask: Any, **options: Any) -> Any:
        run = functools.partial(loop, sequences, mask=mask, **options)
        return wrapper(run, sequences, initial_state, mask)

    return wrapping(layer, "inner_loop", wrapped)


@contextlib.contextmanager
def uncompiled(model: keras.Model) -> Iterator[None]:
    """Keep the optimizer out of a saved file: its state belongs to the buffer, not the layers."""
    if not model.compiled:
        yield
        return
    with overriding(model, "compiled", False), overriding(model, "optimizer", None):
        yield


def velocities(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Return the variables that hold past gradients already multiplied by the rate."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        optimizer = optimizer.inner_optimizer
    if not (optimizer.built and isinstance(optimizer, _WITH_VELOCITY)):
        return []
    is_sgd = isinstance(optimizer, keras.optimizers.SGD)
    slots = optimizer.momentums if is_sgd else optimizer._momentums
    return [each for each in slots if each is not None]


# Graphs and pipelines


def forget_custom_gradients(graph: tf.Graph) -> None:
    """Unregister a finished graph's custom gradients, which would keep it alive for ever."""
    for operation in graph.get_operations():
        if operation.type == "IdentityN":
            with contextlib.suppress(ValueError):  # a plain IdentityN has no such attribute
                name = operation.get_attr("_gradient_op_type").decode()
                if name.startswith("CustomGradient-"):
                    ops._gradient_registry._registry.pop(name, None)


def has_random_ops(function: Any) -> bool:
    """Return whether a traced function holds an op that counts on from a seed."""
    graph = function.graph.as_graph_def()
    inner = [node for each in graph.library.function for node in each.node_def]
    return any("seed2" in node.attr for node in [*graph.node, *inner])


def pipeline_functions(dataset: tf.data.Dataset) -> list[Any]:
    """Return the traced functions of every stage of a dataset."""
    stages = [dataset]
    for stage in stages:  # it grows; a chain of `concatenate` may be too deep for recursion
        stages += stage._inputs()
    return [each.function for stage in stages for each in stage._functions()]


def never_ends(dataset: tf.data.Dataset) -> bool:
    """Return whether a dataset is endless, also behind a stage like `filter`, which hides that."""
    count, earlier = dataset.cardinality(), dataset._inputs()
    if count != tf.data.UNKNOWN_CARDINALITY or type(dataset).__name__.startswith("_Take"):
        return bool(count == tf.data.INFINITE_CARDINALITY)
    return len(earlier) == 1 and never_ends(earlier[0])


def with_graph_control_flow(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function whose `if` and `for` work on tensors, as they do inside `tf.data`."""
    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx())


# Clusters


def prepare_for_cluster(rank: int, ranks: int, join_seconds: int, silent_seconds: int) -> None:
    """Give the multi-worker strategy its time limits, and let it start after TensorFlow has.

    It refuses that only for the sake of a Grappler option, and a `Problem` may have started it.
    """
    current, leader = context.context(), "/job:worker/replica:0/task:0"
    handle, current._context_handle = current._context_handle, None
    try:
        current.configure_collective_ops(leader, device_filters=(f"/job:worker/task:{rank}",))
        current.configure_coordination_service(
            "standalone",
            leader,
            cluster_register_timeout_in_ms=1000 * join_seconds,
            heartbeat_timeout_in_ms=1000 * silent_seconds,
            coordinated_jobs=[
                context.coordination_config_pb2.CoordinatedJob(name="worker", num_tasks=ranks)
            ],
        )
    finally:
        current._context_handle = handle


def abort_cluster(reason: str) -> None:
    """Make every rank's collectives fail with `reason`, now and from now on."""
    with contextlib.suppress(tf.errors.OpError):  # another rank has already done so
        context.context().report_error_to_cluster(tf.errors.ABORTED, reason)
    context.context().abort_collective_ops(tf.errors.ABORTED, reason)


# For the fast path only


@contextlib.contextmanager
def without_graph_rewrites() -> Iterator[None]:
    """Switch Grappler off for this thread. The public switch is for the whole process."""
    current = context.context()
    previous = current.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(previous.config_proto_serialized)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    current.function_call_options = context.FunctionCallOptions(previous.executor_type, config)
    try:
        yield
    finally:
        current.function_call_options = previous


@contextlib.contextmanager
def on_this_thread() -> Iterator[None]:
    """Keep the eager kernels that this thread runs from sharing their work out."""
    get, put = _parallelism_limit()
    previous = get()
    put(1)
    try:
        yield
    finally:
        put(previous)


@functools.cache
def _parallelism_limit() -> tuple[Callable[[], int], Callable[[int], object]]:
    """Return the accessors of a thread's limit, which only `tf.data` can otherwise set."""
    try:
        library = ctypes.CDLL(
            str(next(Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework*")))
        )
        names = (f"_ZN10tensorflow26{verb}PerThreadMaxParallelismE" for verb in ("Get", "Set"))
        return library[next(names) + "v"], library[next(names) + "i"]
    except (StopIteration, OSError, AttributeError):  # another build: it is only slower there
        return int, int


def has_inner_functions(graph: tf.Graph) -> bool:
    """Return whether a graph branches, loops or calls, without the cost of serialising it."""
    return bool(graph._functions)


def free_graph_with(function: Any) -> None:
    """Break the cycles of a traced function's graph when the function goes, so that it goes too."""
    dismantle, graph = func_graph.dismantle_func_graph, function.graph

    def free() -> None:
        dismantle(graph)
        graph.inputs = graph.outputs = graph.control_outputs = graph.structured_outputs = ()
        graph._resource_tensor_inputs = graph._unfeedable_tensors = ()

    weakref.finalize(function, free).atexit = False


def captures_besides(tensors: list[Any]) -> list[Any]:
    """Return the placeholders of what else the function that is being traced has captured."""
    known = set(map(id, tensors))
    return [inner for outer, inner in ops.get_default_graph().captures if id(outer) not in known]


def make_op(kind: str, inputs: list[Any], options: dict[str, Any], gradient: Any = None) -> Any:
    """Add an op to the graph, with no check of its arguments, and return its first output."""
    operation = ops.get_default_graph()._create_op_internal(kind, inputs, attrs=options)
    operation._gradient_function = operation._gradient_function or gradient
    return operation.outputs[0]


def matmul_with_bias(inputs: list[Any], options: dict[str, Any], gradient: Any) -> Any:
    """Add an op that only Grappler is meant to make."""
    return make_op("_FusedMatMul", inputs, options, gradient)


def intercepting_calls(
    model: keras.Model, shortcut: Callable[..., Any]
) -> contextlib.AbstractContextManager[None]:
    """Let `shortcut(layer, arguments)` apply each layer of a model, unless it returns None."""
    guarded = own_code()(shortcut)

    def call(layer: Any, *arguments: Any, **options: Any) -> Any:
        made = guarded(layer, arguments)
        return layer(*arguments, **options) if made is None else made

    with own_code():
        run = functools.partial(model._run_through_graph, call_fn=call)
        inspect.signature(run)  # it raises if that keyword is gone
    return overriding(model, "_run_through_graph", run)


def adam_slots(optimizer: keras.optimizers.Adam) -> tuple[list[Any], list[Any]]:
    """Return the first and the second moments."""
    return optimizer._momentums, optimizer._velocities


@contextlib.contextmanager
def noticing_use(variables: list[keras.Variable], notice: Callable[[], None]) -> Iterator[None]:
    """Call `notice` before the block first reads or assigns any of the variables."""
    kinds: list[Any] = [type(each) for each in variables]

    def stop() -> None:
        for variable, kind in zip(variables, kinds, strict=True):
            if vars(variable).pop("on_first_use", None):
                variable.__class__ = kind

    def on_first_use() -> None:
        stop()
        with own_code(), tf.init_scope(), _without_keras_state():
            notice()

    if variables and "_value" not in vars(variables[0]):
        raise AttributeError("Keras keeps the value of a variable in another place.")
    for variable, kind in zip(variables, kinds, strict=True):
        variable.on_first_use, variable.__class__ = on_first_use, _watched(kind)
    try:
        yield
    finally:
        stop()


@functools.cache
def _watched(kind: type) -> type:
    def value(variable: Any) -> Any:
        variable.on_first_use()
        return variable._value

    return type(kind.__name__, (kind,), {"_value": property(value)})


@contextlib.contextmanager
def _without_keras_state() -> Iterator[None]:
    """Step out of Keras's scopes."""
    outer = swap_keras_state({})
    try:
        yield
    finally:
        swap_keras_state(outer)
