"""Every use of a private or undocumented name in TensorFlow or Keras.

`tests/test_internals.py` watches them.
"""

import contextlib
import ctypes
import functools
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

MASK = "_keras_mask"
LOGITS = "_keras_logits"
"""What Keras attaches to a prediction for the loss to find."""

SEED_GENERATOR = "global_seed_generator"
"""The key in `keras_state` of the generator that unseeded `keras.random` calls use."""

MATMUL_WITH_BIAS = "_FusedMatMul"
"""An op that only Grappler is meant to make."""

SEED_STATE = "seed_generator_state"
"""The name of a seed generator's variable."""

TensorFlowSeed = tuple[int | None, random.Random | None]


class WatchedSeed(int):
    """A global seed that notes when an eager random op takes it, with or without its own seed."""

    was_used = False

    def __mod__(self, modulus: int) -> int:
        self.was_used |= tf.executing_eagerly()
        return int(self) % modulus


def keras_state() -> dict[str, Any]:
    """Return this thread's live Keras state: name counters, precision policy and the like."""
    return vars(global_state.GLOBAL_STATE_TRACKER)


def swap_tensorflow_seed(seed: TensorFlowSeed) -> TensorFlowSeed:
    """Set the global seed and return the old one. `tf.random.set_seed` cannot be undone."""
    current = context.context()
    previous = current._seed, getattr(current, "_rng", None)
    current._seed, current._rng = seed
    return previous


def clear_kernel_cache() -> None:
    """Drop the eager kernels, and with them the counters of seeded random ops."""
    context.context().clear_kernel_cache()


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


def forget_custom_gradients(graph: tf.Graph) -> None:
    """Unregister a finished graph's custom gradients, which would keep it alive for ever."""
    for operation in graph.get_operations():
        if operation.type == "IdentityN":
            with contextlib.suppress(ValueError):  # a plain IdentityN has no such attribute
                name = operation.get_attr("_gradient_op_type").decode()
                if name.startswith("CustomGradient-"):
                    ops._gradient_registry._registry.pop(name, None)


def has_inner_functions(graph: tf.Graph) -> bool:
    """Return whether a graph branches, loops or calls, without the cost of serialising it."""
    return bool(graph._functions)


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


@contextlib.contextmanager
def noticing_use(variables: list[keras.Variable], notice: Callable[[], None]) -> Iterator[None]:
    """Call `notice` before the block first reads or assigns any of the variables."""
    kinds: list[Any] = [type(each) for each in variables]

    def stop() -> None:
        for variable, kind in zip(variables, kinds, strict=True):
            if vars(variable).pop("_on_use", None):
                variable.__class__ = kind

    def on_use() -> None:
        stop()
        with tf.init_scope(), _outside_keras_scopes():
            notice()

    for variable, kind in zip(variables, kinds, strict=True):
        variable._on_use, variable.__class__ = on_use, _watched(kind)
    try:
        yield
    finally:
        stop()


@functools.cache
def _watched(kind: type) -> type:
    def value(variable: Any) -> Any:
        variable._on_use()
        return variable._value

    return type(kind.__name__, (kind,), {"_value": property(value)})


@contextlib.contextmanager
def _outside_keras_scopes() -> Iterator[None]:
    scopes = {name: keras_state().pop(name, None) for name in ("stateless_scope", "autocast_scope")}
    try:
        yield
    finally:
        keras_state().update(scopes)


def make_op(kind: str, inputs: list[Any], options: dict[str, Any], gradient: Any = None) -> Any:
    """Add an op to the graph, with no check of its arguments, and return its first output."""
    operation = ops.get_default_graph()._create_op_internal(kind, inputs, attrs=options)
    operation._gradient_function = gradient
    return operation.outputs[0]


@contextlib.contextmanager
def intercepting_calls(model: keras.Model, call: Callable[..., Any]) -> Iterator[None]:
    """Let `call(layer, *arguments, **options)` apply each layer of a functional model."""
    vars(model)["_run_through_graph"] = functools.partial(model._run_through_graph, call_fn=call)
    try:
        yield
    finally:
        del vars(model)["_run_through_graph"]


def producer(tensor: keras.KerasTensor) -> tuple[Any, list[keras.KerasTensor]]:
    """Return the layer or op that made a symbolic tensor, and the tensors it was called on."""
    operation, call, _ = tensor._keras_history
    return operation, list(operation._inbound_nodes[call].input_tensors)


def replace_moments(layer: keras.layers.BatchNormalization, moments: Callable[..., Any]) -> None:
    """Make a batch normalisation get its mean and variance from `moments(inputs, mask)`."""
    layer._moments = moments


def wrap_recurrence(layer: keras.layers.RNN, wrapper: Callable[..., Any]) -> None:
    """Let `wrapper(run, sequences, state, mask)` run a layer's loop over time, as `run(state)`."""
    loop = layer.inner_loop

    def wrapped(sequences: Any, initial_state: Any, mask: Any, training: bool = False) -> Any:
        run = functools.partial(loop, sequences, mask=mask, training=training)
        return wrapper(run, sequences, initial_state, mask)

    layer.inner_loop = wrapped


def copy_lambda(layer: keras.layers.Lambda, name: str | None) -> keras.layers.Lambda:
    """Return a new layer with the same function, which would not survive a config."""
    return keras.layers.Lambda(
        layer.function,
        layer._output_shape,
        layer.mask,
        layer.arguments,
        name=name,
        dtype=layer.dtype_policy,
    )


def needs_real_variables(error: Exception) -> bool:
    """Return whether a layer failed only because its variables were deferred."""
    return "stateless scope" in str(error)


def velocities(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Return the variables that hold past gradients already multiplied by the rate."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if not isinstance(optimizer, keras.optimizers.SGD | keras.optimizers.RMSprop):
        return []
    return [variable for variable in optimizer.variables if variable.name.endswith("_momentum")]


def nested_layers(model: keras.Layer) -> list[keras.Layer]:
    """Return every layer inside a model, at any depth."""
    return list(model._flatten_layers(include_self=False))
