"""Turns a table's columns into numbers. It is fitted on the training rows, and stored as data."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nasrun.data.tables.cells import (
    MISSING,
    UNKNOWN,
    Kind,
    Spelling,
    as_categories,
    as_days,
    as_numbers,
)
from nasrun.data.tables.reading import TableLike, read_table
from nasrun.errors import DataError

_MOST_CATEGORIES = 100
_DAYS_OF_CYCLES = (365.2425, 7, 1)


@dataclasses.dataclass(frozen=True)
class Column:
    """A number or a date gets its median where it is missing. A category becomes one-hot."""

    name: str
    kind: Kind
    spelling: Spelling
    median: float = 0.0
    marks_missing: bool = False
    categories: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def fit(cls, name: str, kind: Kind, spelling: Spelling, values: pd.Series) -> "Column":
        if kind != "category":
            median = float(values.median()) if values.notna().any() else 0.0
            return cls(name, kind, spelling, median, bool(values.isna().any()))
        counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        return cls(name, kind, spelling, categories=sorted(counts.index[:_MOST_CATEGORIES]))

    def encode(self, values: pd.Series) -> list[Any]:
        if self.kind == "category":  # one that is rare or was never seen gets only zeros
            codes = self._codes(values)
            return [codes == code for code in range(len(self.categories))]
        filled = values.fillna(self.median).to_numpy()
        features = [filled, *([values.isna().to_numpy()] if self.marks_missing else [])]
        for days in _DAYS_OF_CYCLES if self.kind == "date" else ():
            angle = 2 * np.pi * (filled % days) / days
            features += [np.sin(angle), np.cos(angle)]
        return features

    def _codes(self, values: pd.Series) -> NDArray[np.int64]:
        exact = {each: code for code, each in enumerate(self.categories)}
        bare = pd.Series(exact, dtype=int).rename(_bare)
        loose = bare[~bare.index.duplicated(keep=False)].to_dict()
        codes = {each: exact.get(each, loose.get(_bare(each), -1)) for each in values.unique()}
        return values.map(codes).to_numpy()


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The columns that a network uses. `split` is a checksum of which rows were trained on."""

    columns: list[Column]
    split: str | None = None

    def check_is(self, other: "Encoding") -> None:
        """Refuse rows that were encoded for another table, or another split of this one."""
        ours, theirs = (
            [(column.name, column.median, column.categories) for column in each.columns]
            for each in (self, other)
        )
        if ours != theirs or self.split not in (None, other.split):
            raise DataError(
                "The model was trained on another table or split, perhaps on these very rows. "
                "Give problem_from_table the table, the options and the seed of its search."
            )

    def encode(self, values: pd.DataFrame) -> "EncodedTable":
        """Encode columns that `read_values` has read."""
        features = [each for column in self.columns for each in column.encode(values[column.name])]
        return EncodedTable(np.column_stack(features).astype(float), self)

    def encode_raw(self, source: TableLike, given: Spelling = UNKNOWN) -> "EncodedTable":
        """Encode a new table. Its columns are matched by name, and others are ignored."""
        kinds = {column.name: column.kind for column in self.columns}
        assumed = {column.name: given.or_else(column.spelling) for column in self.columns}
        frame = read_table(source, list(kinds), to_predict=True)
        return self.encode(read_values(frame, kinds, assumed)[0])


@dataclasses.dataclass(frozen=True)
class EncodedTable:
    """An input that remembers its encoding, so that the saved model takes raw tables."""

    values: NDArray[np.float64]
    encoding: Encoding

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


def read_values(
    frame: pd.DataFrame, kinds: Mapping[str, Kind], assumed: Mapping[str, Spelling]
) -> tuple[pd.DataFrame, dict[str, Spelling]]:
    """Return the columns as floats, days or categories, and the spelling of each.

    That is what a column's own cells prove, or else what is assumed, or else what the others prove.
    """
    readers = {"number": as_numbers, "date": as_days}
    spelt = [name for name in kinds if kinds[name] in readers]
    common = Spelling.shown_by([frame[name] for name in spelt])
    spellings = dict.fromkeys(kinds, UNKNOWN) | {
        name: Spelling.shown_by([frame[name]]).or_else(assumed.get(name, UNKNOWN)).or_else(common)
        for name in spelt
    }
    columns = {
        name: readers[kind](frame[name], spellings[name])
        if kind in readers
        else as_categories(frame[name])
        for name, kind in kinds.items()
    }
    return pd.DataFrame({name: each.to_numpy() for name, each in columns.items()}), spellings


def _bare(category: str) -> str:
    """Programs write the code 007 as 7 or 7.0, and an empty cell as NA. People add full stops."""
    if code := re.fullmatch(r"(\d+)(\.0)?", category):
        return code[1].lstrip("0") or "0"
    return "" if category in MISSING else category.rstrip(".")
