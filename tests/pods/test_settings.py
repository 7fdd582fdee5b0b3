"""The settings for accelerators, which change the cost of a step and not what it computes."""

import dataclasses
import functools
import json
import os

import jax
import optax
import pytest

from cpl_jax import cli
from cpl_jax.config import load
from cpl_jax.errors import UserError
from cpl_jax.methods.finetune import Finetune
from cpl_jax.training import host, launch
from cpl_jax.training.devices import Devices, Moment
from support import make_manifest, random_clips, relative_error, tiny

ONE = Devices(jax.devices()[:1])


@functools.cache
def first_step(**overrides):
    """Returns the state after it, and the scratch memory that it takes."""
    config = tiny(data__horizon=12, **overrides)
    method, moment = Finetune(config, make_manifest()), Moment((0, 0, 0, 0, 0), 0.3, 8)
    state = ONE.replicate(jax.jit(method.initial_state)(jax.random.key(0)))
    arguments = (state, ONE.split(random_clips(config, 8)), *moment.arrays())
    compiled = ONE.jitted(method.learn, updates=True).lower(*arguments).compile()
    state = jax.tree.structure(state).unflatten(compiled(*arguments)[0])
    return state, compiled.memory_analysis().temp_size_in_bytes


def gradient_error(state):
    return relative_error(*(optax.tree.get(s.moments, "mu") for s in (state, first_step()[0])))


@pytest.mark.parametrize(
    ("setting", "saves"),
    [
        ({"train__microbatch": 3}, True),
        ({"model__remat": "full"}, True),
        ({"model__remat": "none"}, False),
    ],
)
def test_accumulation_and_rematerialisation_change_the_memory_and_not_the_gradient(setting, saves):
    state, memory = first_step(**setting)
    assert gradient_error(state) < 1e-5
    assert (memory < first_step()[1]) == saves


def test_unrolling_does_not_change_the_gradient():
    assert gradient_error(first_step(model__unroll=2)[0]) < 1e-5


def test_bfloat16_keeps_the_state_in_float32_and_the_gradient_close():
    state, _ = first_step(model__dtype="bfloat16")
    assert 1e-4 < gradient_error(state) < 0.03
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(state)} == {"float32", "int32"}


@pytest.mark.parametrize(("name", "paper"), [("robonet", 16), ("kth", 32), ("cifar10", 64)])
def test_the_pod_preset_is_the_papers_but_for_the_batch(name, paper):
    pod, expected = load(f"{name}:pod", {"train.batch_size": 4 * paper}), load(f"{name}:paper")
    assert pod.train.rate == pytest.approx(2 * expected.train.rate)
    unscaled = dataclasses.replace(pod.train, batch_size=paper, reference_batch=0)
    assert dataclasses.replace(pod, train=unscaled) == expected


def test_a_scaled_batch_stays_that_of_the_first_launch(tmp_path, monkeypatch):
    class Started(Exception):
        pass

    def stop(*_):
        raise Started

    monkeypatch.setattr(launch.Loop, "initial_state", lambda _: None)
    monkeypatch.setattr(launch.Loop, "run", stop)
    config = tiny(train__batch_size=0, train__reference_batch=3)
    for devices in (8, 2):
        monkeypatch.setattr(jax, "device_count", lambda devices=devices: devices)
        with pytest.raises(Started):
            launch.train(config, tmp_path)
        assert json.loads((tmp_path / "run.json").read_text())["config"]["train.batch_size"] == 24
    with pytest.raises(UserError, match="24 in the run, 6 now"):
        launch.train(tiny(train__batch_size=6, train__reference_batch=3), tmp_path)


def test_compiled_programs_are_kept_in_the_users_cache_unless_they_chose(tmp_path, monkeypatch):
    for given, expected in (({}, f"{tmp_path}/cpl_jax"), ({"JAX_COMPILATION_CACHE_DIR": "x"}, "x")):
        monkeypatch.setattr(os, "environ", given | {"XDG_CACHE_HOME": str(tmp_path)})
        host.keep_compiled_programs()
        assert os.environ["JAX_COMPILATION_CACHE_DIR"] == expected


@pytest.mark.usefixtures("command_line")
@pytest.mark.parametrize(
    "flags",
    [["--processes=2"], ["--process=0"], ["--processes=2", "--process=2", "--coordinator=a:1"]],
)
def test_flags_that_do_not_describe_a_process_are_refused(capsys, flags):
    assert cli.main(["train", "--config=demo", *flags]) == 1
    assert "--coordinator=HOST:PORT" in capsys.readouterr().err
