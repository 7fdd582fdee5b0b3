"""What can be shown of a TPU or a GPU without one."""

import json
import re
import subprocess
import sys

import jax
import pytest

from benchmarks.pod_step import step
from cpl_jax.config import load


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_the_robonet_step_lowers_in_bfloat16_with_no_callback(monkeypatch, preset, platform):
    monkeypatch.setattr(jax, "default_backend", lambda: platform.replace("cuda", "gpu"))
    with jax.default_matmul_precision(None):
        function, arguments = step(load(f"robonet:{preset}"), jax.device_count())
        exported = jax.export.export(function, platforms=[platform])(*arguments)
    text = exported.mlir_module()
    assert exported.platforms == (platform,)
    assert not re.search(r"custom_call @\S*callback|stablehlo\.(infeed|outfeed|send|recv)", text)
    convolutions = re.findall(r"stablehlo\.convolution.*-> tensor<.*?x(\w+\d\d)>", text)
    assert {kind.rpartition("x")[2] for kind in convolutions} == {"bf16"}
    assert {str(leaf.dtype) for leaf in exported.out_avals} == {"float32", "int32"}
    # A look-up by task takes a row for each clip; a warp's would take one for each pixel.
    per_pixel = re.search(r"stablehlo\.gather.*-> tensor<[\dx]*64x64x3xf32>", text)
    assert bool(per_pixel) == ((preset, platform) == ("fast", "cuda"))


def test_a_device_does_the_same_work_among_64_as_among_8_and_only_gradients_are_reduced(request):
    command = [sys.executable, "-m", "benchmarks.pod_step", "--config=robonet:debug"]
    output = subprocess.check_output(command, cwd=request.config.rootpath)
    few, many = json.loads(output.splitlines()[-1]).values()
    assert few == many
    assert few["totals"]["flops"] > 2 * few["flops"]  # The latter counts a loop's body once.
    assert set(few["collectives"]) == {"all-reduce"}
    assert few["reduced_bytes"] == few["parameter_bytes"] + 4 * len(
        ["loss", "reconstruction", "kl"]
    )
