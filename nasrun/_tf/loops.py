"""Turns the trace of one step into a function that runs many."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from nasrun._tf import private

Tensors = list[Any]
Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
"""From one slice of each input, and the state, to the new state and some outputs."""


class Operands(NamedTuple):
    """All that a loop works on. The `variables` are those that its step reads or assigns."""

    inputs: Tensors
    state: Tensors
    variables: Sequence[tf.Variable] = ()


@dataclass(frozen=True)
class LoopOptions:
    """How a loop should run.

    Attributes:
        dtypes: Those of the step's outputs.
        overlap: How many steps may run at once.
        inline: Whether it is best run on the calling thread alone.
    """

    dtypes: tuple[tf.DType, ...]
    on_cpu: bool
    overlap: int = 1
    inline: bool = False


@dataclass(frozen=True)
class CompiledLoop:
    """`run` takes a step for each slice, and returns the last state and each output stacked."""

    run: Callable[[Operands], tuple[Tensors, Tensors]]
    traced: Any


def loop_on_threads(step: Step, like: Operands, options: LoopOptions) -> CompiledLoop:
    """Trace a loop that TensorFlow spreads over its threads and devices."""

    def many_steps(inputs: Tensors, state: Tensors, variables: Any) -> Any:
        count = tf.shape(inputs[0])[0]
        _, state, lists = tf.while_loop(
            lambda index, *_: index < count,
            functools.partial(_advance, step, inputs),
            (0, state, _new_lists(options.dtypes, count)),
            parallel_iterations=options.overlap,
        )
        return state, _stacked(lists, options.dtypes)

    function = tf.function(many_steps, autograph=False)
    traced = function.get_concrete_function(input_specs(like), like.state, like.variables)
    return CompiledLoop(lambda operands: traced(*operands), traced)


def loop_inline(step: Step, like: Operands, options: LoopOptions) -> CompiledLoop:
    """Trace a loop that runs on the calling thread alone, as one eager op.

    Where an op takes microseconds, handing it to another thread costs more than it saves. Such a
    loop is also quicker to set up, because nothing is placed, partitioned or rewritten.
    """

    def body(
        index: Any, count: Any, state: Tensors, lists: Tensors, inputs: Tensors, variables: Any
    ) -> Any:
        index, state, lists = _advance(step, inputs, index, state, lists)
        # A loop's body gives back all that it takes, also what it has captured.
        handles = [each.handle for each in variables]
        return index, count, state, lists, inputs, handles, private.captures_besides(handles)

    scalar, handle = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.variant)
    traced = tf.function(body, autograph=False).get_concrete_function(
        scalar,
        scalar,
        like.state,
        [handle] * len(options.dtypes),
        input_specs(like),
        like.variables,
    )
    condition = _is_below_count(*(each.dtype for each in traced.inputs))

    def run(operands: Operands) -> tuple[Tensors, Tensors]:
        inputs, state, variables = operands
        first, count = tf.constant(0), tf.constant(len(inputs[0]))
        given = [first, count, *state, *_new_lists(options.dtypes, count), *inputs]
        given += [each.handle for each in variables] + traced.captured_inputs
        with private.on_this_thread():
            made = tf.raw_ops.While(input=given, cond=condition, body=traced)[2:]
        lists = made[len(state) :][: len(options.dtypes)]
        return made[: len(state)], _stacked(lists, options.dtypes)

    return CompiledLoop(run, traced)


def nests_calls(loop: CompiledLoop) -> bool:
    """A branch or a call within another would wait for a second thread, and there may be none."""
    if not private.has_inner_functions(loop.traced.graph):
        return False
    functions = loop.traced.graph.as_graph_def().library.function
    options = (
        each for function in functions for op in function.node_def for each in op.attr.values()
    )
    return any(each.func.name or each.list.func for each in options)


def input_specs(like: Operands) -> list[tf.TensorSpec]:
    return [tf.TensorSpec((None, *each.shape[1:]), each.dtype) for each in like.inputs]


def _advance(step: Step, inputs: Tensors, index: Any, state: Tensors, lists: Tensors) -> Any:
    state, made = step([tf.raw_ops.Gather(params=each, indices=index) for each in inputs], state)
    private.forget_custom_gradients(tf.compat.v1.get_default_graph())
    lists = [
        tf.raw_ops.TensorListSetItem(input_handle=each, index=index, item=value)
        for each, value in zip(lists, made, strict=True)
    ]
    return index + 1, state, lists


@functools.lru_cache(32)
def _is_below_count(*dtypes: tf.DType) -> Any:
    function = tf.function(lambda index, count, *others: index < count, autograph=False)
    return function.get_concrete_function(*(tf.TensorSpec(None, each) for each in dtypes))


def _new_lists(dtypes: Sequence[tf.DType], count: Any) -> Tensors:
    return [
        tf.raw_ops.TensorListReserve(element_shape=-1, num_elements=count, element_dtype=dtype)
        for dtype in dtypes
    ]


def _stacked(lists: Tensors, dtypes: Sequence[tf.DType]) -> Tensors:
    return [
        tf.raw_ops.TensorListStack(input_handle=each, element_shape=-1, element_dtype=dtype)
        for each, dtype in zip(lists, dtypes, strict=True)
    ]
