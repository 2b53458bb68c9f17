"""Collects a trial's garbage at its end, without walking TensorFlow's million live objects."""

import contextlib
import gc
import itertools
import threading
from collections.abc import Iterator

from nasrun._tf import private

_FULL_COLLECTION_EVERY = 24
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
    try:
        yield
    finally:
        if ours:
            if next(_trials) % _FULL_COLLECTION_EVERY == 0:
                private.clear_kernel_cache()  # it keeps a kernel for each shape it has seen
                gc.unfreeze()  # freezing resets the counts that would trigger one by itself
            gc.collect()
            gc.unfreeze()
