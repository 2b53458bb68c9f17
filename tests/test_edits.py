"""What counts as an edit to a user's code."""

import ast
import types

import cloudpickle
import pytest
from sklearn.metrics import r2_score

from nasrun.edits import describe_edits, digest_code
from nasrun.preprocessing import stdscaler

SCRIPT = """
import dataclasses
import numpy as np
POWER, seen, calls = 2, [], 0
exec("def shrink(gap): return gap / 7", vars(utils))
def helper(gap): return np.abs(utils.shrink(gap)).clip(min=0) ** POWER
@dataclasses.dataclass
class Own:
    @staticmethod
    def offset(): return 5
    def __call__(self, y_true, y_pred, floor=0.1):
        global calls
        calls += 1
        seen.append(self.offset())
        return [helper(y_true - each) + floor for each in y_pred if each not in {"x", "y"}]
def scaled(by):
    return lambda y_true, y_pred: Own()(y_true, y_pred) * by
loss = {"output_0": scaled(3)}
"""


def settings(*cells):
    names = {"__name__": "__main__", "utils": types.ModuleType("utils")}
    for cell in cells:
        exec(cell, names)
    return {"loss": names["loss"], "hyperparameters": {"callbacks": [names["Own"]]}}


def edits(*cells):
    stored = {"code": digest_code(settings(SCRIPT))}
    return describe_edits(stored, digest_code(settings(*cells)), "a file")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("* by", "/ by"), ("(3)", "(4)"), ("0.1", "0.2"), ("abs", "sin"), ("= 2", "= 1")),
        *(("min=", "max="), ("/ 7", "/ 8"), ("return 5", "return 6"), ("not in", "in")),
    ],
)
def test_a_change_to_a_body_a_helper_or_a_number_is_an_edit(old, new):
    assert edits(SCRIPT.replace(old, new))[0].startswith("the code of loss, or")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import", "# a comment\n\nimport"),
        ("0.1):", '0.1):\n        """A docstring."""'),
        (" for each", "\n for each"),
        ("[], 0", "[1], 9"),
    ],
)
def test_comments_layout_and_what_a_function_has_counted_are_no_edit(old, new):
    assert edits(SCRIPT.replace(old, new)) == []


def test_a_notebook_or_a_worker_has_the_same_code_as_the_script():
    assert edits(*map(ast.unparse, ast.parse(SCRIPT).body)) == []
    given = settings(SCRIPT)
    assert digest_code(cloudpickle.loads(cloudpickle.dumps(given))) == digest_code(given)


def test_libraries_are_not_watched():
    assert list(digest_code({"metrics": [r2_score, stdscaler, max]}).values()) == [{}]
