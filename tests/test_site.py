"""The manual names only code that exists, and its site leaves nothing out."""

import pkgutil
import re
import runpy
from pathlib import Path

import occupancy as oc

ROOT = Path(__file__).parent.parent


def test_each_equation_leads_to_code_that_exists():
    rows = [line for line in (ROOT / "docs" / "papers.md").read_text().splitlines() if line.count(" | ") == 2]
    names = [name for row in rows for name in re.findall(r"`([\w.]+)`", row)]
    assert len(names) > 25
    assert all(callable(pkgutil.resolve_name(f"occupancy.{name}")) for name in names)


def test_the_maintainers_page_names_files_that_exist():
    paths = re.findall(r"\b(?:occupancy|tests|benchmarks)/[\w/.]*", (ROOT / "docs" / "maintaining.md").read_text())
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_site_has_every_public_name_page_and_example():
    site = runpy.run_path(ROOT / "docs" / "conf.py")
    reference = "\n".join(site["reference"]((ROOT / "docs" / "reference.md").read_text()))
    assert sorted(re.findall(r":: occupancy\.(\w+)", reference)) == sorted(oc.__all__)
    contents = "\n".join(site["contents"]((ROOT / "README.md").read_text()))
    assert sorted(re.findall(r"docs/(.*)", contents)) == sorted(path.name for path in (ROOT / "docs").glob("*.md"))
    listed = site["linked"]((ROOT / "docs" / "ftrl.md").read_text(), r"\.\./examples/gallery/\w+\.py")
    assert {Path(link).name for link in listed} == {path.name for path in (ROOT / "examples" / "gallery").glob("*.py")}
