"""Blocks in which trials take each way through the code."""

import contextlib
import os
from unittest import mock

PATHS = {
    "fast": contextlib.nullcontext,
    "plain": lambda: mock.patch.dict(os.environ, NASRUN_FAST_PATH="0"),
    # There is no GPU here, so the CPU is taken for one.
    "gpu": lambda: mock.patch("nasrun.distribution.placement._is_cpu", return_value=False),
}
