"""Evaluate neural architectures: `run(config)` trains one and returns its objective."""

from pathlib import Path

import lazy_loader

__version__ = "0.2.0.dev0"

# In a checkout, `callbacks` and `search_spaces` sit beside this package, not inside it.
if not (Path(__file__).parent / "callbacks").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

# TensorFlow takes seconds to import, so each name in __init__.pyi loads its module on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
