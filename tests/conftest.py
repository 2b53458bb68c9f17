import os
import signal
import tempfile

import pytest
from hypothesis import settings

import nasrun

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests already run side by side, and idle threads would spin on each other's cores.
for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# A background job starts with SIGINT ignored, and so would each process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
# No self-check of the developer's own is read or replaced.
_CACHE = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = _CACHE.name
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# They start first, so that no core is idle while one of them ends.
_LONGEST = "ray multi_worker workloads workers package search matches_fit resume published".split()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in _LONGEST)


@pytest.fixture(scope="session")
def _one_worker():
    with nasrun.Workers(1) as pool:
        yield pool


@pytest.fixture
def warm_worker(_one_worker, monkeypatch):
    """A real worker that tests share, as it takes seconds to start. Searches borrow it."""
    monkeypatch.setattr(_one_worker, "close", lambda wait: None)
    monkeypatch.setattr("nasrun.drivers.search.run.Workers", lambda *_, **__: _one_worker)
    return _one_worker
