"""What holds for all methods and backbones, on all the devices that the tests have."""

import re
from unittest import mock

import jax
import numpy as np
import pytest

import image_support
from benchmarks.launches import saved_state
from cpl_jax.errors import UserError
from cpl_jax.training import steps
from cpl_jax.training.devices import Devices
from cpl_jax.training.launch import train
from support import tiny

QUIET = {"eval__adapt": False, "eval__previews": False, "train__checkpoint_every": 3}
VIDEO = {"data__tasks": "workshop,rink", "data__max_episodes": 4, "train__steps_per_task": 4}
# The method, its settings, and a step of the last task with a checkpoint: the phase, and the step.
CASES = {
    "cpl": ({}, (1, 3)),
    "specialists": ({"model__name": "motion", "train__augment": True}, (1, 3)),
    "ewc": ({"model__name": "predrnn", "ewc__clips": 16}, (2, 3)),
    "lwf": ({"model__name": "phydnet"}, (1, 3)),
    "joint": ({"model__name": "svg"}, (2, 6)),
    "finetune images": ({}, (0, 9)),
    "joint images": ({}, (0, 15)),
}


class Killed(BaseException):
    pass


def config(case, folder, **more):
    method, _, images = case.partition(" ")
    settings = QUIET | CASES[case][0] | {"method": method}
    if images:
        rate = {"train__learning_rate": 1e-2, "train__steps_per_task": 40}
        data = image_support.write(folder / "data", image_support.pictures())
        return image_support.config(data, **settings | rate | more)
    return tiny(**settings | VIDEO | more)


@pytest.mark.parametrize("case", CASES)
def test_steps_compile_once_and_an_interrupted_run_ends_bit_for_bit_like_an_unbroken_one(
    case, tmp_path, monkeypatch, caplog
):
    settings, step, taken = config(case, tmp_path), steps.Stepper._step, []
    spy = mock.patch.object(
        Devices, "_compile_step", autospec=True, side_effect=Devices._compile_step
    )
    with spy as functions, jax.log_compiles():
        results = train(settings, tmp_path / "whole").results
    compiled = len(re.findall(r"Compiling jit\((on_device|in_place)\)", caplog.text))
    assert compiled == functions.call_count == (4 if case == "cpl" else 2 if case == "ewc" else 1)
    last = 0 if "joint" in case else 1

    def watched(stepper, state, phase, batch):
        at = state.position
        taken.append((at.task, at.phase, at.step))
        assert len(jax.tree.leaves(state.method)[0].devices()) == jax.device_count()
        if taken.count((last, *CASES[case][1])) == 1 and taken[-1] == (last, *CASES[case][1]):
            raise Killed
        return step(stepper, state, phase, batch)

    monkeypatch.setattr(steps.Stepper, "_step", watched)
    with pytest.raises(Killed):
        train(settings, tmp_path / "run")
    resumed = train(settings, tmp_path / "run").results

    assert len(taken) == len(set(taken)) + 1
    assert resumed == results | {"train_seconds": resumed["train_seconds"]}
    states = [saved_state(tmp_path / name) for name in ("run", "whole")]
    np.testing.assert_equal(*({k: v for k, v in s.items() if "method" in k} for s in states))
    kept, model = results["kept_bytes"], "method.world.model.params"
    if case == "ewc":  # A float32 for each parameter.
        assert kept["statistics"] == 4 * sum(v.size for k, v in states[0].items() if model in k)
    if case == "cpl":  # 5 actions of 2 floats for each sequence.
        assert kept["buffer"] == states[0]["method.actions.counts"].sum() * 5 * 2 * 4
    if case == "finetune images":
        assert results["metrics"]["accuracy"]["matrix"][0] == [1, 0]
        assert results["metrics"]["accuracy"]["matrix"][1][1] == 1
        assert results["metrics"]["accuracy"]["forgetting"] > 0.5
    if case == "joint images":
        assert results["metrics"]["accuracy"]["matrix"] == [[None, None], [1, 1]]
    if case == "joint":
        assert len(taken) - 1 == 2 * 4
        assert set(results["gaps"].values()) == {"all tasks were learned at once"}
        more = config(case, tmp_path, data__tasks="workshop,rink,greenhouse")
        with pytest.raises(UserError, match=r"all tasks at once, .* cannot add greenhouse"):
            train(more, tmp_path / "run")
        assert train(settings, tmp_path / "run").already
