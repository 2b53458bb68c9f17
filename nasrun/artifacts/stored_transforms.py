"""Preprocessing on disk: plain scalers as numbers, and anything else in skops's format."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nasrun.artifacts.files import replacing, storage_errors
from nasrun.data.transforms import Affine, Fitted, Transform
from nasrun.errors import StorageError, describe

_HARMLESS = {"numpy.dtype"}


def store_transform(transform: Transform | None, directory: Path, name: str) -> Any:
    """Return the record of a transform, writing `<name>.skops` if it needs a file."""
    if isinstance(transform, Affine):
        return {"centre": transform.centre.tolist(), "scale": transform.scale.tolist()}
    if isinstance(transform, Fitted):
        import skops.io

        with replacing(directory / f"{name}.skops") as partial:
            skops.io.dump(transform.transformer, partial)
            if any("<lambda>" in each for each in skops.io.get_untrusted_types(file=partial)):
                raise ValueError("It holds a lambda. Define that function with `def`.")
        return "skops"
    return None


def restore_transform(
    record: Any, directory: Path, name: str, trusted: Iterable[Any]
) -> Transform | None:
    """Return the transform of a record. Its file may use only scikit-learn and `trusted`."""
    if record != "skops":
        return record and Affine(np.array(record["centre"]), np.array(record["scale"]))
    import skops.io

    path = directory / f"{name}.skops"
    names = {f"{each.__module__}.{each.__name__}" for each in trusted if hasattr(each, "__name__")}
    with storage_errors("read", path):
        needed = skops.io.get_untrusted_types(file=path)
        if unknown := sorted(set(needed) - names - _HARMLESS):
            raise StorageError(
                f"{path} uses {unknown}, which loading would import and run. If you trust them, "
                "pass each in custom_objects, as in load_model(directory, {'MyScaler': MyScaler})."
            )
        try:
            return Fitted(skops.io.load(path, trusted=needed))
        except (ImportError, AttributeError) as error:
            raise StorageError(
                f"{path} needs {needed} at the top level of those modules. {describe(error)}"
            ) from error
