"""The docs' examples run, and the package keeps its shape."""

import ast
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import occupancy as oc
from occupancy.jit.cache import PACKAGE

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def words(output):
    """Without the numbers, whose last digits and times depend on the machine."""
    return re.sub(r"\d[\d.e+%-]*", " ", output).split()


def figures(output):
    """Its numbers to three digits, but for the rounding errors and a benchmark's times and memory."""
    output = re.sub(r"(error|infeasibility|gap) \d[\d.e+-]*", "", output)
    output = re.sub(r"^(\S+ +(?:cold|warm) +\S+)(?: +\S+){6}", r"\1", output, flags=re.M)
    return [f"{float(number):.3g}" for number in re.findall(r"\d+(?:\.\d+)?(?:e-\d+)?", output)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for language in ("json", "toml"):
        for number, text in enumerate(blocks(page, language)):
            Path(f"{number}.{language}").write_text(text)
            assert (
                oc.load(f"{number}.json") if language == "json" else not oc.sweep(f"{number}.toml", "out", 1).failures
            )
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    printed, shown = capsys.readouterr().out, "\n".join(blocks(page, "text"))
    if page.name.startswith("start-") or page.name == "maintaining.md":
        assert words(printed) == words(shown)
    if page.name.startswith("start-"):
        assert figures(printed) == figures(shown)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_pages_links_hold(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


EXPECTED = {
    "solve.py": "newton: optimal to 1e-09.*\nclarabel: NOT optimal",
    "verify.py": "episode 2 disagrees",
    "embed.py": r"return 6\.\d+ of 6\.",
    "routing.py": r"learned: +Napoleon > Myriel .* Jondrette",
    "solver.py": "NOT optimal",
}


@pytest.mark.parametrize(
    "path",
    sorted(set(EXAMPLES.rglob("*.py")) - {*EXAMPLES.glob("studies/*"), *EXAMPLES.glob("gallery/*")}),
    ids=lambda path: path.name,
)
def test_an_example_runs(path, capsys):
    runpy.run_path(path, run_name="__main__")
    assert re.search(EXPECTED.get(path.name, "regret"), capsys.readouterr().out)


@pytest.mark.parametrize("name", ["park_lee.py", "best_of_both_worlds.py"])
def test_a_study_runs_in_miniature(name, tmp_path):
    command = [sys.executable, EXAMPLES / "studies" / name, "--episodes", "20", "--seeds", "1", "--jobs", "1"]
    assert "| psrl | practical |" in subprocess.check_output(command, cwd=tmp_path, text=True)


IMPORT_ORDER = (
    *("errors", "version", "values", "files", "options", "progress", "interrupts", "status", "jit", "fingerprints"),
    *("mdp", "regularisers", "polytope", "planning", "solvers", "estimators", "algorithms", "environments", "storage"),
    *("running", "verifying", "plots", "benchmarking", "sweeps", "torch", "cli", "__main__", "__init__"),
)


def test_imports_point_one_way():
    rank = {name: index for index, name in enumerate(IMPORT_ORDER)}
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            modules += (
                [f"{node.module}.{alias.name}" for alias in node.names] if isinstance(node, ast.ImportFrom) else []
            )
            for other in (module.split(".")[1] for module in modules if module.startswith("occupancy.")):
                assert rank[other] <= rank[own], f"{path} imports {other}"
                assert {own, other} != {"algorithms", "environments"}, f"{path} imports {other}"
            insides = ("occupancy.solvers.newton", "occupancy.solvers.general", "occupancy.solvers.linear")
            for module in modules if own == "algorithms" else ():
                assert not module.startswith((*insides, "occupancy.jit.lanes")), f"{path} imports {module}"


def test_every_public_name_is_listed_and_documented():
    assert set(oc.__all__) == {
        name for name, value in vars(oc).items() if name[0] != "_" and not inspect.ismodule(value)
    }
    assert all(getattr(oc, name).__doc__ for name in oc.__all__)


def test_a_policy_is_drawn_with_a_pie_for_each_reachable_state(tmp_path):
    env = oc.make("lock", 4)
    figure = oc.plot_policy(env.mdp, env.mdp.layout.uniform_policy(), tmp_path / "policy.pdf")
    assert len(figure.axes[0].patches) == 2 * 7
    assert (tmp_path / "policy.pdf").read_bytes().startswith(b"%PDF")
