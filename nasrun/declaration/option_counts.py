"""Counts a space's options for other values of the searched hyperparameters."""

from collections.abc import Callable, Sequence
from typing import Any

from nasrun.components.prepared_problem import make_task
from nasrun.components.spec import Recipe
from nasrun.config import Config, Hyperparameters
from nasrun.data.dataset import Dataset
from nasrun.distribution.devices import grow_gpu_memory
from nasrun.errors import ConfigError
from nasrun.search_spaces.graph.space import Shapes, outline


class OptionCounter:
    """Gives the options at each decision. It loads the data again only if the shapes matter."""

    def __init__(self, settings_for: Callable[[dict[str, Any]], Config], seed: int | None) -> None:
        self._settings_for, self._seed = settings_for, seed
        grow_gpu_memory()  # this process may only be directing workers
        self._usual = Recipe(settings_for({}))
        data = self._usual.loader()
        self._shapes, self.fingerprint = _shapes_of(self._usual, data), data.fingerprint
        self.outline = outline(self._usual.make_space(*self._shapes, seed))
        options = self._count(self._usual, self._shapes)
        try:
            other = [_enlarged(shapes) for shapes in self._shapes]
            self._shapes_matter = self._count(self._usual, other) != options
        except ConfigError:
            self._shapes_matter = True

    def __call__(self, values: dict[str, Any]) -> list[int]:
        recipe = Recipe(self._settings_for(values))
        reloads = self._shapes_matter and _keywords(recipe) != _keywords(self._usual)
        return self._count(recipe, _shapes_of(recipe, recipe.loader()) if reloads else self._shapes)

    def may_depend_on(self, place: list[Any]) -> bool:
        """Return whether a value at this place in a config could change the options."""
        if place[0] == "hyperparameters":
            return place[1] not in Hyperparameters.keys()
        shapes = place[0] in ("load_data", "preprocessing") and self._shapes_matter
        return shapes or place[0] == "search_space"

    def _count(self, recipe: Recipe, shapes: Sequence[Shapes]) -> list[int]:
        space = recipe.make_space(shapes[0], shapes[1], self._seed)
        return [last + 1 for _, last in space.choices()]


def _shapes_of(recipe: Recipe, data: Dataset) -> tuple[Shapes, Shapes]:
    task = make_task(recipe, data)
    return task.input_shape, task.output_shape


def _enlarged(shapes: Shapes) -> Any:
    if isinstance(shapes, list):
        return [_enlarged(shape) for shape in (*shapes, shapes[0])]
    return tuple(size and 4 * size + 1 for size in shapes)


def _keywords(recipe: Recipe) -> str:
    return repr([recipe.loader.function, recipe.loader.preprocess])
