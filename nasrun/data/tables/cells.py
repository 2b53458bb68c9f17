"""Reads a column as numbers, dates or categories, however they are spelt."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from nasrun.data.tables.reading import key
from nasrun.errors import DataError

Kind = Literal["number", "date", "category"]

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "\u2013", "\u2014"}
_DECORATION = re.compile(r"[$€£¥%]|(?<=\d)[ '\u2019](?=\d{3}\b)")
_NUMBERS = {
    point: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{point}]\d*)?|[{point}]\d+)(e[+-]?\d+)?"
    )
    for point, group in (".,", ",.")
}
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?\d{2}(\d{2})?\b.*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_OTHER_DATE = re.compile(
    r"\d{4}([./-])\d{1,2}\1\d{1,2}.*"
    rf"|(\w+, )?(\d\w{{0,3}}\W+{_MONTH}|{_MONTH}\W+\d\w{{0,3}})\W+\d\d.*"
)
_MOSTLY = 0.9


@dataclass(frozen=True)
class Spelling:
    """How a table writes what could be read in two ways. None where that is not known."""

    decimal: str | None = None
    day_first: bool | None = None

    def shown_by(self, columns: Sequence[pd.Series]) -> "Spelling":
        """Return the spelling that the cells prove, and this one where they prove none."""
        points, orders = set(), set()
        for text in {text for column in columns for text in _texts(column).values()}:
            fitting = [point for point, form in _NUMBERS.items() if form.fullmatch(_bare(text))]
            points |= set(fitting) if len(fitting) == 1 else set()
            if date := _DAY_AND_MONTH.fullmatch(text):
                first, second = int(date[1]), int(date[3])
                orders |= {first > second} if max(first, second) > 12 else set()
        return Spelling(
            points.pop() if len(points) == 1 else self.decimal,
            orders.pop() if len(orders) == 1 else self.day_first,
        )


def kind_of(column: pd.Series) -> Kind:
    """Return what most of a column's cells are."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b":
        return "category"
    if column.dtype.kind in "iufM":
        return "date" if column.dtype.kind == "M" else "number"
    counts = {"number": 0, "date": 0, "category": 0}
    for cell, count in column.value_counts().items():
        if key(cell) not in _MISSING:
            counts[_kind_of_cell(cell)] += count
    for kind in ("number", "date"):
        if counts[kind] > _MOSTLY * sum(counts.values()):
            return kind
    return "category"


def as_numbers(column: pd.Series, spelling: Spelling) -> pd.Series:
    """Return floats, with NaN for what is missing."""
    numbers = column if column.dtype.kind in "biuf" else _mapped(column, _number, spelling)
    numbers = numbers.astype(float)
    if np.isinf(numbers).any():
        raise _refusal(column, column[np.isinf(numbers).to_numpy()].iloc[0], "is not finite")
    return numbers


def as_days(column: pd.Series, spelling: Spelling) -> pd.Series:
    """Return dates as days since 1970, with NaN for what is missing."""
    if column.dtype.kind != "M":
        return _mapped(column, _day, spelling).astype(float)
    return (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)


def as_categories(column: pd.Series) -> pd.Series:
    """Return each cell in the form in which categories are compared. A missing one is empty."""
    cells = column.astype(object)
    whole = {
        cell: int(cell)
        for cell in cells.dropna().unique()
        if isinstance(cell, float) and cell.is_integer()
    }
    return cells.map(lambda cell: "" if pd.isna(cell) else key(whole.get(cell, cell)))


def _kind_of_cell(cell: Any) -> Kind:
    if not isinstance(cell, str):
        is_number = isinstance(cell, int | float | np.number) and not isinstance(cell, bool)
        return "date" if isinstance(cell, datetime.date) else "number" if is_number else "category"
    if _DAY_AND_MONTH.fullmatch(key(cell)) or _OTHER_DATE.fullmatch(key(cell)):
        return "date"
    return (
        "number" if any(form.fullmatch(_bare(cell)) for form in _NUMBERS.values()) else "category"
    )


def _mapped(column: pd.Series, read: Any, spelling: Spelling) -> pd.Series:
    values = {}
    for cell in column.dropna().unique():
        try:
            values[cell] = np.nan if key(cell) in _MISSING else read(cell, spelling)
        except (ValueError, TypeError) as error:
            raise _refusal(column, cell, str(error)) from error
    return column.astype(object).map(values)


def _number(cell: Any, spelling: Spelling) -> float:
    if not isinstance(cell, str):
        return float(cell)
    text = _bare(cell)
    readings = {
        point: float(text.replace("," if point == "." else ".", "").replace(",", "."))
        for point, form in _NUMBERS.items()
        if form.fullmatch(text)
    }
    if not readings:
        raise ValueError("is not a number, like the rest of its column. Correct it, or empty it")
    if len(set(readings.values())) > 1 and spelling.decimal is None:
        raise ValueError("could be either of two numbers. Name the decimal mark with --decimal")
    return readings.get(spelling.decimal or "", next(iter(readings.values())))


def _day(cell: Any, spelling: Spelling) -> float:
    if _kind_of_cell(cell) != "date":
        raise ValueError("is not a date, like the rest of its column. Correct it, or empty it")
    day_first = False
    if isinstance(cell, str) and (date := _DAY_AND_MONTH.fullmatch(key(cell))):
        first, second = int(date[1]), int(date[3])
        is_open = first != second and max(first, second) <= 12
        if is_open and spelling.day_first is None and date[2] != ".":
            raise ValueError("could be either of two days. Pass --day-first or --month-first")
        day_first = spelling.day_first is not False if is_open else first > second
    moment = pd.to_datetime(cell, dayfirst=True) if day_first else pd.Timestamp(cell)
    return moment.timestamp() / 86400


def _bare(text: str) -> str:
    text = _DECORATION.sub("", key(text)).strip().replace("\u2212", "-")
    return f"-{text[1:-1].strip()}" if text[:1] + text[-1:] == "()" else text


def _texts(column: pd.Series) -> dict[Any, str]:
    cells = [] if column.dtype.kind in "biufM" else column.dropna().unique()
    return {cell: key(cell) for cell in cells if isinstance(cell, str)}


def _refusal(column: pd.Series, cell: Any, reason: str) -> DataError:
    place = column.index[(column == cell).to_numpy(bool, na_value=False).argmax()]
    return DataError(
        f"Column {column.name!r}, {column.index.name or 'row'} {place}: {cell!r} {reason}."
    )
