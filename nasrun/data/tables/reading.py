"""Finds the table in a CSV, xlsx or Parquet file. Its cells are left as they are."""

import csv
import io
import os
import unicodedata
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import charset_normalizer
import pandas as pd

from nasrun.errors import DataError, describe, missing_extra, suggest

TableLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Rows = Iterable[tuple[int, Sequence[Any]]]

_HEADER_WITHIN = 100


def key(name: Any) -> str:
    """Return the form in which two names or categories are compared."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def read_table(source: TableLike, wanted: Sequence[str], fewest: int = 1) -> pd.DataFrame:
    """Return the table whose header has the `wanted` names, and at least `fewest` in all.

    Those columns are spelt as in `wanted`. For a file, the index holds each row's line.
    """
    frame = source if isinstance(source, pd.DataFrame) else _read(Path(source), wanted, fewest)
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


def _read(path: Path, wanted: Sequence[str], fewest: int) -> pd.DataFrame:
    try:
        if path.suffix.lower() == ".parquet":
            return pd.read_parquet(path)
        readings = _sheets(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _splittings(path)
        keys = {*map(key, wanted)}
        # The header is the first row with the most wanted names; failing that, the widest.
        headers = [
            (len(keys & set(names)) * (len(names) >= fewest), len(names), -place, choice, cells)
            for choice, rows in enumerate(readings)
            for place, (_, cells) in zip(range(_HEADER_WITHIN), rows(), strict=False)
            if (names := [key(cell) for cell in cells if not _is_blank(cell)])
        ]
        if not headers:
            raise DataError(f"{path} is empty.")
        *_, place, choice, header = max(headers, key=lambda each: each[:3])
        return _below(header, list(readings[choice]())[1 - place :], path)
    except ImportError as error:
        raise missing_extra("pyarrow") from error
    except (OSError, ValueError, csv.Error, zipfile.BadZipFile) as error:
        raise DataError(f"Cannot read {path}. {describe(error)}") from error


def _sheets(path: Path) -> list[Any]:
    sheets = pd.read_excel(path, None, header=None, dtype=object, keep_default_na=False).values()
    return [lambda sheet=sheet: enumerate(sheet.to_numpy().tolist(), 1) for sheet in sheets]


def _splittings(path: Path) -> list[Any]:
    decoded = charset_normalizer.from_bytes(
        path.read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if decoded is None:
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")

    def rows(delimiter: str) -> Rows:
        text = io.StringIO(str(decoded), newline=None)
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        return ((reader.line_num, cells) for cells in reader)

    return [lambda delimiter=delimiter: rows(delimiter) for delimiter in ",;\t|"]


def _below(header: Sequence[Any], rows: Rows, path: Path) -> pd.DataFrame:
    named = [place for place, name in enumerate(header) if not _is_blank(name)]
    kept = {}
    for line, cells in rows:
        if all(map(_is_blank, cells)) or cells == header:
            continue
        if len(cells) <= named[-1] or not all(map(_is_blank, cells[len(header) :])):
            raise DataError(
                f"{path}, line {line}, has {len(cells)} cells, but the header has {len(header)}. "
                "Remove notes and totals, and quote text that holds the separator."
            )
        kept[line] = [cells[place] for place in named]
    index = pd.Index(kept, name="line")
    return pd.DataFrame(kept.values(), index, [header[place] for place in named], dtype=object)


def _is_blank(cell: Any) -> bool:
    return not str(cell).strip()
