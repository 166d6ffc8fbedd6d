"""The manual as a site. The README is its front page; the gallery and the reference are filled in from the code."""

import ast
import contextlib
import re
import runpy
import shutil
import sys
from pathlib import Path

import occupancy as oc
from occupancy.jit.kernels import Kernel
from occupancy.version import __version__

ROOT = Path(__file__).resolve().parent.parent
FIGURES = ROOT / "build" / "gallery"

project, release, html_title = "occupancy", __version__, "occupancy"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc, include_patterns = "README", ["README.md", "CHANGELOG.md", "docs/*.md"]
myst_enable_extensions, myst_heading_anchors, myst_dmath_double_inline = ["dollarmath"], 3, True
html_theme, html_show_copyright, html_copy_source = "furo", False, False
html_static_path, html_css_files = ["site.css"], ["site.css"]
default_role, smartquotes = "literal", False
autodoc_member_order, autodoc_typehints, autodoc_preserve_defaults = "bysource", "none", True
toc_object_entries_show_parents = "hide"


def linked(page, pattern):
    return list(dict.fromkeys(re.findall(rf"\]\(({pattern})\)", page)))


def contents(readme):
    """The pages in the groups and the order of the README's tables."""
    for group in readme[readme.index("## Manual") :].split("\n### ")[1:]:
        pages = linked(group, r"docs/[\w-]+\.md|CHANGELOG\.md")
        yield "\n".join(["```{toctree}", ":hidden:", f":caption: {group.splitlines()[0]}", "", *pages, "```"])


def figure_of(example):
    """Its figure, drawn again if the example or the package has changed since."""
    figure = FIGURES / f"{example.stem}.png"
    newest = max(path.stat().st_mtime for path in (example, *(ROOT / "occupancy").rglob("*.py")))
    if not figure.exists() or figure.stat().st_mtime < newest:
        FIGURES.mkdir(parents=True, exist_ok=True)
        arguments, sys.argv = sys.argv, [example.name]
        with contextlib.chdir(FIGURES), contextlib.redirect_stdout(None):
            runpy.run_path(example, run_name="__main__")
        sys.argv = arguments
    return f"/{figure.relative_to(ROOT).as_posix()}"


def gallery(page):
    for link in linked(page, r"\.\./examples/gallery/\w+\.py"):
        example = (ROOT / "docs" / link).resolve()
        source = example.read_text()
        module = ast.parse(source)
        title, _, text = ast.get_docstring(module).partition("\n")
        code = "\n".join(source.splitlines()[module.body[0].end_lineno :]).strip()
        yield f"### {title}\n{text}\n\n![{title}]({figure_of(example)})\n\n```python\n{code}\n```"


def reference(page):
    """Each group of names, linked to their docstrings, which follow it."""
    opening, *groups = page.split("\n## ")
    yield opening
    for group in groups:
        yield "## " + re.sub(r"`(\w+)`", r"{py:obj}`~occupancy.\1`", group)
        for name in re.findall(r"`(\w+)`", group):
            if isinstance(getattr(oc, name), type):
                hidden = "Struct, Value, object, tuple, dict, BaseException"
                entry = f".. autoclass:: occupancy.{name}\n   :members:\n   :inherited-members: {hidden}"
            else:
                entry = f".. autofunction:: occupancy.{name}"
            yield f"```{{eval-rst}}\n{entry}\n```"


def fill_in(app, name, source):
    page = source[0]
    if name == "README":
        page = re.sub(r"\[([^]]*)\]\(examples/?\)", r"\1", page)  # a folder has no page
        source[0] = "\n\n".join([page, *contents(page)])
    elif name == "docs/ftrl":
        source[0] = "\n\n".join([page, *gallery(page)])
    elif name == "docs/reference":
        source[0] = "\n\n".join(reference(page))


def as_plain_text(app, what, name, member, options, lines):
    """Docstrings are plain text with `code` in it, so reStructuredText's other marks stand for themselves."""
    for index, line in enumerate(lines):
        pieces = line.split("`")
        pieces[::2] = [re.sub(r"([*|_])", r"\\\1", piece) for piece in pieces[::2]]
        lines[index] = re.sub(r"(`[^`]+`)(?=\w)", r"\1\\ ", "`".join(pieces))


def as_written(owner, name, *default):
    """A kernel is shown as the method that it compiles, with its arguments."""
    member = getattr(owner, name, *default)
    return member.__wrapped__ if isinstance(member, Kernel) else member


def is_bare_field(app, what, name, member, skip, options):
    """A named tuple's docstring describes its fields, whose own docstrings only number them."""
    return skip or str(member.__doc__).startswith("Alias for field")


def add_index(app, error):
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", fill_in)
    app.connect("env-get-outdated", lambda *_: ["docs/ftrl", "docs/reference"])
    app.connect("autodoc-process-docstring", as_plain_text)
    app.connect("autodoc-skip-member", is_bare_field)
    app.add_autodoc_attrgetter(type, as_written)
    app.connect("build-finished", add_index)
