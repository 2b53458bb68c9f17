"""Sphinx settings for the manual."""

import os
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
sys.path.append(os.path.dirname(__file__))

project = "nasrun"
copyright = "2027, the nasrun developers"
extensions = ["generated", "myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "nasrun"
myst_heading_anchors = 2
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
html_static_path = ["static"]
html_css_files = ["tables.css"]
