import itertools
import xml.etree.ElementTree as ET

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from problems import Dense, stack

from nasrun import ArchitectureError, ConfigError
from nasrun._util.arch_seq import to_indices
from nasrun.search_spaces import (
    AddByProjecting,
    Concatenate,
    Connect,
    ConstantNode,
    ConvSpace,
    DenseSkipCoSpace,
    FeedForwardSpace,
    MimeNode,
    MirrorNode,
    Operation,
    SearchSpace,
    SupervisedRegAutoEncoderSpace,
    Tensor,
    VariableNode,
    Zero,
    operation,
)

CHOICES = [(0, 3), (0, 9)]


def indices(arch_seq, choices=CHOICES):
    return to_indices(arch_seq, choices, np.random.default_rng(0))


def stacked(*ops, shape=(4,)):
    return stack(*ops)["class"](shape, (1,))


@pytest.mark.parametrize(
    ("arch_seq", "expected"),
    [
        ([1, 0], [1, 0]),
        (np.array([3, 9]), [3, 9]),
        ([np.int32(1), np.float64(2)], [1, 2]),
        ([0.24, 0.25], [0, 2]),
        ([1.0, 0.99], [3, 9]),
        ("[2, 5]", [2, 5]),
    ],
)
def test_an_arch_seq_is_read_in_each_form(arch_seq, expected):
    assert indices(arch_seq) == expected


@pytest.mark.parametrize(
    ("arch_seq", "message"),
    [
        ([1], "1 values, but the space has 2"),
        ([1, 2, 3], "3 values"),
        ([4, 0], r"arch_seq\[0\] is 4.*0 to 3"),
        ([0, -1], r"arch_seq\[1\] is -1"),
        ([0.0, 1.0], "ambiguous"),
        ([0.5, 2], "fractions"),
        ([np.nan, 1], "list of numbers"),
        (["a", 1], "list of numbers"),
        ([[1], 2], "list of numbers"),
    ],
)
def test_a_bad_arch_seq_is_refused(arch_seq, message):
    with pytest.raises(ConfigError, match=message):
        indices(arch_seq)


@given(st.floats(0, 1, exclude_min=True, exclude_max=True), st.integers(1, 1000))
def test_a_fraction_picks_the_option_whose_share_it_falls_in(fraction, count):
    (index,) = indices([fraction], [(0, count - 1)])
    assert index / count - 1e-12 <= fraction < (index + 1) / count + 1e-12


def test_sampling_leaves_the_space_unchanged_and_shares_no_weights():
    space = DenseSkipCoSpace((4,), (1,), num_layers=2).build()
    without_skips = space.sample([3, 0, 8, 0, 0]).count_params()
    first, second = space.sample([3, 1, 8, 1, 1]), space.sample([3, 1, 8, 1, 1])
    assert space.sample([3, 0, 8, 0, 0]).count_params() == without_skips == 80 + 544 + 33
    assert not {id(each) for each in first.weights} & {id(each) for each in second.weights}
    assert (space.num_nodes, space.size) == (5, 31 * 2 * 31 * 4)


def test_random_samples_follow_the_seed():
    def sizes(seed):
        space = FeedForwardSpace((4,), (1,), seed=seed, num_layers=3).build()
        return [space.sample().count_params() for _ in range(3)]

    assert sizes(1) == sizes(1) != sizes(2)
    assert len(set(sizes(1))) > 1


def test_a_cycle_is_refused():
    space = SearchSpace((4,), (1,))
    first, second = ConstantNode(Dense(2)), ConstantNode(Dense(2))
    space.connect(first, second)
    for source, target in [(second, first), (first, first)]:
        with pytest.raises(ConfigError, match="cycle"):
            space.connect(source, target)


@pytest.mark.filterwarnings("ignore:The object being serialized")
def test_a_layer_instance_is_copied_with_its_weights_and_stays_frozen():
    layer = keras.layers.Dense(3, activation=lambda x: 2 * x, trainable=False)
    layer.build((None, 4))
    model = stacked(layer, Dense(1)).sample([])
    x = np.ones((1, 4), "float32")
    assert model.layers[1] is not layer
    np.testing.assert_array_equal(model.layers[1](x), layer(x))
    assert len(model.non_trainable_weights) == 2


def test_a_users_operation_can_add_edges_and_keep_its_layer_for_one_model():
    class Skip(Operation):
        def __init__(self, space):
            self.space, self.dense = space, None

        def init(self, node):
            self.space.connect(self.space.input_nodes[0], node)

        def __call__(self, inputs, **kwargs):
            self.dense = self.dense or keras.layers.Dense(4)
            return self.dense(inputs[0])

    space = SearchSpace((4,), (4,))
    node = VariableNode()
    node.add_op(Skip(space))
    space.connect(node, MirrorNode(node))
    first, second = space.sample([0]), space.sample([0])
    assert first.count_params() == 20
    assert first.weights[0] is not second.weights[0]


def test_layers_named_output_i_match_target_i():
    space = SearchSpace((4,), [(2,), (3,)])
    space.connect(space.input_nodes[0], ConstantNode(Dense(3, name="output_1")))
    space.connect(space.input_nodes[0], ConstantNode(Dense(2, name="output_0")))
    assert space.sample([]).output_shape == [(None, 2), (None, 3)]


def test_output_node_overrides_the_nodes_without_successors():
    space = stacked(Dense(7), Dense(1))
    space.output_node = space.nodes[1]
    assert space.sample([]).output_shape == (None, 7)


def test_a_branch_that_no_chosen_option_reads_is_left_out():
    space = SearchSpace((4,), (1,))
    branch, skip = ConstantNode(Dense(7)), VariableNode()
    space.connect(space.input_nodes[0], branch)
    skip.add_op(Zero())
    skip.add_op(Connect(space, branch))
    ConstantNode(Concatenate(space, [space.input_nodes[0], skip]))
    assert [space.sample([index]).output_shape for index in (0, 1)] == [(None, 4), (None, 11)]


def test_tensor_gives_its_constant_and_a_merge_of_nothing_gives_nothing():
    space = SearchSpace((2,), (2,))
    nothing = ConstantNode(AddByProjecting(space, [ConstantNode(Zero())], activation="relu"))
    total = ConstantNode(keras.layers.Add())
    for node in (space.input_nodes[0], ConstantNode(Tensor(tf.constant([[1.0, 2.0]]))), nothing):
        space.connect(node, total)
    assert space.sample([])(np.full((1, 2), -5.0)).numpy().tolist() == [[-4, -3]]


@pytest.mark.parametrize("name", ["relu", "swish", "leaky_relu", "softmax", "gelu"])
def test_a_model_with_tensorflows_activations_loads_again(name, tmp_path):
    activation = getattr(tf.nn, name)
    model = stacked(Dense(3, activation), keras.layers.Dense(2, activation=activation)).sample([])
    model.save(tmp_path / "model.keras")
    x = np.linspace(-2, 2, 8, dtype="float32").reshape(2, 4)
    expected = x
    for layer in model.layers[1:]:
        expected = activation(expected @ layer.kernel.numpy())
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(x), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", [5, 9])
def test_a_convolution_that_shrinks_its_input_below_one_cannot_be_built(kernel):
    with pytest.raises(ArchitectureError):
        stacked(operation(keras.layers.Conv1D)(2, kernel), shape=(4, 1)).sample([])


def test_mistakes_in_a_space_are_named():
    space = SearchSpace((4,), (1,))
    leader = VariableNode("leader")
    space.connect(space.input_nodes[0], leader)
    with pytest.raises(ConfigError, match=r"leader.*no options"):
        space.choices()
    with pytest.raises(ConfigError, match="An operation is"):
        leader.add_op(keras.layers.Dense)
    leader.add_op(Dense(1))
    space.connect(leader, MimeNode(leader))
    with pytest.raises(ConfigError, match="has 0 options"):
        space.sample([0])
    with pytest.raises(ConfigError, match="use ConvSpace"):
        FeedForwardSpace((8, 8), (10,))
    with pytest.raises(ConfigError, match="two targets"):
        SupervisedRegAutoEncoderSpace((8,), (1,))


@pytest.mark.parametrize(
    ("apply", "error"),
    [
        (lambda op, inputs: inputs[0].get_shape(), ConfigError),
        (lambda op, inputs: op._layer(inputs), ConfigError),
        (lambda op, inputs: keras.layers.Dence(1), ConfigError),
        (lambda op, inputs: inputs[1], ArchitectureError),
    ],
)
def test_a_slip_in_an_operations_code_is_not_blamed_on_the_candidate(apply, error):
    class Own(Operation):
        def __call__(self, inputs, train=None):
            return apply(self, inputs)

    with pytest.raises(error, match=r"AttributeError|IndexError"):
        stack(Own())["class"]((4,), (1,)).sample([])


def test_tabular_spaces_take_several_inputs_and_outputs():
    space = DenseSkipCoSpace([(2,), (3,)], [(1,), (4,)], regression=[True, False], num_layers=1)
    model = space.build().sample([0, 0])
    assert model.count_params() == 6 + 24
    assert [layer.activation.__name__ for layer in model.layers[-2:]] == ["linear", "softmax"]


def test_conv_space_builds_what_its_decisions_say():
    space = ConvSpace((9, 9, 3), (5,), regression=False, num_blocks=2).build()
    assert [last + 1 for _, last in space.choices()] == [2, 12, 3, 2, 3, 12, 3, 2, 3, 2]
    plain = 3 * 3 * 3 * 16 + 16
    assert space.sample([0] * 10).count_params() == plain + 16 * 5 + 5
    # Batch normalisation, a skip and pooling; then 32 separable 5x5 filters; then flattened.
    model = space.sample([1, 0, 1, 1, 1, 7, 0, 0, 0, 1])
    first, separable = plain + 4 * 16 + (3 * 16 + 16), 5 * 5 * 16 + 16 * 32 + 32
    assert model.count_params() == first + separable + 5 * 5 * 32 * 5 + 5


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7), [(4, 4), (4, 4, 2)]])
def test_conv_space_builds_on_any_image(shape):
    space = ConvSpace(shape, (2,), seed=0).build()
    assert {space.sample().output_shape for _ in range(4)} == {(None, 2)}


def test_plot_draws_every_node_and_keeps_names_as_text(tmp_path):
    space = DenseSkipCoSpace((4,), (1,), num_layers=2).build()
    space.nodes[1].name = 'a "<b>" $x^$'
    for suffix in ("png", "svg", "dot"):
        space.plot(tmp_path / f"space.{suffix}")
    assert (tmp_path / "space.png").read_bytes().startswith(b"\x89PNG")
    assert ET.parse(tmp_path / "space.svg").getroot().tag.endswith("svg")
    dot = (tmp_path / "space.dot").read_text()
    assert (dot.count("label="), dot.count("dashed")) == (9, 3)
    assert r"a \"<b>\" $x^$" in dot


def test_a_very_deep_space_needs_no_deep_recursion():
    space = SearchSpace((1,), (1,))
    nodes = [space.input_nodes[0], *(ConstantNode(Concatenate(space)) for _ in range(3000))]
    for source, target in itertools.pairwise([*nodes, ConstantNode(Dense(1))]):
        space.connect(source, target)
    assert space.sample([]).count_params() == 2
