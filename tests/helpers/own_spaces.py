"""Spaces that use the whole language, written once for both DeepHyper 0.7 and nasrun."""

SHAPES = {
    "Siamese": ([(5,), (5,)], [(2,), (1,)]),
    "Mimed": ((6,), (3,)),
    "Padded": ([(3, 2), (6, 5), (6,)], (6, 2)),
    "Sequences": ([(4, 2), (7, 3), (2,)], (7, 1)),
    "Repeated": ((4,), (2,)),
    "ChosenMerge": ((4,), (1,)),
}


def define(lang, layers):
    """Return the spaces by name. `lang` holds the language's names, and `layers` Keras's."""
    dense = lang.operation(layers.Dense)

    def decision(*ops):
        node = lang.VariableNode()
        for op in ops:
            node.add_op(op)
        return node

    def widths(*sizes):
        return [dense(size, activation="tanh") for size in sizes]

    def head(space, source, width, **options):
        space.connect(source, lang.ConstantNode(dense(width, **options)))

    class Siamese(lang.SearchSpace):
        def build(self):
            left = decision(lang.Identity(), *widths(3, 7))
            right = lang.MirrorNode(left)
            self.connect(self.input_nodes[0], left)
            self.connect(self.input_nodes[1], right)
            narrow = decision(*widths(2, 4))
            self.connect(right, narrow)
            merge = lang.ConstantNode(lang.AddByProjecting(self, [left, narrow], activation="relu"))
            mirrored_merge = lang.MirrorNode(merge)
            self.connect(narrow, mirrored_merge)
            self.connect(self.input_nodes[0], mirrored_merge)
            head(self, merge, 2, name="output_0")
            head(self, mirrored_merge, 1, name="output_1")
            return self

    class Mimed(lang.SearchSpace):
        def build(self):
            leader = decision(*widths(2, 5, 9))
            follower = lang.MimeNode(leader)
            for op in (lang.Identity(), *widths(4, 3)):
                follower.add_op(op)
            last = decision(lang.Identity(), layers.Dense(8, activation="sigmoid"))
            self.connect(self.input_nodes[0], follower)
            self.connect(follower, last)
            self.connect(self.input_nodes[0], leader)
            head(self, lang.ConstantNode(lang.Concatenate(self, [last, leader])), 3)
            return self

    class Padded(lang.SearchSpace):
        def build(self):
            first = decision(lang.Identity(), *widths(4, 8))
            self.connect(self.input_nodes[0], first)
            stacked = [first, *self.input_nodes[1:]]
            head(self, lang.ConstantNode(lang.AddByPadding(self, stacked, activation="tanh")), 2)
            return self

    class Sequences(lang.SearchSpace):
        def build(self):
            convolution = lang.operation(layers.Conv1D)
            first = decision(lang.Identity(), convolution(3, 2), convolution(2, 3))
            self.connect(self.input_nodes[0], first)
            stacked = [self.input_nodes[2], first, self.input_nodes[1]]
            head(self, lang.ConstantNode(lang.Concatenate(self, stacked)), 1)
            return self

    class Repeated(lang.SearchSpace):
        def build(self):
            source = self.input_nodes[0]
            first, second = decision(*widths(3, 6)), decision(*widths(2, 5))
            merge = lang.ConstantNode()
            self.connect(second, merge)
            self.connect(source, first)
            self.connect(source, first)
            self.connect(source, second)
            both = decision(lang.Zero(), lang.Connect(self, [source, first]))
            merge.set_op(lang.Concatenate(self, [first, second, both, first]))
            shared = dense(4, activation="tanh")
            narrow, once, twice = (lang.ConstantNode(op) for op in (dense(4), shared, shared))
            self.connect(merge, narrow)
            self.connect(narrow, once)
            self.connect(once, twice)
            head(self, twice, 2)
            return self

    class ChosenMerge(lang.SearchSpace):
        def build(self):
            source = self.input_nodes[0]
            hidden = decision(*widths(3, 7))
            merge = decision(
                lang.Identity(),
                lang.Concatenate(self, [source]),
                lang.AddByPadding(self, [source], activation="relu"),
                lang.AddByProjecting(self, [source], activation="relu"),
                lang.AddByProjecting(self, [hidden], activation="relu"),
            )
            self.connect(source, hidden)
            self.connect(hidden, merge)
            head(self, merge, 1)
            return self

    spaces = (Siamese, Mimed, Padded, Sequences, Repeated, ChosenMerge)
    return {space.__name__: space for space in spaces}
