"""What counts as an edit to a user's code."""

import cloudpickle
import keras
import pytest

from nasrun.edits import describe_edits, digest_code
from nasrun.preprocessing import stdscaler

SCRIPT = """
import numpy as np
POWER, seen = 2, []
def helper(gap): return abs(gap) ** POWER
class Own:
    def __call__(self, y_true, y_pred, floor=0.1):
        seen.append({"a", "b", "c"})
        return [helper(y_true - each) + floor for each in y_pred if each not in {"x", "y"}]
def scaled(by):
    return lambda y_true, y_pred: Own()(y_true, y_pred) * by
loss = {"output_0": scaled(3)}
"""


def settings(script):
    names = {"__name__": "cell"}
    exec(script, names)
    return {"loss": names["loss"], "hyperparameters": {"callbacks": [names["Own"]]}}


def edits(script):
    return describe_edits(digest_code(settings(SCRIPT)), digest_code(settings(script)), "a file")


@pytest.mark.parametrize(
    ("old", "new"),
    [("* by", "/ by"), ("(3)", "(4)"), ("0.1", "0.2"), ("abs", "np.sin"), ("= 2", "= 1")],
)
def test_a_change_to_a_body_a_helper_or_a_number_is_an_edit(old, new):
    assert "the code of loss was edited" in edits(SCRIPT.replace(old, new))[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import", "# a comment\n\nimport"),
        ("0.1):", '0.1):\n        """A docstring."""'),
        (" for each", "\n for each"),
        ("2, []", "2, [1]"),
    ],
)
def test_comments_layout_and_what_a_function_has_collected_are_no_edit(old, new):
    assert edits(SCRIPT.replace(old, new)) == []


def test_a_workers_copy_is_the_same_code():
    given = settings(SCRIPT)
    assert digest_code(cloudpickle.loads(cloudpickle.dumps(given))) == digest_code(given)


def test_libraries_are_not_watched():
    given = {"loss": keras.losses.Huber(), "metrics": [keras.losses.huber, stdscaler]}
    assert list(digest_code(given).values()) == [{}]
