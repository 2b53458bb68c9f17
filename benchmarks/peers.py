"""Installs each engine in an environment of its own, and talks to it in a warm process."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Self

HERE = Path(__file__).absolute().parent
ENVIRONMENTS, HELPERS = HERE / ".envs", HERE.parent / "tests" / "helpers"

# DeepHyper 0.7 needs Keras 2, and with it Python 3.11. uv finds or fetches that interpreter.
REQUIREMENTS = {
    "deephyper": [
        *("deephyper==0.7.0", "tensorflow==2.15.1", "tensorflow-probability==0.23"),
        *("networkx", "pydot", "ConfigSpace<1", "scikit-learn<1.5", "setuptools"),
    ],
    "optuna": ["tensorflow", "keras", "optuna"],
    "keras_tuner": ["tensorflow", "keras", "keras-tuner", "tensorboard"],
    "nasrun": ["--editable", f"{HERE.parent}[deephyper,ray,smac]", "nilearn"],
    "data": ["plotnine", "scikit-learn"],
}


@functools.cache
def python_of(name: str) -> Path:
    """Return the interpreter of an environment, installing it on first use."""
    name = "nasrun" if name == "keras" else name  # `fit` gets its networks from the same spaces
    home = ENVIRONMENTS / name
    python, stamp = home / "bin" / "python", home / "installed.json"
    project = (HERE.parent / "pyproject.toml").read_text() if name == "nasrun" else ""
    wanted = json.dumps([REQUIREMENTS[name], project])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {name} ...", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", "3.11", home], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", str(python)]
        subprocess.run([*uv, *install, *REQUIREMENTS[name]], check=True)
        stamp.write_text(wanted)
    if name == "nasrun":  # as any installation that is not editable has it
        folders = [HERE.parent / each for each in ("nasrun", "callbacks", "search_spaces")]
        subprocess.run([python, "-m", "compileall", "-q", *folders], check=True)
    return python


def prepared_data(name: str) -> str:
    """Return the path of a data set, writing it on first use."""
    path = ENVIRONMENTS / f"{name}.npz"
    if not path.exists():
        subprocess.run([python_of("data"), HERE / "datasets.py", ENVIRONMENTS, name], check=True)
    return str(path)


class Engine:
    """One engine's process. It answers each line of JSON with another, and idles in between.

    One `for_ray` has a network of its own, with only a loopback device. That needs root.
    `source` is a folder with another version of nasrun.
    """

    def __init__(self, name: str, for_ray: bool = False, source: str = "") -> None:
        self._name, self._folder = name, tempfile.TemporaryDirectory()
        command = [python_of(name), HERE / "engines" / f"with_{name}.py"]
        environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
        if source:
            environment["PYTHONPATH"] = source
        if for_ray:
            sys.path.append(str(HELPERS))
            from namespaces import LOOPBACK_ONLY, ray_environment

            command, home = [*LOOPBACK_ONLY, *command], self._folder.name
            environment |= ray_environment(Path(home))
            environment |= {"RAY_TMPDIR": home, "PYTHONPATH": str(HELPERS)}
        self._log = (ENVIRONMENTS / f"{name}.log").open("a")
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=self._folder.name,
            env=environment,
            text=True,
        )
        self.pid = self._process.pid

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            raise SystemExit(f"{self._name} stopped. See {self._log.name}.")
        return json.loads(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._log.close()
        self._folder.cleanup()
