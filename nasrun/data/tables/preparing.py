"""From a table and the name of its target to three encoded splits, and what was decided."""

import re
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from nasrun.data.arrays import Array
from nasrun.data.tables import splitting
from nasrun.data.tables.cells import Kind, Spelling, as_categories, kind_of
from nasrun.data.tables.encoding import Column, EncodedTable, Encoding, read_values
from nasrun.data.tables.reading import TableLike, read_table
from nasrun.errors import ConfigError, DataError

TaskName = Literal["regression", "classification"]

_MOST_NUMBERED_CLASSES, _MOST_CLASSES, _FEWEST_ROWS = 10, 1000, 20
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|index|key|row|no|number|nr)|unnamed: \d+)|.*[a-z]I[dD]")


@dataclass(frozen=True)
class PreparedTable:
    """The training, validation and test rows. `notes` says in words what was done."""

    task: TaskName
    splits: list[tuple[EncodedTable, pd.Series]]
    notes: list[str]


def prepare_table(
    source: TableLike,
    target: str,
    task: TaskName | None,
    group: str | None,
    time: str | None,
    spelling: Spelling,
    seed: int,
) -> PreparedTable:
    """Read, split and encode a table."""
    if (group and time) or task not in (None, "regression", "classification"):
        raise ConfigError(
            "Split by group or by time, not both; the task is regression or classification."
        )
    frame = read_table(source, [name for name in (target, group, time) if name], fewest=2)
    kinds = {name: kind_of(frame[name]) for name in frame}
    kinds |= {target: "number"} if task == "regression" else {}
    kinds |= {group: "category"} if group else {}
    values, spelling = read_values(frame, kinds, spelling)
    y, task = _target(frame[target], values[target], kinds[target], task)
    notes = [
        f"{target} is a {task}" + (f" with {y.nunique()} classes." if task != "regression" else ".")
    ]
    if unknown := int(y.isna().sum()):
        notes.append(f"Left out {unknown:,} rows without a {target}.")
    values, y = values[y.notna()], y.dropna()
    useless = {name: reason for name in kinds if (reason := _useless(values[name], kinds[name]))}
    features = [name for name in kinds if name not in (target, group, *useless)]
    notes += [
        f"Left out {name}: {why}." for name, why in useless.items() if name not in (target, group)
    ]
    if not features or y.nunique() < 2 or len(y) < _FEWEST_ROWS:
        raise DataError(
            f"A search needs {_FEWEST_ROWS} rows, a target that varies, and one other useful "
            f"column. There are {len(y)} rows, {y.nunique()} targets and {len(features)} columns."
        )
    if time and (kinds[time] == "category" or values[time].isna().any()):
        raise DataError(f"To split by {time!r}, every row needs a date or a number there.")
    parts = (
        splitting.by_time(values[time]) if time else _dealt(values, features, y, task, group, seed)
    )
    train = values[parts == 0]
    encoding = Encoding([Column.fit(name, kinds[name], train[name]) for name in features], spelling)
    sizes = [int((parts == part).sum()) for part in range(3)]
    if min(sizes) < 2:
        raise DataError(f"Too few rows, groups or times differ to make three splits: {sizes} rows.")
    notes.append("{:,} rows train, {:,} validate, and {:,} are kept for the test.".format(*sizes))
    splits = [(encoding.encode(values[parts == part]), y[parts == part]) for part in range(3)]
    return PreparedTable(task, splits, notes)


def _target(
    cells: pd.Series, values: pd.Series, kind: Kind, task: TaskName | None
) -> tuple[pd.Series, TaskName]:
    if kind == "date":
        raise DataError(f"{cells.name} holds dates. Predict a number of days instead.")
    whole = kind == "number" and not (values.dropna() % 1).any()
    if kind == "number" and task != "classification":
        if task or not whole or values.nunique() > _MOST_NUMBERED_CLASSES:
            return values, "regression"
    if values.nunique() > min(_MOST_CLASSES, len(values) / 2):
        raise DataError(
            f"{cells.name} has {values.nunique():,} different labels, too many for classes. If "
            "they are meant as numbers, pass --task regression to see which one is not."
        )
    if whole:
        return values.astype("Int64"), "classification"
    # Labels that differ only in case or spacing are one class, spelt as it is most often.
    texts = pd.Series(cells.astype(str).str.strip().to_numpy())
    keys = pd.Series(as_categories(cells).to_numpy()).replace("", None)
    usual = texts.groupby(keys).agg(lambda each: each.mode().iloc[0])
    return keys.map(usual).rename(cells.name), "classification"


def _useless(values: pd.Series, kind: Kind) -> str:
    distinct = values.nunique(dropna=False)
    if distinct <= 1:
        return "it is constant"
    if kind == "category":
        return "it is an id or free text" if distinct > 0.9 * len(values) else ""
    counts_up = values.diff().iloc[1:].eq(1).mean() > 0.9
    is_named = _ID_NAME.fullmatch(str(values.name)) and distinct > 0.9 * len(values)
    return "it is an id" if kind == "number" and (counts_up or is_named) else ""


def _dealt(
    values: pd.DataFrame,
    features: list[str],
    y: pd.Series,
    task: TaskName,
    group: str | None,
    seed: int,
) -> Array:
    together = [pd.util.hash_pandas_object(values[features], index=False).to_numpy()]
    together += [pd.factorize(values[group])[0]] if group else []
    bins = max(1, min(10, len(y) // 100))
    strata = (
        y.rank(pct=True).mul(bins).clip(upper=bins - 1).astype(int) if task == "regression" else y
    )
    # Groups are often few and of mixed classes, which strata would leave too thin to deal.
    return splitting.stratified(
        strata * 0 if group and task == "regression" else strata, together, seed
    )
