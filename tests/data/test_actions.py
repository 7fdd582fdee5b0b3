import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from cpl_jax.config import DataConfig
from cpl_jax.data.actions import columns, tables
from cpl_jax.data.actions.statistics import add_statistics, compute_statistics
from cpl_jax.data.episode import TableLayout, UnreadableFileError
from cpl_jax.data.manifest import ActionSpec

TABLE = [[0.5, -1], [2, 3e-2], [4, 5]]


def read(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    values, layout = tables.read_table(epath.Path(tmp_path / "a.csv"), DataConfig())
    spec = columns.infer_action_spec({"a": layout}, frame_rate=30)
    return np.float32(values[:, columns.select_columns(layout, spec, frame_rate=30)])


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1\n2,3e-2\n4,5",
        "\ufeff0.5,-1\r\n2,0.03\r\n4,5\r\n\r\n",
        "\ufeffdx,dy\r\n0.5,-1\r\n2,0.03\r\n4,5\r\n,\r\n",
        "dx;dy\n0,5;-1\n2;0,03\n4;5\n",
        "sep=;\ndx (m, east);dy\n0,5;-1\n2;0,03\n4;5\n",
        '"dx","dy"\n"0,5","-1"\n"2","0,03"\n"4","5"\n',
        "dx\tdy\n0.5\t-1\n2\t0.03\n4\t5\n",
        "# saved by NumPy\n 0.5  -1\n 2    0.03\n 4    5\n",
        "dx, dy\n0.5, -1\n2, 0.03\n4, 5\n",
        "0.5,-1,\n2,0.03,\n4,5,\n",
        ",0,1\n0,0.5,-1\n1,2,0.03\n2,4,5\n",
        "0,1\n0.5,-1.0\n2.0,0.03\n4.0,5.0\n",
        "Timestamp,dx,dy\n12:00:00,0.5,-1\n12:00:01,2,0.03\n12:00:02,4,5\n",
        "# time_s,dx,dy\n0,0.5,-1\n1,2,0.03\n2,4,5\n",
        "Time (ms),dx,dy\r\r\n0,0.5,-1\r\r\n1,2,0.03\r\r\n2,4,5\r\r\n",
        "Vitesse é,dy\n0.5,-1\n2,0.03\n4,5\n".encode("cp1252"),
    ],
)
def test_a_table_is_the_same_however_it_was_saved(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text), np.float32(TABLE))


def test_one_column_and_whole_numbers(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, "grip force\n1\n0.5\n"), [[1], [0.5]])
    np.testing.assert_array_equal(read(tmp_path, "0,1\n1,1\n"), [[0, 1], [1, 1]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ("dx,dy\n", "a header but no numbers"),
        ("1.5,2\n3\n4,5\n", "line 2 has 1 cells"),
        ('a,b\n"1,200",2\n950,1\n', "line 2, column 1: '1,200' is ambiguous"),
        ("0,5\n1,25\n2,75\n", "line 1: '0,5' is ambiguous"),
        ("1,2\n3,\n4,5\n", "line 2, column 2: '' is not a number"),
        ("x,y\n1,2\n,\n4,5\n", "line 3, column 1: '' is not a number"),
        ("1,2\n#N/A,3\n4,5\n", "line 2, column 1: '#N/A' is not a number"),
        ("x\n1\n2\n\n4\n", "an empty cell"),
        ("0\n0.5\n0.7\n", "may be a header or an action"),
        ("0,1\n0.5,0.25\n1,0\n", "may be a header or an action"),
        ("1,two\n3,4\n", "line 1, column 2: 'two' is not a number"),
        ("1,2\n3,nan\n", "action 2 has nan in column 2"),
        ("1,2\n1e99,4\n", "action 2 has inf in column 1"),
        ("1,2\n3,4\n".encode("utf-16"), "not UTF-8"),
        ("<!DOCTYPE html>\n<html></html>", "an HTML page"),
        (",".join("1" * 2000), "2,000 action columns exceed the limit"),
    ],
)
def test_a_bad_table_is_named_with_the_cause(tmp_path, text, cause):
    with pytest.raises(UnreadableFileError, match=rf"a\.csv: .*{cause}"):
        read(tmp_path, text)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 4), st.integers(0, 3))
def test_stacking_loses_no_action_and_widens_at_its_end(steps, stride, width, more):
    table = np.random.default_rng(0).random((steps * stride, width), np.float32)
    stacked = tables.stack_actions_by_stride(table, stride)
    for step in range(steps):
        assert sorted(stacked[step]) == sorted(table[step * stride : (step + 1) * stride].flat)
    wider = tables.stack_actions_by_stride(tables.pad_actions(table, width + more), stride)
    np.testing.assert_array_equal(wider, tables.pad_actions(stacked, stride * (width + more)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0,5\n1,25\n-0,75\n", [[0.5], [1.25], [-0.75]]),
        ("grip\n0,5\n1\n2,75\n", [[0.5], [1], [2.75]]),
        ('a,b\n"1,200",2.5\n950,1\n', [[1200, 2.5], [950, 1]]),
        ('a,b\n"1,200","1,000,000"\n950,1\n', [[1200, 1e6], [950, 1]]),
        ('a,b\n"1,200","0,5"\n950,1\n', [[1.2, 0.5], [950, 1]]),
        ("a;b\n1.200;2,5\n1.950,5;1\n", [[1200, 2.5], [1950.5, 1]]),
        ("a;b\n1,200;2\n950;1\n", [[1.2, 2], [950, 1]]),
    ],
)
def test_the_other_cells_decide_what_a_separator_means(tmp_path, text, expected):
    np.testing.assert_array_equal(read(tmp_path, text), np.float32(expected))


ROWS = np.arange(12)
NOISE = np.random.default_rng(0).normal(size=12)


@pytest.mark.parametrize(
    ("name", "values", "is_action"),
    [
        ("frame_id", ROWS + 500, False),
        ("timestep", 5 * ROWS, False),
        ("stamp", 1.7e9 + ROWS / 10 + NOISE / 100, False),
        ("episode_index", 0 * ROWS + 7, False),
        ("t", ROWS / 10, False),
        ("zeile", ROWS + 1, False),
        ("zeit", ROWS / 30 + NOISE / 3000, False),
        ("millis", ROWS * 33 + 800, False),
        ("sim_time", ROWS / 7, False),
        ("sec", 0 * ROWS + 1.7e9, False),
        ("dwell_time", NOISE, True),
        ("t", NOISE, True),
        ("t", np.sort(NOISE), True),
        ("t", 0 * ROWS, True),
        ("step", NOISE, True),
        ("index", NOISE, True),
        ("gripper", 0 * ROWS + 1, True),
        ("position", ROWS * 0.05, True),
    ],
)
def test_a_column_is_no_action_if_and_only_if_it_counts(tmp_path, name, values, is_action):
    table = np.column_stack([NOISE[::-1], values])
    text = f"x,{name}\n" + "".join(f"{a},{b}\n" for a, b in table)
    np.testing.assert_array_equal(read(tmp_path, text), np.float32(table[:, : 1 + is_action]))


def test_without_a_header_only_the_first_column_can_be_a_counter(tmp_path):
    text = "".join(f"{row},{noise},{row}\n" for row, noise in zip(ROWS, NOISE, strict=True))
    np.testing.assert_array_equal(read(tmp_path, text), np.float32([NOISE, ROWS]).T)


@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=6), st.randoms())
def test_columns_are_matched_by_name_in_any_order(names, random):
    shuffled = random.sample(names, len(names))
    layout = TableLayout(len(names), [name.upper() for name in shuffled])
    indices = columns.select_columns(layout, ActionSpec([len(names)], names), frame_rate=0)
    assert [shuffled[index] for index in indices] == names
    assert sorted(indices) == list(range(len(names)))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.sampled_from([0, 48.1371, -300]))
def test_merged_statistics_equal_those_of_all_rows(row_counts, offset):
    rng = np.random.default_rng(row_counts)
    parts = [offset + rng.normal(0, 1e-3, (count + 1, 2)) for count in row_counts]
    spec = add_statistics(ActionSpec([2]), list(map(compute_statistics, parts)))
    rows = np.concatenate(parts)
    expected = [rows.mean(0), rows.std(0), rows.min(0), rows.max(0)]
    np.testing.assert_allclose([spec.mean, spec.std, spec.low, spec.high], expected, 1e-6, 1e-12)


def test_variation_below_the_resolution_of_float32_is_noise_or_refused():
    def merge(values):
        return add_statistics(ActionSpec([1], ["north"]), [compute_statistics(values[:, None])])

    assert merge(1 + 1e-8 * NOISE).std == [0]
    with pytest.raises(ValueError, match=r"column north .* subtract a constant offset"):
        merge(5.4e6 + 0.1 * NOISE)


def test_reader_version_1_takes_a_comma_as_it_did(tmp_path):
    for text, expected in (("350,158\n2,7\n", [[350, 158], [2, 7]]), ('"1,200"\n', [[1.2]])):
        (tmp_path / "a.csv").write_text(text)
        table = tables.read_table(epath.Path(tmp_path / "a.csv"), DataConfig(reader_version=1))
        assert table.values.tolist() == expected
