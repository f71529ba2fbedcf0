"""Sphinx configuration of the manual. `make docs` builds it."""

import vacform

project = "vacform"
release = version = vacform.__version__
author = project_copyright = "The vacform developers"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
exclude_patterns = ["generated"]  # fragments that pages include
myst_heading_anchors = 3
smartquotes = False  # it would convert the "--" of options to a dash

default_role = "literal"  # docstrings mark code with single backticks
autodoc_default_options = {"members": True, "exclude-members": "kind, get_sample, get_state, apply_group_overrides"}
autodoc_member_order = "bysource"
autodoc_mock_imports = ["ovito", "traits"]
autodoc_preserve_defaults = True
napoleon_use_ivar = True
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"vacform {release}"
html_static_path = ["manual.css"]
html_css_files = ["manual.css"]
html_copy_source = False


def setup(app):
    """Highlight LAMMPS scripts as shell scripts, whose comments and variables are similar."""
    from pygments.lexers.shell import BashLexer

    app.add_lexer("lammps", BashLexer)
