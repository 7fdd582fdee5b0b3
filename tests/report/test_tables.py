import csv
import html
import io
import re

import pytest
from etils import epath
from markdown_it import MarkdownIt

from cpl_jax import report
from cpl_jax.report import formats, reading, tables
from cpl_jax.report.tables import Column, Line, Number, Table
from cpl_jax.report.units import BYTES, SECONDS, Unit


def compared(*folders):
    (comparison,) = reading.comparisons([epath.Path(folder) for folder in folders])
    return comparison


def rows(table):
    return [re.split(r"  +", line) for line in formats.text(table).split("\n\n")[0].splitlines()]


def named(*names):
    lines = [Line([name, Number(-1.5, 0.25)]) for name in names]
    return Table("t", "", [Column(names[0]), Column("x", Unit(digits=2))], lines, names)


def test_a_study_has_means_over_seeds_the_floor_the_papers_figures_and_reasons(study):
    folder = study(
        {"one": {(0, 0): 20, (0, 1): 22, (0, 2): None}, "two": {(0, 0): "it diverged"}},
        paper={"psnr": 29.12},
        quoted={"SVG": {"psnr": 22.2}},
    )
    head, one, two, floor, quoted = rows(tables.scores(compared(folder)))
    assert (head[1], head[-1]) == ("PSNR (dB)", "Paper's PSNR (dB)")
    assert one[1:3] == ["21.00 ± 1.41", "2.10 ± 0.14"]
    assert one[3:] == ["75.0 ± 0.0", "1.5 kB", "1.5 min", "2 of 3", "29.12"]
    assert (two[1], two[-2]) == ("-", "0 of 1")
    assert floor[:2] == ["Floor (last frame)", "15.00"]
    assert (quoted[:2], quoted[-1]) == (["SVG (paper only)", "-"], "22.20")
    assert "one (seed 2): not run yet\ntwo: failed: it diverged" in report.summary(folder)


def test_each_order_counts_once_however_many_seeds_it_has(study):
    comparison = compared(study({"one": {(0, 0): 19, (0, 1): 21, (1, 0): 30}}))
    assert [row[1:3] for row in rows(tables.orders(comparison))[1:4]] == [
        ["order 0", "20.00 ± 1.41"],
        ["order 1", "30.00"],
        ["mean", "25.00 ± 7.07"],
    ]
    assert rows(tables.scores(comparison))[1][1] == "25.00 ± 7.07"


def test_a_tasks_score_goes_by_its_name_in_any_order(run):
    first = run("x", matrix=[[0, 0], [10, 20]])
    second = run("y", tasks=("b", "a"), matrix=[[0, 0], [20, 10]])
    table = tables.by_task(compared(first, second), "psnr")
    expected = [["Method", "a", "b"], ["cpl", "10.00 ± 0.00", "20.00 ± 0.00"]]
    assert [row[:3] for row in rows(table)[:2]] == expected


def test_runs_share_a_row_only_if_they_differ_in_seed_and_a_floor_only_if_it_is_the_same(run):
    comparison = compared(
        run("x", 20, config={"data.horizon": 2}, adapted=21),
        run("y", 22, config={"data.horizon": 2, "seed": 1}, adapted=23),
        run("z", 18, config={"data.horizon": 9}, floor=12),
    )
    assert [row[:2] for row in rows(tables.scores(comparison))[1:]] == [
        ["cpl (data.horizon=2)", "21.00 ± 1.41"],
        ["cpl (data.horizon=2), adapted", "22.00 ± 1.41"],
        ["cpl (data.horizon=9)", "18.00"],
        ["Floor (last frame)", "15.00"],
        ["Floor (last frame) of cpl (data.horizon=9)", "12.00"],
    ]
    assert len(comparison.unadapted()) == 2


def test_an_unfinished_run_says_so_and_joins_no_mean(run):
    done, begun = run("x"), run("y", 30, config={"seed": 1}, matrix=[[30, 30]])
    table = tables.scores(compared(done, begun))
    assert [row[1] for row in rows(table)[1:3]] == ["20.00", "30.00"]
    assert "cpl (tasks learned=1): unfinished, with 1 of 2 tasks learned" in table.notes
    assert "Runs: cpl (tasks learned=2) from x; cpl (tasks learned=1) from y." in table.notes


def test_sizes_and_times_take_the_unit_that_fits():
    assert [BYTES.show(x)[0] for x in (0, 999, 2.5e6)] == ["0 B", "999 B", "2.5 MB"]
    assert SECONDS.show(5400, 360) == ("1.5", "0.1 h")


def test_csv_has_no_formula_and_negative_numbers_stay_numbers():
    names = ["=1+1", "+a", "-b", "@c", "\t=d", 'café, "x"']
    found = list(csv.reader(io.StringIO(formats.as_csv(named(*names)))))
    assert [row[0] for row in found] == ["'=1+1", "'=1+1", "'+a", "'-b", "'@c", "' =d", names[-1]]
    assert (found[0][1:], found[1][1:]) == (["x", "x sd"], ["-1.5", "0.25"])


@pytest.mark.parametrize(
    "name", ["a|b", r"a\|b", "*a* _b_ `c` ~~d~~", "<b>&amp;", "![a](b)", "# a", "- a", "1. é"]
)
def test_markdown_renders_a_name_as_it_is(name):
    rendered = MarkdownIt("js-default", {"html": True}).render(formats.markdown(named(name)))
    for tag in ("th", "td", "p"):
        assert re.search(f"<{tag}>(.*?)</{tag}>", rendered)[1] == html.escape(name)


def test_latex_has_no_command_of_a_users():
    lines = formats.latex(named("[a]_é 5% & $x$ #{}--", "\\input{x}\n~^")).splitlines()
    assert r"{[}a{]}\_é 5\% \& \$x\$ \#\{\}-{}- & $-$1.50 $\pm$ 0.25 \\" in lines
    assert lines[-3].startswith(r"\textbackslash{}input\{x\} \textasciitilde{}\textasciicircum{} &")
    assert all(line.startswith("%") for line in lines if r"\input" in line)
