"""Installs each engine in an environment of its own, and talks to it in a warm process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Self

HERE = Path(__file__).parent
ENVIRONMENTS = HERE / ".envs"

# DeepHyper 0.7 needs Keras 2, and with it Python 3.11. uv finds or fetches that interpreter.
REQUIREMENTS = {
    "deephyper": [
        *("deephyper==0.7.0", "tensorflow==2.15.1", "tensorflow-probability==0.23"),
        *("networkx", "pydot", "ConfigSpace<1", "scikit-learn<1.5", "setuptools"),
    ],
    "keras": ["tensorflow", "keras"],
    "optuna": ["tensorflow", "keras", "optuna"],
    "keras_tuner": ["tensorflow", "keras", "keras-tuner", "tensorboard"],
    "nasrun": ["--editable", str(HERE.parent)],
    "data": ["plotnine", "scikit-learn"],
}


def python_of(name: str) -> Path:
    """Return the interpreter of an environment, installing it on first use."""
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
    return python


class Engine:
    """One engine's process. It answers each line of JSON with another, and idles in between."""

    def __init__(self, name: str) -> None:
        self.name = name
        command = [python_of(name), HERE / "engines" / f"with_{name}.py"]
        environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
        self._log = (ENVIRONMENTS / f"{name}.log").open("w")
        started = time.perf_counter()
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            text=True,
        )
        self.ready = self._answer()
        self.start_seconds = time.perf_counter() - started

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> dict[str, Any]:
        line = self._process.stdout.readline()
        if not line:
            raise SystemExit(f"{self.name} stopped. See {self._log.name}.")
        return json.loads(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._log.close()
