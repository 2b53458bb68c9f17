"""Collects a trial's garbage at its end, without walking TensorFlow's million live objects."""

import contextlib
import gc
import itertools
import threading
from collections.abc import Iterator

from nasrun._tf import private
from nasrun._tf.paths import FAST

_FULL_COLLECTION_EVERY = 24
_NEW_OBJECTS_PER_COLLECTION = 50_000  # or it would walk a growing graph again and again
_trials = itertools.count(1)
_lock = threading.Lock()


@contextlib.contextmanager
def collecting_only_new_objects() -> Iterator[None]:
    """Hide what already exists from the collector. A full collection takes a third of a second.

    Graphs and models are cycles, so the collection at the end is what frees a trial's memory.
    """
    with _lock:
        ours = gc.isenabled() and not gc.get_freeze_count()
        if ours:
            gc.freeze()
            thresholds = gc.get_threshold()
            gc.set_threshold(max(thresholds[0], _NEW_OBJECTS_PER_COLLECTION))
    try:
        yield
    finally:
        if ours:
            gc.set_threshold(*thresholds)
            if next(_trials) % _FULL_COLLECTION_EVERY == 0:
                FAST.forget_traces()  # left in place, they scatter later graphs over the heap
                private.clear_kernel_cache()  # it keeps a kernel for each shape it has seen
                gc.unfreeze()  # freezing resets the counts that would trigger one by itself
            gc.collect()
            gc.unfreeze()
