"""Builds the site from the repository's root, so that pages link to reports as they do on disk.

sphinx-build -W -c docs . site
"""

project = "sb3_extras"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "index"
include_patterns = [
    "index.md",
    "README.md",
    "CHANGELOG.md",
    "docs/*.md",
    "docs/*.rst",
    "results/*/report.md",
]
html_theme, html_title, html_show_copyright = "furo", project, False
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
