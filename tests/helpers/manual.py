"""The code that the manual shows."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def code_of(page, fence="python"):
    """Return a page's blocks as one script. Those that need a cluster have another `fence`."""
    pattern = rf"^```{re.escape(fence)}\n(.*?)^```"
    return "\n".join(re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE))
