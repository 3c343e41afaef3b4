"""The manual's settings. It builds offline: `make docs`."""

import re

import coverfold

project = "coverfold"
release = coverfold.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "literal"  # Docstrings mark code as Markdown does.
myst_heading_anchors = 3

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["tables.css"]

add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # Most are `Any`, since arrays, lists and frames are all accepted.
napoleon_google_docstring = False
napoleon_use_param = napoleon_use_rtype = False  # Types are prose, so no word of them is a link.
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "show_signature": False,
    "within_subsection_order": "FileNameSortKey",
    "write_computation_times": False,
}


def skip_routing(app, kind, name, member, skip, options):
    """scikit-learn's methods that route metadata link to its own manual."""
    is_pipelines = "sklearn.pipeline" in str(getattr(member, "__module__", ""))
    return True if is_pipelines or name.endswith(("_request", "_routing")) else None


def keep_colons(app, kind, name, member, options, lines):
    """Napoleon takes what precedes a property's first colon for its type. Give it an empty one."""
    if kind in ("attribute", "property") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def quote_shapes(app, kind, name, member, options, lines):
    """A shape such as (..., *shape) is code, where its star would start an emphasis."""
    lines[:] = [re.sub(r"(?<=of shape )\([^()]*\)", r"`\g<0>`", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", quote_shapes, priority=0)
    app.connect("autodoc-process-docstring", keep_colons, priority=0)
    app.connect("autodoc-skip-member", skip_routing)
