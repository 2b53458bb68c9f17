"""Reads a column as numbers, dates or categories, however they are spelt."""

import datetime
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from nasrun.data.tables.reading import key
from nasrun.errors import ConfigError, DataError

Kind = Literal["number", "date", "category"]

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "\u2013", "\u2014"}
_DECORATION = re.compile(r"[$€£¥%]|(?<=\d)[ '\u2019](?=\d{3}\b)")
_NUMBERS = {
    point: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{point}]\d*)?|[{point}]\d+)(e[+-]?\d+)?"
    )
    for point, group in (".,", ",.")
}
# A number that can be read in only one way, with its decimal mark. Most cells are just that.
_PLAIN = re.compile(r"-?(?![1-9]\d{0,2}[.,]\d{3}(?!\d))(?:0|[1-9]\d*)(?:([.,])\d+)?(?:e[+-]?\d+)?")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?\d{2}(\d{2})?\b.*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_OTHER_DATE = re.compile(
    r"\d{4}([./-])\d{1,2}\1\d{1,2}.*|(19|20)\d\d-(0\d|1[012])"
    rf"|(\w+, )?(\d\w{{0,3}}\W+{_MONTH}|{_MONTH}\W+\d\w{{0,3}})\W+\d\d.*"
)
_MOST_CODES = 20
_YEARS_AHEAD = 10


@dataclass(frozen=True)
class Spelling:
    """How a table writes what could be read in two ways. None where that is not known."""

    decimal: str | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ConfigError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")

    @classmethod
    def shown_by(cls, columns: Sequence[pd.Series]) -> "Spelling":
        """Return what the cells prove, unless they contradict each other."""
        points: set[str] = set()
        orders = set()
        for cell in itertools.chain.from_iterable(map(_texts, columns)):
            if plain := _PLAIN.fullmatch(cell):
                points.update(plain[1] or "")
                continue
            text = key(cell)
            fitting = [point for point, form in _NUMBERS.items() if form.fullmatch(_bare(text))]
            points |= set(fitting) if len(fitting) == 1 else set()
            if date := _DAY_AND_MONTH.fullmatch(text):
                first, second = int(date[1]), int(date[3])
                orders |= {first > second} if max(first, second) > 12 else set()
        return cls(*(found.pop() if len(found) == 1 else None for found in (points, orders)))  # type: ignore[arg-type]

    def or_else(self, other: "Spelling") -> "Spelling":
        """Return this spelling, with `other`'s where it is not known."""
        day_first = other.day_first if self.day_first is None else self.day_first
        return Spelling(self.decimal or other.decimal, day_first)


UNKNOWN = Spelling()


def kind_of(column: pd.Series) -> Kind:
    """Return what most of a column's cells are."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b":
        return "category"
    if column.dtype.kind in "iufM":
        return "date" if column.dtype.kind == "M" else "number"
    try:
        counts = column.value_counts()
        kinds = counts.index.map(_kind_of_cell)
        column.unique()
    except TypeError as error:
        raise DataError(f"Column {column.name!r} holds lists or the like. Ignore it.") from error
    cells = counts.index[kinds.notna()]
    if (kinds == "category").any() and all(re.fullmatch(r"\d{5,}", key(cell)) for cell in cells):
        return "category"  # postcodes, of which only some start with 0
    for kind in ("number", "date"):
        fitting, present = counts[kinds == kind], counts[kinds.notna()]
        # A few codes, of which some look like numbers, are categories. Many are measurements.
        mostly = len(fitting) > _MOST_CODES and fitting.sum() > present.sum() / 2
        if mostly or 0 < len(fitting) == len(present):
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
        _refuse_short_years_in_front(column)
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
    return cells.map(lambda cell: "" if pd.isna(cell) else key(whole.get(cell, cell)).rstrip("."))


def _kind_of_cell(cell: Any) -> Kind | None:
    if isinstance(cell, str) and _PLAIN.fullmatch(cell):
        return "number"
    if key(cell) in MISSING:
        return None
    if not isinstance(cell, str):
        is_number = isinstance(cell, int | float | np.number) and not isinstance(cell, bool)
        return "date" if isinstance(cell, datetime.date) else "number" if is_number else "category"
    if re.fullmatch(r"0\d+", key(cell)):  # a code, such as a postcode
        return "category"
    if _DAY_AND_MONTH.fullmatch(key(cell)) or _OTHER_DATE.fullmatch(key(cell)):
        return "date"
    return (
        "number" if any(form.fullmatch(_bare(cell)) for form in _NUMBERS.values()) else "category"
    )


def _mapped(column: pd.Series, read: Any, spelling: Spelling) -> pd.Series:
    values = {}
    for cell in column.dropna().unique():
        try:
            values[cell] = read(cell, spelling)
        except (ValueError, TypeError) as error:
            raise _refusal(column, cell, str(error)) from error
    return column.astype(object).map(values)


def _number(cell: Any, spelling: Spelling) -> float:
    if isinstance(cell, str) and _PLAIN.fullmatch(cell):
        return float(cell.replace(",", "."))
    if key(cell) in MISSING:
        return np.nan
    if not isinstance(cell, str):
        return float(cell)
    text = _bare(cell)
    readings = {
        point: float(text.replace("," if point == "." else ".", "").replace(",", "."))
        for point, form in _NUMBERS.items()
        if form.fullmatch(text)
    }
    if not readings:
        raise ValueError("is not a number, like the rest of its column. Correct it, or pass --text")
    if len(set(readings.values())) > 1 and spelling.decimal is None:
        raise ValueError("could be either of two numbers. Name the decimal mark with --decimal")
    number = readings.get(spelling.decimal or "", next(iter(readings.values())))
    return number / 100 if "%" in key(cell) else number  # as the workbook behind a CSV has it


def _day(cell: Any, spelling: Spelling) -> float:
    if (kind := _kind_of_cell(cell)) is None:
        return np.nan
    if kind != "date":
        raise ValueError("is not a date, like the rest of its column. Correct it, or pass --text")
    day_first = False
    if isinstance(cell, str) and (date := _DAY_AND_MONTH.fullmatch(key(cell))):
        first, second = int(date[1]), int(date[3])
        is_open = first != second and max(first, second) <= 12
        if is_open and spelling.day_first is None and date[2] != ".":
            raise ValueError("could be either of two days. Pass --day-first or --month-first")
        day_first = spelling.day_first is not False if is_open else first > second
    moment = pd.to_datetime(cell, dayfirst=True) if day_first else pd.Timestamp(cell)
    # Pandas puts a year of two digits within fifty years of today, so 65 would be 2065.
    is_far_ahead = moment.year > datetime.date.today().year + _YEARS_AHEAD
    if is_far_ahead and str(moment.year) not in str(cell):
        raise ValueError("could be in either century. Write four-digit years")
    return moment.timestamp() / 86400


def _bare(text: str) -> str:
    text = _DECORATION.sub("", key(text)).strip().replace("\u2212", "-")
    return f"-{text[1:-1].strip()}" if text[:1] + text[-1:] == "()" else text


def _texts(column: pd.Series) -> list[str]:
    cells = [] if column.dtype.kind in "biufM" else column.dropna().unique()
    return [cell for cell in cells if isinstance(cell, str)]


def _refuse_short_years_in_front(column: pd.Series) -> None:
    """In 20-01-27, the year may stand at either end. A year varies less than a day does."""
    dates = [re.match(r"(\d\d)\W(\d\d)\W(\d\d)\b", key(text)) for text in _texts(column)]
    fields = np.array([date.groups() for date in dates if date], int).reshape(-1, 3).T
    could_lead = fields.size and fields[1].max() <= 12 and fields[2].max() <= 31
    if could_lead and len(set(fields[0])) < len(set(fields[2])):
        raise DataError(f"Column {column.name!r} may have its years first. Write four-digit years.")


def _refusal(column: pd.Series, cell: Any, reason: str) -> DataError:
    place = column.index[(column == cell).to_numpy(bool, na_value=False).argmax()]
    return DataError(
        f"Column {column.name!r}, {column.index.name or 'row'} {place}: {cell!r} {reason}."
    )
