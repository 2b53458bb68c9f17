"""Sphinx settings for the manual."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

project = "nasrun"
copyright = "2027, the nasrun developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "nasrun"
myst_heading_anchors = 2
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
