"""The package as users meet it: its import, its examples and its manual's code."""

import doctest
import importlib
import os
import pkgutil
import re
import subprocess
import sys

import pytest
from manual import ROOT, code_of

import nasrun


def python(*arguments, cwd):
    environment = {name: value for name, value in os.environ.items() if name[:3] != "TF_"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_importing_is_light_and_silent_beside_a_users_own_callbacks_module(tmp_path):
    (tmp_path / "callbacks.py").write_text("mine = True")
    script = """
import logging, os, sys
before = dict(os.environ)
from nasrun import ConfigError, Problem, Result
assert "tensorflow" not in sys.modules and "keras" not in sys.modules
assert dict(os.environ) == before and not logging.root.handlers
import callbacks
assert callbacks.mine
"""
    done = python("-c", script, cwd=tmp_path)
    assert done.stdout + done.stderr == ""


@pytest.mark.long
@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_each_example_runs_and_learns(script, tmp_path):
    done = python(script, cwd=tmp_path)
    assert (
        float(re.findall(r"Best\b.*?(-?\d+(?:\.\d+)?)(?:,|$)", done.stdout, re.MULTILINE)[-1]) > 0.8
    )
    if script.stem == "demo":
        first, *others = done.stderr.splitlines()
        assert first.startswith("Searching in ")
        assert all(line.endswith(" left") for line in others)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if code_of(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
@pytest.mark.usefixtures("warm_worker")
def test_the_code_on_each_page_runs_and_no_trial_of_it_fails(page, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    assert troubles_of(code_of(page), caplog) == []


def test_a_page_whose_trials_fail_would_be_noticed(caplog):
    code = code_of(ROOT / "README.md").replace(
        "problem.loss(", "problem.limits(parameters=1)\nproblem.loss("
    )
    assert len(troubles_of(code, caplog)) == 3


def troubles_of(code, caplog):
    """A failure is a value, so only the log tells of it."""
    exec(code, {"__name__": "manual"})
    return [each.getMessage() for each in caplog.records if each.name == "nasrun"]


def test_the_examples_in_docstrings_are_right():
    folders = ("nasrun.search_spaces", "nasrun.callbacks")
    names = ["nasrun.problem"] + [
        module.name
        for folder in folders
        for module in pkgutil.walk_packages(importlib.import_module(folder).__path__, f"{folder}.")
    ]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 10
    assert sum(result.failed for result in results) == 0


def test_every_public_name_exists_and_every_error_has_one_root():
    public = [getattr(nasrun, name) for name in nasrun.__all__]
    errors = [each for each in public if isinstance(each, type) and issubclass(each, Exception)]
    assert len(errors) >= 4
    assert all(issubclass(error, nasrun.NasrunError) for error in errors)
