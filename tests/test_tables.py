import csv
import dataclasses

import numpy as np
import pytest

import occupancy as oc

ONE = oc.Result("", None, 0, "episode", 0, np.array([2000]), np.zeros(1), np.zeros(1), 1.0, {}, {})


def seeds(*regrets, **fields):
    return [dataclasses.replace(ONE, regret=np.array([float(regret)]), **fields) for regret in regrets]


SWEEP = oc.SweepResult(
    {
        "calm": {"first": seeds(1000, 2000, 3000, 4000, 10_000), "second": seeds(-0.5, 0.25)},
        "wild": {"first": seeds(1, 2, 3, 4, 10, comparator="dynamic", violation=np.array([2e-7]))},
    },
    [],
)


def cells(text, separator):
    return [[cell.strip() for cell in line.strip("|\\").split(separator)] for line in text.splitlines()]


def test_markdown_gives_medians_and_says_where_seeds_are_missing():
    head, _, first, second, _, note = cells(SWEEP.table(), "|")
    assert head == ["learner", "calm: static regret", "wild: dynamic regret", "wild: violation"]
    assert first == ["first", "3,000 [2,000, 4,000]", "3.00 [2.00, 4.00]", "2.00e-07 [2.00e-07, 2.00e-07]"]
    assert second == ["second", "-0.125 [-0.312, 0.0625] (n = 2)", "", ""]
    assert note == ["Median and quartiles of 5 seeds, after 2,000 episodes."]


def test_latex_gives_means_and_standard_errors():
    lines = cells(SWEEP.table("latex", "mean"), "&")
    assert lines[3] == ["", r"\multicolumn{1}{c}{calm}", r"\multicolumn{2}{c}{wild}"]
    assert lines[6] == [
        "first",
        r"$4{,}000$ $\pm$ $1{,}581$",
        r"$4.00$ $\pm$ $1.58$",
        r"$2.00 \cdot 10^{-7}$ $\pm$ $0$",
    ]


def test_csv_keeps_every_digit():
    calm, _, wild = csv.DictReader(SWEEP.table("csv", "mean").splitlines())
    assert float(calm["regret_standard_error"]) == pytest.approx(1000 * 2.5**0.5, rel=1e-15)
    assert (calm["violation_mean"], wild["comparator"], wild["seeds"]) == ("", "dynamic", "5")


def test_labels_stay_text():
    label = "=a_1|<b> & 5% $\\x$\n[#]--"
    outcome = oc.SweepResult({label: {label: seeds(1)}}, [])
    assert outcome.table().count(r"=a\_1\|\<b\> \& 5% \$\\x\$ \[#\]--") == 2
    escaped = r"=a\_1\textbar{}\textless{}b\textgreater{} \& 5\% \$\textbackslash{}x\$ {[}\#]-{}-"
    assert outcome.table("latex").count(escaped) == 2
    assert next(csv.DictReader(outcome.table("csv").splitlines(keepends=True)))["learner"] == "'" + label


def test_a_column_does_not_mix_comparators():
    with pytest.raises(ValueError, match="differ in their comparator"):
        oc.SweepResult({"env": {"one": seeds(1), "other": seeds(1, comparator="dynamic")}}, []).table()
