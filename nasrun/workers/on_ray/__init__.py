"""Workers across a Ray cluster. Each is an actor that supervises a worker process on its node."""

import importlib.util

from nasrun.errors import missing_extra

if importlib.util.find_spec("ray") is None:
    raise missing_extra("ray")
