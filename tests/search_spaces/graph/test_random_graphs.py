"""Any graph in the language gives the network that it describes, or a clear refusal."""

import keras
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import Dense, Watched, config, regression
from sklearn.metrics import r2_score

from nasrun import ArchitectureError, evaluate
from nasrun.search_spaces import (
    AddByPadding,
    AddByProjecting,
    Concatenate,
    Connect,
    ConstantNode,
    Identity,
    MimeNode,
    SearchSpace,
    VariableNode,
    Zero,
)

MERGES = {"concatenate": Concatenate, "pad": AddByPadding, "project": AddByProjecting}
WIDTHS = st.integers(1, 5)


@st.composite
def plans(draw):
    """Return cells as plain data: the earlier cells merged, the merge, options, and the choice."""
    cells = []
    for position in range(draw(st.integers(1, 4))):
        earlier = st.integers(0, position)
        sources = draw(st.lists(earlier, min_size=1, max_size=3, unique=True))
        option = WIDTHS | st.sampled_from(["identity", "zero"]) | st.tuples(earlier)
        mimes = bool(cells) and draw(st.booleans())
        count = len(cells[0][2]) if mimes else draw(st.integers(1, 3))
        options = draw(st.lists(option, min_size=count, max_size=count))
        choice = None if mimes else draw(st.integers(0, count - 1))
        cells.append((sources, draw(st.sampled_from(list(MERGES))), options, choice))
    return cells


def space_of(plan, input_shape=(4,), output_shape=(1,)):
    space = SearchSpace(input_shape, output_shape)
    cells = [space.input_nodes[0]]
    for sources, merge, options, choice in plan:
        merged = ConstantNode(MERGES[merge](space, [cells[each] for each in sources]))
        node = MimeNode(cells[1]) if choice is None else VariableNode()
        for option in options:
            if isinstance(option, int):
                node.add_op(Dense(option, "tanh"))
            else:
                plain = {"identity": Identity, "zero": Zero}.get(option)
                node.add_op(plain() if plain else Connect(space, cells[option[0]]))
        space.connect(merged, node)
        cells.append(node)
    space.output_node = ConstantNode(Dense(1))
    space.connect(ConstantNode(Concatenate(space, cells[-1:])), space.output_node)
    return space


def arch_seq_of(plan):
    return [choice for *_, choice in plan if choice is not None]


def count_weights(plan):
    """Work the size out from the manual's rules. Return None if a layer would get no tensor."""
    cells = {0: [4]}
    total = 0

    def widths(index):
        nonlocal total
        if index not in cells:
            sources, merge, options, choice = plan[index - 1]
            given = [width for source in sources for width in widths(source)]
            if len(given) > 1:
                if merge == "project":
                    total += sum((each + 1) * given[0] for each in given if each != given[0])
                given = [{"concatenate": sum(given), "pad": max(given), "project": given[0]}[merge]]
            option = options[plan[0][3] if choice is None else choice]
            if isinstance(option, int):
                total += (given[0] + 1) * option
                given = [option]
            cells[index] = given + widths(option[0]) if type(option) is tuple else given
            cells[index] = [] if option == "zero" else cells[index]
        return cells[index]

    try:
        last = widths(len(plan))
        return total + last[0] + sum(last[1:]) + 1
    except IndexError:
        return None


def sampled(plan):
    try:
        return space_of(plan).sample(arch_seq_of(plan))
    except ArchitectureError as error:
        return error


@settings(max_examples=120)
@given(plans())
def test_a_random_graph_has_the_size_that_the_rules_give(plan):
    model = sampled(plan)
    if isinstance(model, keras.Model):
        # A branch that only a Zero reads is no part of the model.
        has_zero = any("zero" in options for _, _, options, _ in plan)
        assert model.count_params() <= count_weights(plan)
        assert has_zero or model.count_params() == count_weights(plan)
        assert model(np.ones((2, 4))).shape == (2, 1)
    else:
        assert (count_weights(plan), "No tensor reaches" in str(model)) == (None, True)


@settings(max_examples=20)
@given(plans())
def test_a_random_graph_is_scored_truly_or_is_unbuildable(plan):
    space = {"class": lambda input_shape, output_shape: space_of(plan, input_shape, output_shape)}
    made = config(space=space, arch_seq=arch_seq_of(plan))
    if count_weights(plan) is None:
        result = evaluate(made)
        assert (result.status, result.objective) == ("unbuildable", -10)
    else:
        watched, (x, y) = Watched(made), regression()[1]
        assert abs(watched.result.objective - r2_score(y, watched.predict(x))) < 1e-4
