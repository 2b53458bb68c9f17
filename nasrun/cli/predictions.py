"""Predictions as CSV that is safe to open in a spreadsheet."""

from typing import Any

import pandas as pd

from nasrun.artifacts.result_files import as_text


def as_csv(names: list[str], predictions: Any) -> str:
    """Return a column for each target, or several numbered ones for a wide target."""
    frames = []
    for name, values in zip(names, predictions if len(names) > 1 else [predictions], strict=True):
        frame = pd.DataFrame(values.reshape(len(values), -1))
        columns = [name] if frame.shape[1] == 1 else [f"{name}_{column}" for column in frame]
        frame = frame.map(as_text) if values.dtype.kind == "U" else frame
        frames.append(frame.set_axis([*map(as_text, columns)], axis=1))
    return pd.concat(frames, axis=1).to_csv(index=False, lineterminator="\n", float_format="%.9g")
