"""The same networks as DeepHyper 0.7.0 builds."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from fingerprints import outputs_of
from own_spaces import SHAPES, define

from nasrun import search_spaces

REFERENCE = Path(__file__).parents[1] / "reference"
TABULAR = json.loads((REFERENCE / "architectures.json").read_text())
OWN = json.loads((REFERENCE / "own_spaces.json").read_text())


def assert_matches(space, case):
    assert [last + 1 for _, last in space.choices()] == case["options"]
    model = space.sample(case["arch_seq"])
    assert model.count_params() == case["n_parameters"]
    for ours, theirs in zip(outputs_of(model), case["outputs"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)


def test_every_recorded_case_is_here():
    assert len(TABULAR) == 35
    assert {case["space"] for case in OWN} == set(SHAPES)


@pytest.mark.parametrize("case", TABULAR, ids=lambda case: case["space"])
def test_tabular_spaces_match_deephyper(case):
    cls = getattr(search_spaces, case["space"])
    assert_matches(cls(case["input_shape"], case["output_shape"], **case["kwargs"]).build(), case)


@pytest.mark.parametrize("name", SHAPES)
def test_mirrors_mimes_merges_and_repeated_edges_match_deephyper(name):
    space = define(search_spaces, keras.layers)[name](*SHAPES[name]).build()
    for case in OWN:
        if case["space"] == name:
            assert_matches(space, case)
