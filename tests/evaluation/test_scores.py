import numpy as np
import pytest

from cpl_jax.evaluation import table
from cpl_jax.evaluation.scores import Scores, TaskScore


def summary(matrix, steps=2):
    """Task j has a floor of 10 + j, and 4 (j + 1) clips, of which 3 are routed rightly."""
    tasks, slope = len(matrix[0]), np.array([1.0, -1] if steps else 0.0)
    scores = Scores.empty(["psnr"], tasks, steps)

    def score(j, value):
        chosen = np.array([j] * 3 + [(j + 1) % tasks] * (4 * j + 1))
        return TaskScore({"psnr": value + slope}, {"psnr": 10 + j + 2 * slope}, len(chosen), chosen)

    for task, values in enumerate(matrix):
        row = [None if value is None else score(j, value) for j, value in enumerate(values)]
        scores = scores.with_row(task, row)
    return scores.summary(len(matrix))


def test_transfer_steps_and_confusion_equal_a_case_worked_by_hand():
    matrix = [[30, 50, 1], [32, 28, 2], [25, 29, 21]]
    result = summary(matrix)
    scores = result["metrics"]["psnr"]
    assert scores["backward_transfer"] == -2  # The mean of 25 - 30 and 29 - 28.
    assert scores["forward_transfer"] == 14.5  # The mean of 50 - 11 and 2 - 12.
    assert (scores["by_step"], scores["floor_by_step"]) == ([26, 24], [13, 9])
    assert result["confusion"] == [[3, 1, 0], [0, 3, 5], [9, 0, 3]]
    images = summary(matrix, steps=0)["metrics"]["psnr"]
    assert (images["backward_transfer"], images["forward_transfer"]) == (-2, None)
    assert images["by_step"] is None


def test_one_row_has_no_transfer():
    scores = summary([[None, None], [25, 27]])["metrics"]["psnr"]
    assert (scores["final"], scores["forgetting"]) == (26, None)
    assert (scores["backward_transfer"], scores["forward_transfer"]) == (None, None)


def test_forgetting_counts_from_a_tasks_own_row_on():
    result = summary([[30, 50, 1], [32, 28, 2], [25, 27, 20]])
    scores = result["metrics"]["psnr"]
    assert scores["final"] == 24
    assert scores["forgetting"] == ((32 - 25) + (28 - 27)) / 2
    assert scores["floor"] == 11
    assert scores["adapted"] is None
    assert result["task_accuracy"] == 9 / 24


def test_means_leave_out_tasks_that_are_null_in_the_last_row():
    scores = summary([[30, 5, 1], [32, 28, 2], [None, 27, 21]])["metrics"]["psnr"]
    assert scores["matrix"][2] == [None, 27, 21]
    assert (scores["final"], scores["forgetting"], scores["floor"]) == (24, 1, 11.5)


def test_a_mean_of_nothing_is_null():
    result = summary([[None, None]])
    assert result["task_accuracy"] is None
    assert [result["metrics"]["psnr"][key] for key in ("final", "forgetting", "floor")] == [
        None
    ] * 3


def test_task_accuracy_covers_learned_tasks_only():
    assert summary([[30, 5]])["task_accuracy"] == pytest.approx(3 / 4)


def test_the_table_shows_the_floor_and_why_a_score_is_missing():
    results = summary([[30, None], [25, None]]) | {
        "tasks": ["a", "b"],
        "task_choice": "inferred",
        "unscored": {"b": "gone"},
    }
    lines = [" ".join(line.split()) for line in table.render(results).splitlines()]
    assert lines[:5] == [
        "PSNR a b",
        "after a 30.00 -",
        "after b 25.00 -",
        "floor (last frame) 10.00 -",
        "final 25.00, floor 10.00, forgetting 5.00, backward transfer -5.00",
    ]
    assert "b has no scores: gone" in lines


def render_lines(matrix):
    fields = {"tasks": list("abc"), "task_choice": "inferred", "unscored": {}}
    return table.render(summary(matrix) | fields).splitlines()


def test_the_table_names_the_tasks_of_each_mean():
    assert render_lines([[30, 20, None], [32, 28, None], [None, 27, 21]])[-3:] == [
        "Mean over 2 of 3 tasks (all except a): final, floor.",
        "Mean over 1 of 3 tasks (b): forgetting, backward transfer, forward transfer.",
        "The inferred task was right for 30.0% of clips, over 2 of 3 tasks (all except a).",
    ]
    assert "Mean over all tasks: final, floor." in render_lines([[30, 20, 20]] * 3)


@pytest.mark.parametrize(
    ("last_row", "expected"),
    [
        ([9, 10, 11], ["Warning: the final PSNR, 10.00, is below the floor of 11.00."]),
        ([9, 20, 20], ["Warning: the last PSNR is below the floor on a."]),
        ([10, 11, 12], []),
    ],
)
def test_the_table_warns_of_a_score_below_the_floor(last_row, expected):
    assert [line for line in render_lines([last_row] * 3) if "Warning" in line] == expected
