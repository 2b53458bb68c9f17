"""From a table and the name of its target to three encoded splits, and what was decided."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from nasrun.data.arrays import Array
from nasrun.data.tables import splitting
from nasrun.data.tables.cells import MISSING, Kind, Spelling, as_categories, kind_of
from nasrun.data.tables.encoding import Column, EncodedTable, Encoding, read_values
from nasrun.data.tables.reading import TOTAL, TableLike, read_table
from nasrun.errors import ConfigError, DataError

TaskName = Literal["regression", "classification"]

_MOST_NUMBERED_CLASSES, _MOST_CLASSES, _FEWEST_ROWS = 10, 1000, 20
_FEWEST_GROUPS = 20
_NO_LABEL = MISSING - {"none", "-"}  # these two are common names of classes
_OWNER = "(user|customer|client|patient|participant)"
_OWNER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid))|.*[a-z]I[dD]"
    rf"|(?i:{_OWNER}|.*({_OWNER}|subject|person|member|account)[\W_]*(id|no|nb?r|number|key)\.?)"
)
_FRACTION = re.compile(r"-?\d+[.,]\d+")
_ID_NAME = re.compile(
    rf"{_OWNER_NAME.pattern}|(?i:(.*[\W_])?(index|key|row|no|number|nr)|unnamed: \d+)"
)


@dataclass(frozen=True)
class PreparedTable:
    """The training, validation and test rows. `notes` says in words what was done."""

    task: TaskName
    splits: list[tuple[EncodedTable, pd.Series]]
    notes: list[str]


@dataclass(frozen=True)
class TableOptions:
    """How to read and split a table. `problem_from_table` explains each."""

    task: TaskName | None = None
    group: str | None = None
    time: str | None = None
    text: Sequence[str] = ()
    ignore: Sequence[str] = ()
    spelling: Spelling = field(default_factory=Spelling)
    seed: int = 0

    def __post_init__(self) -> None:
        if self.group and self.time:
            raise ConfigError("Split by group or by time, not by both.")
        if self.task not in (None, "regression", "classification"):
            raise ConfigError(f"The task is regression or classification, not {self.task!r}.")
        if not 0 <= self.seed < 2**32:
            raise ConfigError(f"The seed is 0 to 2**32 - 1, not {self.seed}.")


def prepare_table(source: TableLike, target: str, options: TableOptions) -> PreparedTable:
    """Read, split and encode a table."""
    group, time = options.group, options.time
    named = [target, group, time, *options.text, *options.ignore]
    frame = read_table(source, [name for name in named if name is not None])
    kinds = {
        name: kind_of(frame[name]) for name in frame if name == target or name not in options.ignore
    }
    for name in frame:
        # Further up among numbers or dates, it is refused as a stray word.
        is_text = kinds.get(name) == "category"
        _refuse_totals(frame[name] if is_text else frame[name].tail(5).astype(str))
    _refuse_totals(frame.index[-5:].to_series(name="index").astype(str))
    kinds |= {target: "number"} if options.task == "regression" else {}
    ids = _repeated_ids(frame[[name for name in kinds if name not in named]])
    group = group if group or time else _owner_among(ids)
    kinds |= {name: "category" for name in (group, *ids, *options.text) if name is not None}
    values, spellings = read_values(frame, kinds, dict.fromkeys(kinds, options.spelling))
    if options.group:
        _refuse_headings(values[options.group])
    y, task = _target(frame[target], values[target], kinds[target], options.task)
    notes = [
        f"{target} is a {task}" + ("." if task == "regression" else f" with {y.nunique()} classes.")
    ]
    if group and not options.group:
        notes.append(
            f"Rows with the same {group} stay in one split, and it is not used to predict. "
            "If the rows to predict have these same ids, pass it to --text."
        )
    if unknown := int(y.isna().sum()):
        notes.append(f"Left out {unknown:,} rows without a {target}.")
    values, y = values[y.notna()], y.dropna()

    distinct, features = values.drop_duplicates(), []
    for name in (name for name in kinds if name not in (target, group)):
        if name != time and (reason := _useless(distinct[name], kinds[name])):
            notes.append(f"Left out {name}: {reason}.")
        else:
            features.append(name)
    for kind, words in (("category", "categories"), ("date", "dates")):
        if names := [name for name in features if kinds[name] == kind]:
            notes.append(f"Read as {words}: {', '.join(names)}.")
    if not features or y.nunique() < 2 or len(y) < _FEWEST_ROWS:
        raise DataError(
            f"A search needs {_FEWEST_ROWS} rows, a target that varies, and one other useful "
            f"column. There are {len(y)} rows, {y.nunique()} targets and {len(features)} columns."
        )
    if time and (kinds.get(time, "category") == "category" or values[time].isna().any()):
        raise DataError(f"To split by {time!r}, every row needs a date or a number there.")

    # Across owners, a few coarse features would tie all rows together.
    compared = [*features, group] if group and not options.group else features
    parts = (
        splitting.by_time(values[time])
        if time
        else _dealt(values, compared, y, task, group, options.seed)
    )
    notes += _about_splits([y[parts == part] for part in range(3)], task)
    train = values[parts == 0]
    columns = [Column.fit(name, kinds[name], spellings[name], train[name]) for name in features]
    encoding = Encoding(columns, f"{zlib.crc32(parts.astype(np.uint8).tobytes()):08x}")
    splits = [(encoding.encode(values[parts == part]), y[parts == part]) for part in range(3)]
    return PreparedTable(task, splits, notes)


def _refuse_totals(cells: pd.Series) -> None:
    """Refuse one row of totals, or any of subtotals. A "Total" in many rows is a category."""
    keys = as_categories(cells)
    counts = keys.value_counts()
    for text, count in counts.items():
        is_subtotal = text.endswith(" total") and text.removesuffix(" total") in counts
        if is_subtotal or text.startswith("subtotal") or (count == 1 and TOTAL.fullmatch(text)):
            place = f"{cells.index.name or 'row'} {cells.index[(keys == text).to_numpy().argmax()]}"
            raise DataError(f"Column {cells.name!r}, {place}, says {text!r}. Remove the totals.")


def _refuse_headings(groups: pd.Series) -> None:
    """Refuse groups that are named only in their first row, as a pivot table names them."""
    named = groups[~groups.isin(MISSING)]
    if named.is_unique and len(named) < len(groups):
        raise DataError(
            f"No two rows have the same {groups.name}, and some have none. If it is written only "
            "in the first row of each group, fill it down."
        )


def _repeated_ids(frame: pd.DataFrame) -> dict[str, int]:
    """Return how many values there are in each column of ids that several rows share."""
    counts = {}
    for name in filter(_OWNER_NAME.fullmatch, frame):
        ids = as_categories(frame[name])
        ids = ids[~ids.isin(MISSING)]
        is_measured = re.fullmatch(_OWNER, name.lower()) and any(map(_FRACTION.fullmatch, ids))
        if ids.nunique() <= 0.9 * len(ids) and not is_measured:
            counts[name] = ids.nunique()
    return counts


def _owner_among(ids: dict[str, int]) -> str | None:
    """Return the column that says whose rows they are. A network could learn each by heart."""
    names = [name for name, count in ids.items() if count > _FEWEST_GROUPS]
    if len(names) > 1:
        raise DataError(
            f"The ids in {' and '.join(names)} repeat. Pass --group for the one that will be new "
            "in the rows to predict, or --text for each whose values will all be known."
        )
    return names[0] if names else None


def _about_splits(targets: list[pd.Series], task: TaskName) -> list[str]:
    sizes = [len(each) for each in targets]
    if min(each.nunique() for each in targets) < 2:
        raise DataError(
            f"The training, validation and test rows ({sizes}) must each have two different "
            "targets. Rows with the same features, group or time stay together, and too few differ."
        )
    notes = ["{:,} rows train, {:,} validate, and {:,} are kept for the test.".format(*sizes)]
    classes = {label for each in targets for label in each} if task == "classification" else set()
    for name, labels in zip(("training", "validation", "test"), targets, strict=True):
        if absent := sorted(map(str, classes - set(labels))):
            notes.append(f"No {name} row has the class {', '.join(absent)}.")
    return notes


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
    keys = pd.Series(as_categories(cells).to_numpy())
    keys = keys.mask(keys.isin(_NO_LABEL) | values.isna())
    usual = texts.groupby(keys).agg(lambda each: each.mode().iloc[0])
    return keys.map(usual).rename(cells.name), "classification"


def _useless(values: pd.Series, kind: Kind) -> str:
    distinct = values.nunique(dropna=False)
    if distinct <= 1:
        return "it is constant"
    if kind == "category":
        return "it is an id or free text" if distinct > 0.9 * len(values) else ""
    counts_up = values.min() in (0, 1) and values.sort_values().diff().eq(1).mean() > 0.9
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
    if group:  # rows without one have nothing in common
        codes = pd.factorize(values[group])[0]
        together.append(np.where(values[group].isin(MISSING), -1 - np.arange(len(y)), codes))
    bins = max(1, min(10, len(y) // 100))
    strata = (
        y.rank(pct=True).mul(bins).clip(upper=bins - 1).astype(int) if task == "regression" else y
    )
    # Groups are often few and of mixed classes, which strata would leave too thin to deal.
    return splitting.stratified(
        strata * 0 if group and task == "regression" else strata, together, seed
    )
