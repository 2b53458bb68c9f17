"""Records every network of `own_spaces` as DeepHyper 0.7.0 builds it, in `own_spaces.json`.

Run it in DeepHyper's environment, which `make benchmark` installs:

    PYTHONPATH=tests/helpers benchmarks/.envs/deephyper/bin/python tests/reference/record.py
"""

import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import deephyper
import deephyper.keras.layers
import tensorflow as tf
from deephyper.nas import KSearchSpace, node, operation
from fingerprints import outputs_of
from own_spaces import SHAPES, define

# Its AddByPadding looks for this module under a name that 0.7.0 does not have.
deephyper.layers = deephyper.keras.layers

lang = SimpleNamespace(**{**vars(node), **vars(operation)}, SearchSpace=KSearchSpace)
lines = []
for name, cls in define(lang, tf.keras.layers).items():
    options = [last + 1 for _, last in cls(*SHAPES[name]).build().choices()]
    for arch_seq in itertools.product(*map(range, options)):
        model = cls(*SHAPES[name]).build().sample(list(arch_seq))
        case = {
            "space": name,
            "options": options,
            "arch_seq": arch_seq,
            "n_parameters": model.count_params(),
            "outputs": [each.astype(float).round(7).tolist() for each in outputs_of(model)],
        }
        lines.append(json.dumps(case))
Path(__file__).with_name("own_spaces.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
