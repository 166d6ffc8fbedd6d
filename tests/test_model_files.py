import itertools
import re
import struct
import tracemalloc

import numpy as np
import pytest
from chains import random_chain
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io, sparse

import occupancy as oc
from occupancy.cli.parameters import assignments
from occupancy.environments.importers import transition_tables

HEADER = "idstatefrom,idaction,idstateto,probability,reward\n"
TABLE = HEADER + "1,1,1,1.0,5\n1,2,1,0.25,-1.5\n1,2,2,0.75,2\n2,2,1,1,0\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text, *arguments, **options):
        (tmp_path / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return oc.read_model(tmp_path / "m.csv", *arguments, **options)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , "),
        "A machine\n\n" + TABLE.replace("\n", ",,\n") + ",,,,,,\n\n# the end\n",
        TABLE.replace("idstatefrom", '"State"').replace("idstateto", "Next State").replace("1,2,2", "1.0,2,2e+00"),
        TABLE.replace("0.25", "1/4").replace("0.75", "75%").replace("-", "\N{MINUS SIGN}"),
        TABLE.replace("1,2,2,0.75,2\n", "1,2,2,0.5,2\n") + "1,2,2,0.25,2\n2,2,2,0,9\n",
        ",cost,probability,next_state,action,state\n0,0,1,1,2,2\n1,-2,.75,2,2,1\n2,1.5,.25,1,2,1\n3,-5,1,1,1,1",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    env = read(text, start=2)
    assert env.mdp.transitions.toarray().tolist() == [[1, 0], [0.25, 0.75], [0, 0], [1, 0]]
    assert env.mean_loss.tolist() == [[-5, -1.125], [0, 0]]
    assert env.mdp.available.tolist() == [[True, True], [False, True]]
    assert (env.mdp.initial.tolist(), env.ids.states.tolist(), env.loss_range) == ([0, 1], [1, 2], (-5, 1.5))


def test_text_labels_and_a_state_without_rows(read, caplog):
    env = read("state,action,next_state,probability,cost\nnew,use,broken,.5,3\nnew,use,worn,.5,1\nworn,fix,new,1,2\n")
    assert (env.ids.states.tolist(), env.ids.actions.tolist()) == (["new", "worn", "broken"], ["use", "fix"])
    assert (env.goal.tolist(), env.mdp.initial.tolist()) == ([2], [0.5, 0.5, 0])
    assert "no rows for 'broken'" in caplog.text
    assert read(HEADER + "1,a,caf\u00e9,1,0\ncafe\u0301,a,1.0,1,0\n").ids.states.tolist() == ["1", "caf\u00e9"]
    with pytest.raises(ValueError, match="state 'worn', action 'fix'"):
        env.mdp.layout.table("loss", [[0, 0], [0, np.nan], [0, 0]])
    assert read(TABLE, start={1: 0.25, "2": 0.75}).mdp.initial.tolist() == [0.25, 0.75]
    with pytest.raises(ValueError, match="start is 0, which is not among the states: 1, 2"):
        read(TABLE, start=0)


def test_repeated_rows_keep_their_own_rewards(read):
    simulator = read(HEADER + "0,0,0,0.5,0\n0,0,0,0.5,4\n").simulator()
    assert {simulator.step(0)[0] for _ in range(50)} == {0, -4}


@pytest.mark.parametrize("shares", [[0.3333] * 3, [0.333] * 3, [0.667, 0.334], [0.143] * 7, [0.25, 0.083, 0.666]])
def test_rounded_probabilities_are_renormalised(read, shares):
    env = read(HEADER + "".join(f"0,0,{state},{share},0\n" for state, share in enumerate(shares)))
    np.testing.assert_allclose(env.mdp.transitions.toarray()[0], np.divide(shares, sum(shares)), rtol=1e-15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("idaction", "idaction,idoutcome"), "column 'idoutcome'"),
        (TABLE.replace("reward", "reward,cost"), "'reward' and 'cost'"),
        (TABLE.replace(",reward", ""), "column reward is missing"),
        (TABLE.removeprefix(HEADER), "no header"),
        (HEADER, "no transitions"),
        (TABLE.replace("0.75", "0.74"), r"state 1, action 2 \(from line 3\).* sum to 0\.99,"),
        (HEADER + "7,0,7,0.01,0\n" * 99, r"state 7, action 0 .* sum to 0\.99,"),
        (HEADER + "7,0,7,0.49991234,0\n" * 2, r"sum to 0\.9998"),
        (TABLE.replace("0.25", "-0.25"), "line 3: the probability is -0.25"),
        (TABLE.replace("-1.5", "-inf"), "line 3: .* leave its rows out"),
        (TABLE.replace("-1.5", ""), "line 3: the reward is ''"),
        (TABLE.replace("-1.5", "-1,5"), "line 3 fills 6"),
        (TABLE.replace("-1.5", '"1,500"'), "line 3 has the reward '1,500'.*thousands"),
        (HEADER.replace(",", ";") + "0;0;0;1;1.500", "thousands or decimals"),
        (TABLE.replace("2,2,1", "2,,1"), "line 5: idaction is empty"),
        (HEADER + "low,a,Low,1,0", "line 2: 'Low' could be another spelling of the state 'low'"),
        (TABLE.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_place(read, text, message):
    with pytest.raises(ValueError, match=f"m.csv: .*{message}"):
        read(text)


def test_a_table_past_the_limit_is_refused_before_it_is_parsed(read, monkeypatch):
    with pytest.raises(oc.TooLargeError, match="pairs"):
        read(HEADER + "".join(f"{state},{state},0,1,0\n" for state in range(5000)))
    monkeypatch.setattr(transition_tables, "MAX_ROWS", 1000)
    with pytest.raises(oc.TooLargeError, match="more than 1,000 rows"):
        read(HEADER + "no table\n" * 1001)


def test_memory_follows_the_rows_and_not_the_ids(read):
    text = HEADER + "".join(f"{state * 10**9},0,{(state + 1) % 20_000 * 10**9},1,{state}\n" for state in range(20_000))
    read(HEADER + "0,0,0,1,0\n")  # the first call loads code
    tracemalloc.start()
    assert read(text).mdp.n_states == 20_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600 * 20_000


@given(st.integers(0, 10**6))
def test_a_written_model_reads_back(tmp_path_factory, seed):
    chain, P, _ = random_chain(seed)
    env = oc.Environment(chain, np.random.default_rng(seed).normal(size=P.shape))
    path = tmp_path_factory.mktemp("models") / "m.csv"
    oc.write_model(env, path)
    again = oc.read_model(path, start=0)
    np.testing.assert_allclose(again.mean_loss, env.mean_loss[:, again.ids.actions], atol=1e-14)
    expected = (P * chain.available[:, :, None])[:, again.ids.actions]
    np.testing.assert_allclose(again.mdp.transitions.toarray().reshape(expected.shape), expected, atol=1e-15)


def test_labels_stay_text_and_come_back(read, tmp_path):
    env = read(HEADER + '=1+1,"a,b",end,1,2\n')
    oc.write_model(env, tmp_path / "out.csv")
    assert "\n'=1+1," in (tmp_path / "out.csv").read_text()
    again = oc.read_model(tmp_path / "out.csv")
    assert (again.ids.states.tolist(), again.fingerprint) == (["=1+1", "end"], env.fingerprint)


def cell(matrices):
    packed = np.empty((1, len(matrices)), object)
    packed[0, :] = [sparse.csc_matrix(matrix) for matrix in matrices]
    return packed


@pytest.mark.parametrize(("S", "A"), [(4, 2), (3, 3), (3, 1)])
def test_array_files_as_the_toolboxes_save_them(tmp_path, S, A):
    rng = np.random.default_rng(S)
    P, R = rng.dirichlet(np.ones(S), (A, S)), rng.normal(size=(A, S, S))
    mean, last = (P * R).sum(axis=2).T, (1, 2, 0)
    files = [(P.transpose(last), mean), (P.transpose(last), R.transpose(last)), (cell(P), cell(R)), (cell(P), mean)]
    for moves, rewards in [*files, *([(P[0], R[0]), (P[0], mean)] if A == 1 else [])]:
        io.savemat(tmp_path / "m.mat", {"P": moves, "R": rewards, "discount": 0.9})
        env = oc.read_model(tmp_path / "m.mat", start=1)
        np.testing.assert_allclose(-env.mean_loss, mean)
        np.testing.assert_allclose(env.mdp.transitions.toarray(), P.transpose(1, 0, 2).reshape(-1, S))
        assert (env.discount, env.mdp.initial[0]) == (0.9, 1)
    for layout, axes in (("ssa", last), ("ass", (0, 1, 2)), ("sas", (1, 0, 2))):
        np.savez(tmp_path / "m.npz", P=P.transpose(axes), R=R.transpose(axes))
        is_ambiguous = S == A and layout != "ssa"
        if is_ambiguous:
            with pytest.raises(ValueError, match=r"cannot be told; pass layout='ass' .* or layout='sas'"):
                oc.read_model(tmp_path / "m.npz")
        env = oc.read_model(tmp_path / "m.npz", layout=layout if is_ambiguous else None)
        np.testing.assert_allclose(-env.mean_loss, mean)


def test_doubtful_array_files_are_refused(tmp_path):
    P, R = np.full((3, 3, 2), 1 / 3), np.zeros((3, 2))
    np.savez(tmp_path / "pickled.npz", P=cell([P[:, :, 0]]), R=R)
    np.savez(tmp_path / "more.npz", P=P, R=R, costs=R)
    P[2, 0, 1] = 0
    io.savemat(tmp_path / "short.mat", {"P": P, "R": R})
    for name in ("text.mat", "text.npz", "table.xlsx"):
        (tmp_path / name).write_text(TABLE)
    messages = {"pickled.npz": "pickled", "more.npz": "'costs'", "short.mat": "state 3, action 2: .* sum to 0.66"}
    messages |= {"text.mat": "not a whole", "text.npz": "not a whole", "table.xlsx": "must end in"}
    for name, message in messages.items():
        with pytest.raises(ValueError, match=f"{name}: .*{message}"):
            oc.read_model(tmp_path / name)


def ring(*labels, delimiter=","):
    """Each state leads to the next, and its reward is its place."""
    rows = [
        (f'"{a}"', "0", f'"{b}"', "1", str(at)) for at, (a, b) in enumerate(itertools.pairwise(labels + labels[:1]))
    ]
    return HEADER.replace(",", delimiter) + "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize(
    "labels",
    [
        ("1", "1,000", "10,000"),
        ("1", "1.000", "10.000"),
        ("1,000", "2,000"),
        ("1,0", "1,1", "10,1", "10,10"),
        ("1.0", "1.1", "1.10"),
        ("01", "1", "001"),
        ("007", "010"),
        ("1e3", "1E3", "1000"),
        ("#1", "#2", "%"),
        ("1" * 19, "1" * 18 + "2"),
    ],
)
def test_ids_stay_as_typed(read, tmp_path, labels, delimiter):
    env = read(ring(*labels, delimiter=delimiter), start=labels[-1])
    oc.write_model(env, tmp_path / "out.csv")
    for each in (env, oc.read_model(tmp_path / "out.csv", start=labels[-1])):
        assert each.ids.states.tolist() == list(labels)
        assert np.array_equal(each.mdp.transitions.toarray(), np.roll(np.eye(len(labels)), 1, axis=1))
        assert each.mdp.initial[-1] == 1


@given(st.lists(st.text("01,.e+-#", min_size=1, max_size=5), min_size=1, max_size=4, unique=True))
@settings(max_examples=300)
def test_any_labels_are_read_as_typed_or_refused_with_a_line(tmp_path_factory, labels):
    (path := tmp_path_factory.getbasetemp() / "ring.csv").write_text(ring(*labels))
    try:
        outcome = oc.read_model(path).ids.states.tolist()
    except ValueError as error:
        outcome = str(error)
    is_plain = all(re.fullmatch(r"[-+]?([01]|1[01]+)(\.[01]*)?(e\+[01]{2})?", label) for label in labels)
    assert outcome == labels or "line" in outcome or (is_plain and outcome == sorted(map(float, labels)))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,a,01,1,0", "line 2: '01' could be another spelling of the state '1' on line 2"),
        ("1,a,1,1,0\n01,b,1,1,0", "line 3: '01' .* state '1' on line 2"),
        ('1000,a,1,1,0\n1,a,"1,000",1,0', "line 3: '1,000' .* state '1000' on line 2"),
        ("1,a,1.000,1,0", "'1.000' .* state '1'"),
        ("1,a,1.0,.5,0\n1,a,1.1,.5,0", "'1.0' .* state '1'"),
        ("0,1,1,1,0\n1,01,0,1,0", "line 3: '01' .* action '1' on line 2"),
        ("low,a,low,1,0\nLow,b,low,1,0", "line 3: 'Low' .* state 'low'"),
        ("1,1,1,1,0\n#1,1,1,1,-50", "line 3: '#1' could start a comment or be an id"),
        ("1,1,1,1,0\n1,2,NA,1,0", "line 3: the next state is missing"),
    ],
)
def test_ids_with_two_readings_are_refused_with_their_line(read, rows, message):
    with pytest.raises(ValueError, match=message):
        read(HEADER + rows)


@pytest.mark.parametrize("row", ["# 1,1,2,1,-50", "% 1,1,2,1,-50", "// 1,1,2,1,-50", "# a, b, c, d, e, f"])
def test_a_row_that_is_commented_out_is_skipped(read, row):
    assert read(TABLE + row).fingerprint == read(TABLE).fingerprint
    assert read("," + HEADER + "0,1,1,1,1,5\n#1,1,2,1,1,7").mean_loss.tolist() == [[-5]]


@pytest.mark.parametrize(("share", "count"), [("16.67%", 6), ("14.3%", 7), ("9.09 %", 11), ('"33,33%"', 3)])
def test_rounded_percentages_are_renormalised(read, share, count):
    env = read(HEADER + "".join(f"0,0,{state},{share},0\n" for state in range(count)))
    np.testing.assert_allclose(env.mdp.transitions.toarray()[0], 1 / count, rtol=1e-15)


@pytest.mark.parametrize("options", [{}, {"comments": ""}, {"comments": "#"}, {"fmt": "%.3f"}, {"fmt": "%8.2f"}])
@pytest.mark.parametrize("delimiter", ", \t")
def test_a_table_from_savetxt(read, tmp_path, delimiter, options):
    rows, header = np.loadtxt(TABLE.splitlines()[1:], delimiter=","), HEADER.strip().replace(",", delimiter)
    np.savetxt(tmp_path / "m.txt", rows, delimiter=delimiter, header=header, **options)
    env = oc.read_model(tmp_path / "m.txt")
    assert (env.ids.states.tolist(), env.fingerprint) == ([1, 2], read(TABLE).fingerprint)


def test_a_matlab_file_with_sparse_vectors_or_with_objects(tmp_path):
    arrays = {"P": np.full((3, 3, 2), 1 / 3), "R": np.zeros((3, 2))}
    vectors = {"initial": sparse.csc_array([[0], [1.0], [0]]), "discount": sparse.csc_array([[0.5]])}
    io.savemat(path := tmp_path / "m.mat", arrays | vectors)
    assert (oc.read_model(path).mdp.initial.tolist(), oc.read_model(path).discount) == ([0, 1, 0], 0.5)
    io.savemat(path, arrays | {"R": {"field": 1.0}})
    with pytest.raises(ValueError, match="variable 'R' is a MATLAB object, a struct"):
        oc.read_model(path)

    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    def flags(matlab_class):
        return element(6, struct.pack("<II", matlab_class, 0))

    # As MATLAB saves a table: class 17, which has three names and a handle, and no dimensions.
    handle = element(14, flags(13) + element(5, struct.pack("<ii", 1, 1)) + element(1, b"") + element(6, bytes(4)))
    io.savemat(path, arrays)
    names = b"".join(element(1, name) for name in (b"results", b"MCOS", b"table"))
    path.write_bytes(path.read_bytes() + element(14, flags(17) + names + handle))
    with pytest.raises(ValueError, match="variable 'results' is a MATLAB object"):
        oc.read_model(path)


def test_an_id_on_the_command_line_stays_as_typed(tmp_path):
    (tmp_path / "m.csv").write_text(ring("1", "01", "1.1", "1.10"))
    options = assignments(None, None, ("start=01", "goal=1.10", "discount=0.5"))
    env = oc.read_model(tmp_path / "m.csv", **options)
    assert (env.mdp.initial.argmax(), env.goal.tolist(), env.discount) == (1, [3], 0.5)
