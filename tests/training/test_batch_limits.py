"""Batch sizes whose inputs exceed the host's memory."""

import subprocess
import sys

import pytest

from cpl_jax import cli
from cpl_jax.config import load
from cpl_jax.errors import UserError
from cpl_jax.training import choices, host

CLIP_BYTES = 12 * 64 * 64 * 3  # Of the robonet config.


@pytest.fixture
def memory_for_1000_clips(monkeypatch):
    monkeypatch.setattr(host, "get_memory_bytes", lambda: 1000 * CLIP_BYTES)


@pytest.mark.usefixtures("command_line", "memory_for_1000_clips")
@pytest.mark.parametrize("key", ["train.batch_size", "train.reference_batch", "eval.batch_size"])
@pytest.mark.parametrize(
    "command",
    [
        ["train", "--config=robonet", "--processes=1"],
        ["train", "--config=robonet:pod", "--processes=1"],
        ["study", "--config=robonet_orders"],
    ],
)
def test_impossible_batch_is_refused_before_any_file_is_written(tmp_path, capsys, command, key):
    assert cli.main([*command, f"--config.{key}=1000000000"]) == 1
    assert capsys.readouterr().err == (
        f"error: {key}=1000000000 needs 147,456,000,000,000 bytes in each process for its inputs "
        "alone (1,000,000,000 clips of 147,456 bytes); the limit is this host's memory, "
        f"147,456,000 bytes. Lower {key}.\n"
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("memory_for_1000_clips")
@pytest.mark.parametrize(
    ("spec", "key", "process_count", "local_device_count", "expected_maximum"),
    [
        ("robonet", "train.batch_size", 1, 8, 1000),
        ("robonet", "train.batch_size", 2240, 4, 2_240_000),
        ("robonet:pod", "train.reference_batch", 2240, 4, 250),
        ("cifar10", "train.batch_size", 1, 1, 48_000),
        ("images:fast", "train.batch_size", 1, 1, 96_000),
    ],
)
def test_limit_applies_to_the_share_of_one_process(
    spec, key, process_count, local_device_count, expected_maximum
):
    counts = process_count, local_device_count
    choices.check_train_batch(load(spec, {key: expected_maximum}), *counts)
    with pytest.raises(UserError, match=f"{key}={expected_maximum + 1} needs"):
        choices.check_train_batch(load(spec, {key: expected_maximum + 1}), *counts)


@pytest.mark.usefixtures("memory_for_1000_clips")
def test_check_accepts_batch_sizes_that_inference_does_not_use():
    choices.check(load("robonet", {"train.batch_size": 2_240_000}))
    choices.check(load("cifar10", {"eval.batch_size": 1_000_000_000}))


@pytest.mark.parametrize(
    ("count", "has_libtpu", "expected"),
    [(None, False, True), (None, True, False), (1, True, True), (2, False, False)],
)
def test_process_count_is_unknown_on_a_tpu_host(monkeypatch, count, has_libtpu, expected):
    monkeypatch.delenv("TPU_LIBRARY_PATH", raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda _: has_libtpu or None)
    assert host.is_single_process(host.Peers(count)) is expected


def test_container_limit_lowers_the_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_CGROUP_LIMIT_FILES", [limit_file := tmp_path / "memory.max"])
    physical_bytes = host.get_memory_bytes()
    for content, expected in (("max\n", physical_bytes), ("4096\n", 4096)):
        limit_file.write_text(content)
        assert host.get_memory_bytes() == expected


def test_batch_is_refused_without_importing_jax(request):
    arguments = ["train", "--config=demo", "--processes=1", "--config.train.batch_size=1000000000"]
    code = f"import sys, cpl_jax.cli; print(cpl_jax.cli.main({arguments}), 'jax' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=request.config.rootpath)
    assert output.strip() == b"1 False"
