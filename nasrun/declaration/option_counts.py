"""Counts a space's options for other values of the searched hyperparameters."""

from collections.abc import Callable, Sequence
from typing import Any

from nasrun.components.prepared_problem import prepare_problem
from nasrun.components.spec import TrialSpec, resolve
from nasrun.config import Config, Hyperparameters
from nasrun.errors import ArchitectureError, ConfigError
from nasrun.search_spaces.graph.space import Shapes, outline


class OptionCounter:
    """Gives the options at each decision. It loads the data again only if the shapes matter."""

    def __init__(self, settings_for: Callable[[dict[str, Any]], Config], seed: int | None) -> None:
        self._settings_for, self._seed = settings_for, seed
        spec = resolve(settings_for({}))
        problem = prepare_problem(spec, spec.loader(), seed)
        self._usual, self._shapes = spec, problem.shapes
        self.fingerprint, self.outline = problem.data.fingerprint, outline(problem.space)
        options = self._count(self._usual, self._shapes)
        try:
            other = [_enlarged(shapes) for shapes in self._shapes]
            self._shapes_matter = self._count(self._usual, other) != options
        except (ArchitectureError, ConfigError):
            self._shapes_matter = True

    def __call__(self, values: dict[str, Any]) -> list[int]:
        spec, shapes = resolve(self._settings_for(values)), self._shapes
        if self._shapes_matter and repr(spec.loader) != repr(self._usual.loader):
            shapes = prepare_problem(spec, spec.loader(), self._seed).shapes
        return self._count(spec, shapes)

    def may_depend_on(self, place: list[Any]) -> bool:
        """Return whether a value at this place in a config could change the options."""
        if place[0] == "hyperparameters":
            return place[1] not in Hyperparameters.keys()
        shapes = place[0] in ("load_data", "preprocessing") and self._shapes_matter
        return shapes or place[0] == "search_space"

    def _count(self, spec: TrialSpec, shapes: Sequence[Shapes]) -> list[int]:
        space = spec.make_space(shapes[0], shapes[1], self._seed)
        return [last + 1 for _, last in space.choices()]


def _enlarged(shapes: Shapes) -> Any:
    if isinstance(shapes, list):
        return [_enlarged(shape) for shape in (*shapes, shapes[0])]
    return tuple(size and 4 * size + 1 for size in shapes)
