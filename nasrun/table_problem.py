"""A ready-made problem for predicting one column of a table from the others."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nasrun.data.tables.cells import Spelling
from nasrun.data.tables.preparing import PreparedTable, TableOptions, TaskName, prepare_table
from nasrun.data.tables.reading import TableLike
from nasrun.declaration.ranges import make_range
from nasrun.problem import Problem

if TYPE_CHECKING:
    from nasrun.inference.trained_model import TrainedModel


class TableProblem(Problem):
    """What `problem_from_table` returns: a `Problem` that also holds test rows.

    Attributes:
        notes: Sentences that say what the task is, what was left out, and how rows were split.
        metric: `r2` or `balanced_accuracy`.
    """

    def __init__(self, table: PreparedTable, seed: int) -> None:
        super().__init__(seed)
        self._table, self.notes = table, table.notes
        regression = table.task == "regression"
        self.metric = "r2" if regression else "balanced_accuracy"
        train, valid, _ = table.splits
        counts = train[1].value_counts()
        self.load_data(_given, train=train, valid=valid)
        self.preprocessing("nasrun.preprocessing.stdscaler")
        self.search_space(
            "nasrun.search_spaces.DenseSkipCoSpace", regression=regression, num_layers=5
        )
        self.hyperparameters(
            # Not added by name, so that a user's own value replaces it.
            learning_rate=make_range((3e-4, 1e-2, "log-uniform"), "learning_rate", None),
            batch_size=int(np.clip(2 ** int(np.log2(len(train[1]) / 32)), 16, 256)),
            num_epochs=60,
            callbacks={
                "EarlyStopping": {"monitor": f"val_{self.metric}", "patience": 12},
                "ReduceLROnPlateau": {"patience": 4, "factor": 0.3},
            },
        )
        if regression:
            self.loss("mse")
        else:
            self.loss("categorical_crossentropy", class_weights=(counts.mean() / counts).to_dict())
        self.metrics([self.metric])
        self.objective(f"val_{self.metric}__max")

    def test_score(self, model: "TrainedModel") -> float:
        """Return a model's score on the rows that no search sees."""
        return self._score(model.predict(self._table.splits[2][0]))

    def baseline_score(self) -> float:
        """Return that score for a linear model: ridge, or logistic regression."""
        from sklearn.linear_model import LogisticRegression, RidgeCV
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        (x, y), _, (test, _) = self._table.splits
        logistic = LogisticRegression(class_weight="balanced", max_iter=1000)
        model = make_pipeline(StandardScaler(), RidgeCV() if self.metric == "r2" else logistic)
        return self._score(model.fit(x.values, y.tolist()).predict(test.values))

    def _score(self, predicted: Any) -> float:
        from sklearn.metrics import r2_score, recall_score

        truth = self._table.splits[2][1].tolist()
        if self.metric == "r2":
            return float(r2_score(truth, predicted))
        return float(recall_score(truth, predicted, labels=sorted(set(truth)), average="macro"))


def problem_from_table(
    path_or_frame: TableLike,
    target: str,
    *,
    task: TaskName | None = None,
    group: str | None = None,
    time: str | None = None,
    text: Sequence[str] = (),
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    day_first: bool | None = None,
    seed: int = 0,
) -> TableProblem:
    """Return the problem of predicting `target`. Its models take raw tables.

    Args:
        path_or_frame: A CSV, xlsx or Parquet file, or a DataFrame.
        target: The column to predict.
        task: `regression` or `classification`. By default, text and up to ten different whole
            numbers are classes.
        group: A column whose equal rows must stay in one split. It is not used to predict.
            By default, one that is named like `customer_id` and has over 20 values that repeat.
        time: A column to split by, so that the latest rows are the test.
        text: Columns that hold categories, although they look like numbers or dates.
        ignore: Columns not to use.
        decimal: The decimal mark, "." or ",", where the numbers do not show it.
        day_first: Whether 01/02/2024 is in February, where the dates do not show it.
        seed: The seed of the split, and of the problem.
    """
    lists = ([each] if isinstance(each, str) else list(each) for each in (text, ignore))
    options = TableOptions(
        task, group, time, next(lists), next(lists), Spelling(decimal, day_first), seed
    )
    return TableProblem(prepare_table(path_or_frame, str(target), options), seed)


def _given(train: Any, valid: Any) -> tuple[Any, Any]:
    return train, valid
