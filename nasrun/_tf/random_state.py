"""A trial's own copy of the random and Keras state that libraries keep globally."""

import random
import threading
from typing import Any, Self

import keras
import numpy as np

from nasrun._tf import private

_LOCK = threading.RLock()


class IsolatedRandomState:
    """While entered, global random state follows `seed`, and Keras's state starts fresh.

    It can be entered again and again, and goes on where it left off. Random state belongs to
    the process, so only one thread is inside at a time: stay for as short as you can.
    """

    def __init__(self, *seed: int) -> None:
        mixed = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self._python = random.Random(mixed).getstate()
        self._numpy = np.random.RandomState(mixed).get_state()
        self._seed = private.WatchedSeed(mixed)
        self._tensorflow: private.TensorFlowSeed = (self._seed, random.Random(mixed))
        self.seed_generator = keras.random.SeedGenerator(mixed // 2, name="trial_seeds")
        self._floatx = "float32"
        self._keras: dict[str, Any] = {}

    def __enter__(self) -> Self:
        with _LOCK:
            private.check_swaps()
        _LOCK.acquire()
        self._swap()
        private.use_seed_generator(self.seed_generator)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._swap()
            if self._seed.was_used:
                self._seed.was_used = False
                # An eager random op keeps counting in its cached kernel, into the next trial.
                private.clear_kernel_cache()
        finally:
            _LOCK.release()

    def state(self) -> Any:
        """Return Python's and NumPy's random state, for a checkpoint."""
        return self._python, self._numpy

    def restore(self, state: Any) -> None:
        self._python, self._numpy = state

    def _swap(self) -> None:
        python, numpy = random.getstate(), np.random.get_state()
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        self._python, self._numpy = python, numpy
        self._tensorflow = private.swap_tensorflow_seed(self._tensorflow)
        floatx, self._floatx = self._floatx, keras.config.floatx()
        keras.config.set_floatx(floatx)
        self._keras = private.swap_keras_state(self._keras)
