"""Turns the trace of one step into a function that runs many."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from nasrun._tf import private

_ONE_THREAD = "SINGLE_THREADED_EXECUTOR"

Tensors = list[Any]
Types = list[tf.DType]
Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
"""From one slice of each input, and the state, to the new state and some records."""
Looped = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
"""The same for all the slices in turn, with each record stacked."""


def loop_on_threads(
    step: Step,
    inputs: Tensors,
    state: Tensors,
    records: Types,
    overlap: int = 1,
    on_cpu: bool = True,
) -> Looped:
    """Trace a loop that TensorFlow spreads over its threads and devices, for tensors like these."""
    traced = _traced_loop(step, inputs, state, records, overlap)

    def call(inputs: Tensors, state: Tensors) -> tuple[Tensors, Tensors]:
        # On a CPU, Grappler takes longer to rewrite these graphs than its rewrites save.
        with private.without_graph_rewrites() if on_cpu else contextlib.nullcontext():
            return traced(inputs, state)

    return call


def loop_once(step: Step, inputs: Tensors, records: Types) -> Tensors:
    """Trace and run a loop of tiny steps without state. An inline one would stay in a cache."""
    executor = tf.experimental.function_executor_type
    with executor(_ONE_THREAD):
        traced = _traced_loop(step, inputs, [], records, overlap=1)
    with executor("" if _nests_calls(traced) else _ONE_THREAD), private.without_graph_rewrites():
        return traced(inputs, [])[1]


def loop_inline(step: Step, inputs: Tensors, state: Tensors, records: Types) -> Looped:
    """Trace a loop that runs on the calling thread alone, as one eager op.

    Where an op takes microseconds, handing it to another thread costs more than it saves. Such a
    loop is also quicker to set up, because nothing is placed, partitioned or rewritten.
    """

    def body(index: Any, count: Any, state: Tensors, lists: Tensors, inputs: Tensors) -> Any:
        index, state, lists = _advance(step, inputs, index, state, lists)
        # A loop's body gives back all that it takes, also the variables that it has captured.
        return (
            index,
            count,
            state,
            lists,
            inputs,
            tf.compat.v1.get_default_graph().internal_captures,
        )

    scalar, lists = tf.TensorSpec([], tf.int32), [tf.TensorSpec([], tf.variant)] * len(records)
    function = tf.function(body, autograph=False)
    traced = function.get_concrete_function(scalar, scalar, state, lists, _specs(inputs))
    if _nests_calls(traced):
        return loop_on_threads(step, inputs, state, records)
    condition = _is_below_count(*(each.dtype for each in traced.inputs))

    def call(inputs: Tensors, state: Tensors) -> tuple[Tensors, Tensors]:
        first, count = tf.constant(0), tf.constant(len(inputs[0]))
        given = [first, count, *state, *_new_lists(records, count), *inputs]
        with private.on_this_thread():
            made = tf.raw_ops.While(
                input=given + traced.captured_inputs, cond=condition, body=traced
            )
        return made[2 : 2 + len(state)], _stacked(made[2 + len(state) :][: len(records)], records)

    return call


def _traced_loop(step: Step, inputs: Tensors, state: Tensors, records: Types, overlap: int) -> Any:
    def many_steps(inputs: Tensors, state: Tensors) -> Any:
        count = tf.shape(inputs[0])[0]
        _, state, lists = tf.while_loop(
            lambda index, *_: index < count,
            functools.partial(_advance, step, inputs),
            (0, state, _new_lists(records, count)),
            parallel_iterations=overlap,
        )
        return state, _stacked(lists, records)

    return tf.function(many_steps, autograph=False).get_concrete_function(_specs(inputs), state)


def _nests_calls(traced: Any) -> bool:
    """A branch or a call within another would wait for a second thread, and there may be none."""
    if not private.has_inner_functions(traced.graph):
        return False
    functions = traced.graph.as_graph_def().library.function
    options = (
        each for function in functions for op in function.node_def for each in op.attr.values()
    )
    return any(each.func.name or each.list.func for each in options)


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


def _specs(inputs: Tensors) -> list[tf.TensorSpec]:
    return [tf.TensorSpec((None, *each.shape[1:]), each.dtype) for each in inputs]


def _new_lists(records: Types, count: Any) -> Tensors:
    return [
        tf.raw_ops.TensorListReserve(element_shape=-1, num_elements=count, element_dtype=dtype)
        for dtype in records
    ]


def _stacked(lists: Tensors, records: Types) -> Tensors:
    return [
        tf.raw_ops.TensorListStack(input_handle=each, element_shape=-1, element_dtype=dtype)
        for each, dtype in zip(lists, records, strict=True)
    ]
