"""The two ways to run a step. The fast one overrides the plain one, and gives the same results."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cachetools
import keras
import tensorflow as tf

from nasrun._tf import direct_ops, fused_kernels, loops, private
from nasrun._tf.loops import CompiledLoop, LoopOptions, Operands, Step, Tensors
from nasrun._tf.trace_keys import trace_key

_ONE_THREAD = "SINGLE_THREADED_EXECUTOR"
_TRACES_KEPT = 8


class PlainPath:
    """Calls Keras's layers, losses and optimizers as they are, in an ordinary `tf.function`."""

    name = "plain"

    def loop(
        self, step: Step, like: Operands, options: LoopOptions, made_of: Any = None
    ) -> CompiledLoop:
        """Return a loop for such operands. `made_of`, if given, is all that the step depends on."""
        return loops.loop_on_threads(step, like, options)

    def map_rows(self, step: Step, inputs: Tensors, dtypes: tuple[tf.DType, ...]) -> Tensors:
        """Trace and run a loop of tiny steps without state, on the CPU."""
        operands = Operands(inputs, [])
        return self.loop(step, operands, LoopOptions(dtypes, on_cpu=True)).run(operands)[1]

    def tracing(
        self, model: keras.Model, layers: Sequence[Any], options: LoopOptions, replicas: int
    ) -> contextlib.AbstractContextManager[None]:
        """Return the block in which to trace a model."""
        return contextlib.nullcontext()

    def reshape(self, vectors: Tensors, shapes: Sequence[Sequence[int]]) -> Tensors:
        return [*map(tf.reshape, vectors, shapes)]

    def cross_entropy(self, target: Any, probabilities: Any, weights: Any) -> Any | None:
        """Return a plain categorical cross-entropy, or None to leave that to Keras."""
        return None

    def apply_gradients(self, optimizer: keras.Optimizer, pairs: list[tuple[Any, Any]]) -> None:
        optimizer.apply_gradients(pairs)

    def needs_variables(self, layers: Sequence[Any]) -> bool:
        """Return whether a model must have its variables even if it is never saved or shown."""
        return True

    @contextlib.contextmanager
    def before_use(self, variables: list[Any], notice: Callable[[], None]) -> Iterator[None]:
        """Call `notice` before the block can use any of the variables."""
        notice()
        yield


class FastPath(PlainPath):
    """Takes shortcuts that rest on private names, and keeps the latest traces."""

    name = "fast"
    reshape = staticmethod(direct_ops.reshape)
    cross_entropy = staticmethod(direct_ops.cross_entropy)
    before_use = staticmethod(private.noticing_use)

    def __init__(self) -> None:
        self._traces: Any = cachetools.LRUCache(_TRACES_KEPT)
        self._lock = threading.RLock()

    def loop(
        self, step: Step, like: Operands, options: LoopOptions, made_of: Any = None
    ) -> CompiledLoop:
        key = None if made_of is None else trace_key(made_of, like, options)
        with self._lock:
            loop = self._traces.get(key)
        if loop is None:
            loop = _trace(step, like, options)
            if key is not None and not loop.traced.captured_inputs:
                private.free_graph_with(loop.traced)  # later trials hide it from the collector
                with self._lock:
                    self._traces[key] = loop
        return loop

    def forget_traces(self) -> None:
        with self._lock:
            self._traces.clear()

    def map_rows(self, step: Step, inputs: Tensors, dtypes: tuple[tf.DType, ...]) -> Tensors:
        # Not an inline loop, which would stay in TensorFlow's cache of kernels.
        operands, executor = Operands(inputs, []), tf.experimental.function_executor_type
        with executor(_ONE_THREAD):
            loop = self.loop(step, operands, LoopOptions(dtypes, on_cpu=True))
        with executor("" if loops.nests_calls(loop) else _ONE_THREAD):
            return loop.run(operands)[1]

    @contextlib.contextmanager
    def tracing(
        self, model: keras.Model, layers: Sequence[Any], options: LoopOptions, replicas: int
    ) -> Iterator[None]:
        with (
            direct_ops.tracing_directly(model, options.inline),
            fused_kernels.fusing(layers, options.on_cpu, replicas),
        ):
            yield

    def apply_gradients(self, optimizer: keras.Optimizer, pairs: list[tuple[Any, Any]]) -> None:
        if fused_kernels.is_plain_adam(optimizer, [variable for _, variable in pairs]):
            fused_kernels.apply_adam(optimizer, *pairs[0])
        else:
            optimizer.apply_gradients(pairs)

    def needs_variables(self, layers: Sequence[Any]) -> bool:
        # Keras's own initializers give the same values each time that they are asked.
        initializers = [
            each for layer in layers for name, each in vars(layer).items() if "_initializer" in name
        ]
        has_rnn = any(isinstance(layer, keras.layers.RNN) for layer in layers)
        return has_rnn or not all(map(private.is_keras_own, [*layers, *initializers]))


PLAIN, FAST = PlainPath(), FastPath()


def _trace(step: Step, like: Operands, options: LoopOptions) -> CompiledLoop:
    if options.inline and not loops.nests_calls(loop := loops.loop_inline(step, like, options)):
        return loop
    loop = loops.loop_on_threads(step, like, options)
    if not options.on_cpu:
        return loop
    # On a CPU, Grappler takes longer to rewrite these graphs than its rewrites save.
    return dataclasses.replace(loop, run=private.without_graph_rewrites()(loop.run))
