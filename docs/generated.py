"""Directives that write parts of the manual from the source."""

import json
import pkgutil
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.docutils import SphinxDirective


class Settings(SphinxDirective):
    """A table of the keys of a class in `nasrun.config`."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        rows = ["| key | default | meaning |", "|---|---|---|"]
        cls = pkgutil.resolve_name(self.arguments[0])
        docstrings = ModuleAnalyzer.for_module(cls.__module__).find_attr_docs()
        for name, field in cls.model_fields.items():
            is_shown = isinstance(field.default, str | int | float)
            default = f"`{json.dumps(field.default)}`" if is_shown else ""
            default = "required" if field.is_required() else default
            rows.append(f"| `{name}` | {default} | {docstrings[cls.__name__, name][0]} |")
        return self.parse_text_to_nodes("\n".join(rows))


class Drawing(SphinxDirective):
    """A space's `plot`. The content is a JSON list of its two shapes and its options."""

    required_arguments = 1
    has_content = True

    def run(self) -> list[nodes.Node]:
        name = self.arguments[0]
        *shapes, options = json.loads("".join(self.content))
        space = pkgutil.resolve_name(f"nasrun.search_spaces.{name}")(*shapes, **options).build()
        path = Path(self.env.doctreedir, f"{name}.svg")
        space.plot(path)
        settings = ", ".join(f"{key}={value}" for key, value in options.items())
        caption = f"From {shapes[0]} to {shapes[1]}{settings and ', with ' + settings}: "
        caption += f"{space.num_nodes} decisions, and {space.size:,} values of `arch_seq`."
        image = nodes.image(uri=f"/{path}", alt=f"The graph of {name}", classes=["drawing"])
        return [*self.parse_text_to_nodes(caption), image]


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("settings", Settings)
    app.add_directive("drawing", Drawing)
    return {}
