"""Finds the table in a CSV, xlsx or Parquet file. Its cells are left as they are."""

import csv
import functools
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from nasrun._util.text import read_text
from nasrun.errors import DataError, describe, missing_extra, suggest

TableLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Rows = Iterable[tuple[int, Sequence[Any]]]
Reading = Callable[[bool], Rows]
"""One way to cut a file into rows, by sheet or by separator. It is told whether to be strict."""

TOTAL = re.compile(r"(grand )?(totals?|sum):?")
_HEADER_WITHIN = 100


def key(name: Any) -> str:
    """Return the form in which two names or categories are compared."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def read_table(source: TableLike, wanted: Sequence[str], to_predict: bool = False) -> pd.DataFrame:
    """Return the table whose header has the `wanted` names, spelt as they are there.

    For a file, the index holds each row's line. In a table `to_predict`, a row of empty cells
    between others is kept, so that the answers line up with the rows.
    """
    if isinstance(source, pd.DataFrame):
        frame = source
    else:
        frame = _read(Path(source).expanduser(), wanted, to_predict)
    spelling = {key(name): name for name in wanted}
    names = [spelling.get(key(name), str(name).strip()) for name in frame.columns]
    for name in wanted:
        if name not in names:
            raise DataError(f"There is no column {name!r}. {suggest(name, names, 'Columns')}")
    if (repeated := pd.Index([*map(key, names)]).duplicated()).any():
        raise DataError(f"Two columns are called {names[repeated.argmax()]!r}.")
    if frame.empty:
        raise DataError("The table has a header, but no rows.")
    return frame.set_axis(names, axis=1)


def _read(path: Path, wanted: Sequence[str], to_predict: bool) -> pd.DataFrame:
    try:
        if path.suffix.lower() == ".parquet":
            return pd.read_parquet(path)
        if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
            raise DataError(f"Cannot read {path}. Save it as .xlsx or .csv.")
        is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
        readings = _sheets(path) if is_workbook else _splittings(path)
        keys, fewest = {*map(key, wanted)}, 1 if to_predict else 2
        # The header is the first row with the most wanted names; failing that, the widest.
        headers = [
            (len(keys & set(names)) * (len(names) >= fewest), len(names), -place, choice, cells)
            for choice, rows in readings.items()
            for place, (_, cells) in zip(range(_HEADER_WITHIN), rows(False), strict=False)
            if (names := [key(cell) for cell in cells if not _is_blank(cell)])
        ]
        if not headers:
            raise DataError(f"{path} is empty.")
        fitting = sorted({choice for found, *_, choice, _ in headers if found == len(keys)})
        if is_workbook and len(fitting) > 1:
            raise DataError(
                f"The sheets {fitting} of {path} all fit. Save the right one by itself."
            )
        *_, place, choice, header = max(headers, key=lambda each: each[:3])
        rows = itertools.islice(readings[choice](True), 1 - place, None)
        return _below(header, rows, path, to_predict)
    except ImportError as error:
        raise missing_extra("pyarrow") from error
    except (OSError, ValueError, CalamineError) as error:
        raise DataError(f"Cannot read {path}. {describe(error)}") from error


def _sheets(path: Path) -> dict[str, Reading]:
    def rows(cells: list[list[Any]], strict: bool) -> Rows:
        for line, row in enumerate(cells, 1):  # a workbook holds every number as a float
            yield line, [int(c) if type(c) is float and c.is_integer() else c for c in row]

    readings: dict[str, Reading] = {}
    with CalamineWorkbook.from_path(path) as book:
        for name in (s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet):
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            cells = sheet.to_python(skip_empty_area=False)
            for (top, left), (bottom, _) in sheet.merged_cell_ranges:
                for row in cells[top + 1 : bottom + 1]:
                    row[left : left + 1] = cells[top][left : left + 1]
            readings[name] = functools.partial(rows, cells)
    return readings


def _splittings(path: Path) -> dict[str, Reading]:
    decoded = read_text(path)

    def rows(delimiter: str, strict: bool) -> Rows:
        text, line = io.StringIO(decoded, newline=None), 1
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise DataError(f"{path}, line {line}, has a stray quote: {error}.") from error

    return {delimiter: functools.partial(rows, delimiter) for delimiter in ",;\t|"}


def _below(header: Sequence[Any], rows: Rows, path: Path, keeps_blank: bool) -> pd.DataFrame:
    named = [place for place, name in enumerate(header) if not _is_blank(name)]
    unnamed = [] if keeps_blank else sorted({*range(named[-1])} - {*named})
    kept = {}
    for line, given in rows:
        cells = given or [""]  # which is a whole row of a table with one column
        is_blank = all(map(_is_blank, cells))
        if cells == header or (is_blank and not (keeps_blank and len(cells) > named[-1])):
            continue
        if len(cells) <= named[-1] or not all(map(_is_blank, cells[len(header) :])):
            raise DataError(
                f"{path}, line {line}, has {len(cells)} cells, but the header has {len(header)}. "
                "Remove notes and totals, and quote text that holds the separator."
            )
        if any(TOTAL.fullmatch(key(cells[place])) for place in unnamed):
            raise DataError(f"{path}, line {line}, is labelled as totals. Remove the totals.")
        kept[line] = [cells[place] for place in named]
    while kept and all(map(_is_blank, kept[next(reversed(kept))])):
        kept.popitem()
    index = pd.Index(kept, name="line")
    return pd.DataFrame(kept.values(), index, [header[place] for place in named], dtype=object)


def _is_blank(cell: Any) -> bool:
    return not str(cell).strip()
