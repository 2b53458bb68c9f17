"""The spaces of four published networks."""

import math
import subprocess
import sys

import keras
import numpy as np
import pytest
from problems import assert_same_weights, config

from nasrun import ConfigError, evaluate, load_model
from nasrun.search_spaces import (
    CosmoFlowSpace,
    FeedForwardSpace,
    ReconstructionSpace,
    RecurrentSpace,
    UNet3DSpace,
)
from nasrun.search_spaces.reconstruction_layers import GraphReasoning, GuidedAttention


def reference(space):
    return space.build().sample(space.reference_arch_seq)


def test_the_reference_networks_have_the_published_numbers_of_weights():
    unet = reference(UNet3DSpace((16, 16, 16, 4), (16, 16, 16, 1)))
    assert sum(each.count_params() for each in unet.layers if hasattr(each, "filters")) == 402_385
    assert reference(RecurrentSpace((None, 14), (None, 1))).count_params() == 493_001
    cosmoflow = CosmoFlowSpace((128, 128, 128, 4), (4,))
    assert reference(cosmoflow).count_params() == 8_907_556
    smaller = cosmoflow.reference_arch_seq
    smaller[2] = 0
    assert cosmoflow.sample(smaller).count_params() == 5_597_604


@pytest.mark.parametrize(
    "space",
    [
        UNet3DSpace((9, 6, 5, 2), (9, 6, 5, 3), widths=[2, 4]),
        CosmoFlowSpace((9, 6, 5, 2), (3,), widths=[1, 2]),
        RecurrentSpace((7, 2), (7, 3)),
        RecurrentSpace((7, 2), (3,)),
        ReconstructionSpace((21, 30, 1), (3,), widths=[0.02, 0.03], middle_blocks=[1, 3]),
    ],
    ids=lambda space: type(space).__name__,
)
def test_every_option_builds_on_awkward_sizes(space, tmp_path):
    space.build().plot(tmp_path / "space.dot")
    sizes = set()
    for index in range(4):
        model = space.sample([min(index, last) for _, last in space.choices()])
        assert model(np.ones((2, *space.input_shape))).shape == (2, *space.output_shape)
        sizes.add(model.count_params())
    assert len(sizes) > 1


def test_a_missing_reference_or_an_unknown_option_is_named():
    with pytest.raises(ConfigError, match="width is 200"):
        reference(RecurrentSpace((None, 14), (None, 1), widths=[8]))
    with pytest.raises(ConfigError, match="no reference"):
        reference(FeedForwardSpace((3,), (1,)))
    with pytest.raises(ConfigError, match="Did you mean 'gru'"):
        RecurrentSpace((None, 14), (None, 1), cells=["GRU"])


def forgery(side, rows, **options):
    x = np.random.default_rng(0).uniform(-1, 1, (rows, side, side, 3))
    keys = {"loss": {"name": "bce", "from_logits": True}, "metrics": [], "objective": "-loss"}
    space = {"class": ReconstructionSpace, "kwargs": options}
    return config({"train": (x, np.arange(rows) % 2)}, space=space, **keys), x


def test_recces_network_starts_from_xceptions_weights_and_takes_a_step_at_299(tmp_path):
    xception = keras.applications.Xception(include_top=False, weights=None)
    xception.save_weights(tmp_path / "xception.weights.h5")
    made, _ = forgery(299, 2, encoder_weights=tmp_path / "xception.weights.h5")
    made["hyperparameters"] = {"num_steps": 1, "optimizer": "sgd", "learning_rate": 0.1}
    seen = []

    class Look(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            encoder = [each for each in self.model.layers if each.name.startswith("block")]
            shape = self.model.get_layer("embedding").output.shape
            seen.append((shape, [weight for each in encoder for weight in each.get_weights()]))

        on_train_end = on_train_begin

    made["hyperparameters"]["callbacks"] = [Look]
    result = evaluate(made | {"arch_seq": "reference"})
    (shape, before), (_, after) = seen
    assert (result.status, shape) == ("ok", (None, 19, 19, 728))
    assert sorted(each.tobytes() for each in before) == sorted(
        each.tobytes() for each in xception.get_weights()
    )
    assert np.abs(before[0] - after[0]).max() > 0


def test_the_custom_layers_load_in_a_new_process(tmp_path):
    made, x = forgery(24, 4, widths=[0.02], middle_blocks=[1])
    result = evaluate(made | {"arch_seq": [0] * 5, "log_dir": tmp_path})
    np.save(tmp_path / "x.npy", x)
    script = (
        "import sys, nasrun, numpy\n"
        "print(*nasrun.load_model(sys.argv[1]).predict_proba(numpy.load('x.npy')).ravel())"
    )
    command = [sys.executable, "-c", script, result.directory]
    printed = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    loaded = load_model(result.directory)
    assert {GraphReasoning, GuidedAttention} <= {type(each) for each in loaded.model.layers}
    assert [*map(float, printed.split())] == pytest.approx(loaded.predict_proba(x).ravel())


def test_graph_reasoning_attends_over_the_cells_under_each_one():
    rng = np.random.default_rng(0)
    maps = [rng.normal(size=(1, 2 * side, 3 * side, 8)).astype("float32") for side in (1, 2, 4)]
    layer = GraphReasoning()
    actual = np.asarray(layer(maps))

    def dense(inner, values):
        return values @ inner.kernel.numpy() + inner.bias.numpy()

    for row, column in np.ndindex(2, 3):
        cell, gathered = maps[0][0, row, column], []
        for index, side in enumerate((2, 4)):
            under = maps[index + 1][0, row * side :, column * side :][:side, :side].reshape(-1, 8)
            keys = dense(layer.keys[index], under)
            scores = np.exp(
                dense(layer.scores[index], np.maximum(dense(layer.queries[index], cell) + keys, 0))
            )
            gate = 1 - 1 / (1 + math.e ** -dense(layer.gates[index], cell))
            gathered.append(gate * (scores * keys).sum(axis=0) / scores.sum())
        expected = cell + dense(layer.merge, np.concatenate([cell, *gathered]))
        assert_same_weights([actual[0, row, column]], [expected])
