"""The one convolution layer, and the scan that keeps it fast inside a loop.

XLA's CPU back end runs the gradient of a native convolution inside a loop about 30 times slower
than outside one. The `tuned` path uses matrix products alone, which have no such trap.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from cpl_jax.config import ConvMode, Remat
from cpl_jax.layers import winograd

Map = Float[Array, "batch height width channels"]

_TRANSFORMED = "winograd"
OUTPUT = "convolution"
KEPT = {
    "none": jax.checkpoint_policies.everything_saveable,
    "light": jax.checkpoint_policies.save_only_these_names(OUTPUT),
    "full": jax.checkpoint_policies.nothing_saveable,
}
_DEFAULT = ConvMode()


class Conv(nn.Module):
    """A square cross-correlation, zero-padded so that the output is `1 / stride` of the input.

    Its parameters and its output are float32 in every `mode`.
    """

    features: int
    size: int
    stride: int = 1
    mode: ConvMode = _DEFAULT
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, x: Map) -> Map:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        margin, (path, dtype) = (self.size - 1) // 2, chosen(self.mode)
        x, kernel = x.astype(dtype), kernel.astype(dtype)
        if path == "native":
            y = jax.lax.conv_general_dilated(
                x,
                kernel,
                window_strides=(self.stride, self.stride),
                padding=((margin, margin), (margin, margin)),
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                precision="highest" if dtype == "float32" else None,
            )
        # Winograd's transforms would amplify the rounding of bfloat16.
        elif self.stride == 1 and self.size in winograd.KERNEL_SIZES and dtype == "float32":
            transformed: Array | None = self.get_variable(_TRANSFORMED, "kernel")
            if transformed is None:
                transformed = winograd.transform_kernel(kernel)
            y = winograd.convolve(x, transformed, self.size)
        else:
            y = _windows(x, self.size, self.stride, margin) @ kernel.reshape(-1, self.features)
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, (self.features,))
            y = (y + bias).astype(dtype)
        return checkpoint_name(y, OUTPUT).astype(jnp.float32)


def chosen(mode: ConvMode) -> ConvMode:
    """Returns what `auto` stands for on this platform. It defers to a matmul precision of JAX's."""
    on_cpu = jax.default_backend() == "cpu"
    exact = on_cpu or jax.default_matmul_precision.value in ("float32", "highest")
    usual = ConvMode("tuned" if on_cpu else "native", "float32" if exact else "bfloat16")
    return usual._replace(**{key: v for key, v in mode._asdict().items() if v != "auto"})


def _windows(
    x: Map, size: int, stride: int, margin: int
) -> Float[Array, "batch rows columns taps"]:
    """Lays each window of `x` out along the last axis, in the order of a flattened kernel."""
    x = jnp.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
    for axis in (2, 1):
        stop = x.shape[axis] - size + 1
        shifted = [jax.lax.slice_in_dim(x, i, i + stop, stride, axis) for i in range(size)]
        x = jnp.concatenate(shifted, axis=-1)
    return x


def spread_taps(taps: Float[Array, "batch size size channels"], height: int, width: int) -> Map:
    """Returns the convolution of a map that is constant in space, given each tap's response.

    Each output is the sum of the taps that fall inside the map.
    """
    size = taps.shape[1]

    def inside(length: int) -> Float[np.ndarray, "length size"]:
        source = np.arange(length)[:, None] + np.arange(size) - size // 2
        return ((source >= 0) & (source < length)).astype(np.float32)

    return jnp.einsum("hi,wj,bijc->bhwc", inside(height), inside(width), taps)


def scan[Module: nn.Module, Carry](
    module: Module,
    step: Callable[[Module, Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    xs: Any,
    remat: Remat = "light",
    unroll: int = 1,
) -> tuple[Carry, Any]:
    """Scans `step(module, carry, x)` over the first axis of `xs`, for a bound module.

    Kernels are transformed once, before the loop. With `light`, the backward pass keeps the outputs
    of the convolutions and recomputes the rest, which is cheap and would take most of the memory.
    """
    if module.is_initializing():
        step(module, carry, jax.tree.map(lambda x: x[0], xs))
    unbound, variables = module.unbind()
    # XLA drops the transforms that no layer reads.
    transformed = {
        path: winograd.transform_kernel(value)
        for path, value in traverse_util.flatten_dict(variables["params"]).items()
        if path[-1] == "kernel" and value.ndim == 4 and len(value) in winograd.KERNEL_SIZES
    }
    variables = {**variables, _TRANSFORMED: traverse_util.unflatten_dict(transformed)}

    def body(carry: Carry, x: Any) -> Any:
        return unbound.apply(variables, carry, x, method=step)

    body = jax.checkpoint(body, prevent_cse=unroll > 1, policy=KEPT[remat])
    return jax.lax.scan(body, carry, xs, unroll=unroll)
