import base64
import dataclasses
import io
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import occupancy as oc

ENV = oc.make("random")
TIMES = np.array([1, 10, 100])


@pytest.fixture(scope="module")
def runs():
    """Five seeds whose regrets are 1, 2, 3, 4 and 10 times the time."""
    one = oc.run(oc.HTFTRLOM(ENV.mdp), ENV, 100, times=TIMES)
    return [dataclasses.replace(one, regret=factor * TIMES) for factor in (1.0, 2.0, 3.0, 4.0, 10.0)]


def legend_of(owner):
    return [text.get_text() for text in (owner.legends[0] if hasattr(owner, "legends") else owner.get_legend()).texts]


@pytest.mark.parametrize(
    ("average", "centre", "bands", "key"),
    [
        ("median", 300, [(200, 400), (100, 1000)], "range of 5 seeds"),
        ("mean", 400, [(400 - 100 * 2.5**0.5, 400 + 100 * 2.5**0.5)], "mean ± standard error, 5 seeds"),
    ],
)
def test_lines_and_bands_are_what_the_legend_says(runs, average, centre, bands, key):
    figure = oc.plot_regret(runs, average=average)
    assert [axes.get_yscale() for axes in figure.axes] == ["linear", "log"]
    for axes in figure.axes:
        assert axes.lines[0].get_ydata()[-1] == centre
        corners = [band.get_paths()[0].vertices for band in axes.collections]
        np.testing.assert_allclose([np.unique(each[each[:, 0] == 100, 1]) for each in corners], bands)
    assert legend_of(figure)[-1] == key
    assert legend_of(oc.plot_regret(runs[0], average=average)) == [runs[0].label, "uniform policy"]


def test_drawing_into_ones_own_axes(runs):
    figure = Figure()
    left, middle, right = figure.subplots(1, 3)
    assert oc.plot_regret({"$_a": runs}, ax=left, scale="log", slopes=[2 / 3], title="mine") is figure
    assert oc.plot_policy(ENV.mdp, ENV.mdp.layout.uniform_policy(), ax=right) is figure
    assert (len(figure.axes), len(middle.lines), figure.legends, len(right.patches)) == (3, 0, [], 36)
    assert (left.get_title(), legend_of(left)[0], left.texts[0].get_text()) == ("mine", "$_a", "$t^{2/3}$")
    run, rise = np.diff(np.log(left.lines[-1].get_xydata()), axis=0)[0]
    assert rise / run == pytest.approx(2 / 3)
    with pytest.raises(ValueError, match="draws 2 panels, but ax holds 1"):
        oc.plot_regret(runs, ax=middle, scale="both")


def test_lines_differ_without_their_colours(runs):
    lines = oc.plot_regret(dict.fromkeys("abcdefgh", runs[:1]), scale="linear").axes[0].lines
    assert len({(line.get_linestyle(), line.get_marker()) for line in lines}) == len(lines) == 9


def test_pdfs_embed_truetype_fonts(runs, tmp_path):
    oc.plot_regret(runs, tmp_path / "ours.pdf", slopes=[0.5]).savefig(tmp_path / "again.pdf")
    oc.plot_regret(runs, tmp_path / "theirs.pdf", ax=Figure().subplots())
    for name in ("ours", "again", "theirs"):
        content = (tmp_path / f"{name}.pdf").read_bytes()
        assert b"/FontFile2" in content
        assert b"/Type3" not in content


def test_a_notebook_in_a_fresh_kernel_shows_both_pictures():
    notebook = nbformat.read(Path(__file__).parent.parent / "examples" / "first_look.ipynb", 4)
    nbclient.execute(notebook)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.output_type for output in outputs] == ["execute_result"] * 2
    for output in outputs:
        assert imread(io.BytesIO(base64.b64decode(output.data["image/png"]))).std() > 0.05


def test_under_budgets_the_violation_stands_beside_the_regret(runs):
    limited = [dataclasses.replace(run, violation=run.regret / 10) for run in runs]
    *_, last = panels = oc.plot_regret(limited).axes
    assert (len(panels), last.get_ylabel(), last.lines[0].get_ydata()[-1]) == (3, "cumulative violation", 30)
    assert len(oc.plot_regret(limited, violation=False).axes) == 2
    with pytest.raises(ValueError, match="with budgets"):
        oc.plot_regret(runs, violation=True)


NAMES = [f"{name} (practical)" for name in ("HT-FTRL-OM", "HT-FTRL-UOB", "O-REPS", "Tsallis-INF", "UOB-REPS", "UCBVI")]
NAMES += [f"{name} (practical)" for name in ("UCRL2, finite horizon", "PSRL, finite horizon", "Q-learning, Bernstein")]


@pytest.mark.parametrize("legend", [True, "above", "right", False])
def test_ten_learners_fit_one_column_of_a_paper(runs, legend):
    figure = oc.plot_regret(dict.fromkeys([*NAMES, "mine"], runs), size=(3.25, 2.6), legend=legend)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert (axes.get_window_extent().size / figure.dpi > (1.4, 1.15)).all()
    assert len({line.get_color() for line in axes.lines}) == 11
    assert len(figure.legends) == bool(legend)
    for part in (axes, *figure.legends):
        assert figure.bbox.padded(1).count_contains(part.get_tightbbox().corners()) == 4
    for key in figure.legends:
        assert not key.get_window_extent().overlaps(axes.get_tightbbox())
        assert min(text.get_fontsize() for text in key.texts) >= 6
        assert [" ".join(label.split()) for label in legend_of(figure)[:9]] == NAMES


def test_a_legend_within_the_axes_and_one_that_cannot_fit(runs, caplog):
    figure = oc.plot_regret(runs, legend="lower right")
    assert (figure.legends, legend_of(figure.axes[0])[0]) == ([], runs[0].label)
    assert oc.plot_regret(runs, ax=Figure().subplots(), legend=None).axes[0].get_legend() is None
    oc.plot_regret({name * 3: runs for name in NAMES}, size=(3.25, 2))
    assert "crowds the figure" in caplog.text


def test_a_plot_names_its_comparator_and_does_not_mix_two(runs):
    dynamic = dataclasses.replace(runs[0], comparator="dynamic", uniform_regret=np.full(3, np.nan))
    assert oc.plot_regret(runs).axes[0].get_ylabel() == "static pseudo-regret"
    figure = oc.plot_regret(dynamic)
    assert (figure.axes[1].get_ylabel(), legend_of(figure)) == ("dynamic pseudo-regret", [dynamic.label])
    with pytest.raises(ValueError, match="plot them apart"):
        oc.plot_regret({"one": runs, "other": [dynamic]})
