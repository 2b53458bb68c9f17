import threading

import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.loops import loop_inline


def test_an_inline_loop_runs_on_this_thread_alone_and_flushes_denormals():
    get, _ = private._parallelism_limit()
    seen = []

    def note(value):
        seen.append((threading.get_ident(), get()))
        return value

    def step(row, state):
        return [], [tf.numpy_function(note, [row[0] * 1e-20], tf.float32)]

    inputs, before = [tf.constant([1e-20])], get()
    assert loop_inline(step, inputs, [], [tf.float32])(inputs, [])[1][0].numpy().view("i4") == 0
    assert (seen, get()) == ([(threading.get_ident(), 1)], before)
