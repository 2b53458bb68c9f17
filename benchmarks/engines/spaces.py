"""Two spaces that no catalogue has, written once for both DeepHyper 0.7 and nasrun."""

from typing import Any


def find_space(name: str, lang: Any, layers: Any) -> type:
    """Return a space by name. `lang` holds the language and its catalogue, and `layers` Keras's."""
    dense = lang.operation(layers.Dense)

    def then(space: Any, source: Any, *ops: Any) -> Any:
        node = lang.VariableNode() if len(ops) > 1 else lang.ConstantNode(ops[0])
        for op in ops if len(ops) > 1 else ():
            node.add_op(op)
        space.connect(source, node)
        return node

    def widths() -> list[Any]:
        return [dense(width, activation="relu") for width in range(32, 129, 32)]

    class TwoByTwo(lang.SearchSpace):
        def build(self) -> Any:
            towers = [
                then(self, then(self, each, *widths()), *widths()) for each in self.input_nodes
            ]
            joined = lang.ConstantNode(lang.Concatenate(self, towers))
            for index, shape in enumerate(self.output_shape):
                then(self, then(self, joined, *widths()), dense(shape[0], name=f"output_{index}"))
            return self

    class Normalised(lang.SearchSpace):
        def __init__(
            self, input_shape: Any, output_shape: Any, seed: Any = None, regression: bool = False
        ) -> None:
            super().__init__(input_shape, output_shape, seed=seed)

        def build(self) -> Any:
            node = self.input_nodes[0]
            for _ in range(5):
                node = then(self, node, *widths())
                node = then(self, node, lang.operation(layers.BatchNormalization)())
                node = then(self, node, *map(lang.operation(layers.Dropout), (0.05, 0.1, 0.2)))
            then(self, node, dense(self.output_shape[0], activation="softmax"))
            return self

    return {"TwoByTwo": TwoByTwo, "Normalised": Normalised}.get(name) or getattr(lang, name)
