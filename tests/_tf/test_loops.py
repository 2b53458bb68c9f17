import threading

import tensorflow as tf

from nasrun._tf.loops import LoopOptions, Operands, loop_inline


def run_inline(step, value):
    operands = Operands([tf.constant([value])], [])
    return loop_inline(step, operands, LoopOptions((tf.float32,), on_cpu=True)).run(operands)[1][0]


def test_an_inline_loop_runs_on_the_calling_thread():
    threads = []

    def note(value):
        threads.append(threading.get_ident())
        return value

    run_inline(lambda row, _: ([], [tf.numpy_function(note, row, tf.float32)]), 1.0)
    assert threads == [threading.get_ident()]


def test_an_inline_loop_flushes_denormals_as_tensorflows_threads_do():
    assert run_inline(lambda row, _: ([], [row[0] * 1e-20]), 1e-20).numpy().view("i4") == 0
