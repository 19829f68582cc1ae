"""Settings for Sphinx. Its source folder is the whole repository, so that the links on the pages work there too."""

import sys
from pathlib import Path

import eagercy

sys.path.insert(0, str(Path(__file__).parent))

project = "eagercy"
release = eagercy.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "reference"]

root_doc = "docs/index"
include_patterns = ["README.md", "CONTRIBUTING.md", "docs", "docs/**"]
myst_heading_anchors = 4
smartquotes = False

default_role = "code"
add_module_names = False
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"eagercy {release}"
html_extra_path = ["index.html"]
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
