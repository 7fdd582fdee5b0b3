"""Checks the baseline backbones against their authors' PyTorch code, or times them against it.

    python benchmarks/backbones.py [--predrnn=PATH] [--svg=PATH] [--phydnet=PATH] [--time]

The paths are checkouts of thuml/predrnn-pytorch, edenton/svg and vincent-leguen/PhyDNet. Both sides
have the sizes of `kth:paper`, and run on the GPU if JAX finds one, and else on the CPU.

The check gives both the same random weights and clips, in float32. It prints the parameter counts,
the largest difference between the frames of training and between those of prediction, and the
relative differences of the loss and of its gradient. It fails if one is beyond rounding.

With `--time`, the sides take turns at a training step with Adam, from a batch on the host to a loss
on the host, both in `--dtype`. The last line is JSON: the check's figures, or our speed over
theirs.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import timing
from timing import Frames, Job

from cpl_jax.config import Config, load
from cpl_jax.training import host

_NAMES = ("predrnn", "svg", "phydnet")
_TOLERANCES = {"observe": 1e-3, "imagine": 1e-3, "loss": 1e-4, "gradient": 1e-2}


def their_loss(peer: Any, frames: Frames, noise: Any) -> tuple[Any, Any]:
    """Returns the batch's mean loss, summed over time as ours is, and the predictions."""
    clips = _tensor(frames, noise.device)
    predicted, rest = peer(clips, noise)
    return (predicted - clips[:, 1:]).square().mean((0, 2, 3, 4)).sum() + rest, predicted


def compare(peer: Any, config: Config, frames: Frames, device: str) -> dict[str, float]:
    """Returns the parameter counts, and the differences on the same weights."""
    import jax
    import optax
    import torch

    from cpl_jax.models import BACKBONES
    from cpl_jax.models.world_model import WorldModel

    peer.drop_batch_norm()
    with torch.no_grad():  # New norms have unit scales and no bias, which would hide a mix-up.
        for parameter in peer.parameters():
            if parameter.min() == parameter.max():
                parameter += 0.1 * torch.randn_like(parameter)
    weights = {name: x.detach().cpu().numpy() for name, x in peer.named_parameters()}
    (batch, length), context = frames.shape[:2], config.data.context
    noise = np.random.default_rng(1).standard_normal((batch, length - 1, config.model.latent), "f")
    their_noise = torch.from_numpy(noise).to(device)
    loss, observed = their_loss(peer, frames, their_noise)
    loss.backward()
    gradient = {name: x.grad.cpu().numpy() for name, x in peer.named_parameters()}
    with torch.no_grad():
        imagined = peer.imagine(_tensor(frames, device), their_noise)

    backbone = BACKBONES[config.model.name](config.model, 1)
    model = jax.eval_shape(lambda: WorldModel.create(backbone, config.data, 0, jax.random.key(0)))
    inputs = (np.zeros((batch, length - 1, 0)), np.zeros(batch, int), noise)
    fed_truth = np.tile(np.arange(length - 1) < context, (batch, 1))

    def ours(weights: Any, clips: Any) -> Any:
        variables = {"params": peer.convert(weights)}
        seen: Any = backbone.apply(variables, clips, *inputs, fed_truth, method="observe")
        future: Any = backbone.apply(variables, clips[:, :context], *inputs, method="imagine")
        return model.terms(seen, clips)["loss"].mean(), (seen.frames, future[:, context - 1 :])

    run = jax.jit(jax.value_and_grad(ours, has_aux=True))
    (our_loss, our_frames), our_gradient = run(weights, np.float32(frames / 255))
    observe, imagine = (
        np.abs(mine - theirs.detach().movedim(2, -1).cpu().numpy()).max()
        for mine, theirs in zip(our_frames, (observed, imagined), strict=True)
    )
    error = optax.tree.sub(our_gradient, gradient)
    return {
        "our_parameters": sum(x.size for x in jax.tree.leaves(model.params)),
        "their_parameters": sum(x.size for x in weights.values()),
        "observe": float(observe),
        "imagine": float(imagine),
        "loss": abs(float(our_loss) / loss.item() - 1),
        "gradient": float(optax.tree.norm(error) / optax.tree.norm(gradient)),
    }


def their_step(peer: Any, config: Config, frames: Frames, device: str) -> Job:
    """Returns a step of their modules as they are, batch norm included."""
    import torch

    optimiser = torch.optim.Adam(peer.parameters(), config.train.learning_rate)
    shape = (len(frames), config.data.length - 1, config.model.latent)

    def step() -> object:
        optimiser.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=config.model.dtype == "bfloat16"):
            loss, _ = their_loss(peer, frames, torch.randn(shape, device=device))
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def _tensor(frames: Frames, device: Any) -> Any:
    import torch

    return torch.from_numpy(frames).to(device).movedim(-1, 2).contiguous() / 255


def _arguments() -> tuple[argparse.Namespace, dict[str, Path]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in _NAMES:
        parser.add_argument(f"--{name}", type=Path, metavar="PATH")
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--batch", type=int, help="clips (default: 2, or 16 with --time)")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--conv", choices=("auto", "tuned", "native"), default="auto")
    arguments = parser.parse_args()
    checkouts = {name: path for name in _NAMES if (path := getattr(arguments, name))}
    if not checkouts:
        parser.error("name at least one checkout")
    if arguments.dtype != "float32" and not arguments.time:
        parser.error("the check is in float32; --dtype goes with --time")
    if arguments.batch is None:
        arguments.batch = 16 if arguments.time else 2
    if arguments.batch < 2 or arguments.repeats < 1:
        parser.error("--batch must be at least 2, for SVG's batch norm, and --repeats at least 1")
    return arguments, checkouts


def main() -> None:
    """Prints a line for each backbone, and then all figures as JSON."""
    arguments, checkouts = _arguments()
    sys.dont_write_bytecode = True
    host.prepare(arguments.batch)
    host.share_gpu()
    import jax
    import torch
    from backbone_peers import PEERS

    for name, checkout in checkouts.items():
        for file in PEERS[name].files:
            if not (checkout / file).is_file():
                sys.exit(f"--{name}={checkout} is not the authors' checkout: it has no {file}")
    device = timing.torch_device(exact=arguments.dtype == "float32", tuned=arguments.time)
    torch.manual_seed(0)

    figures: dict[str, Any] = {}
    for name, checkout in checkouts.items():
        keys = {"model.name": name, "model.dtype": arguments.dtype, "model.conv": arguments.conv}
        config = load("kth:paper", keys | {"method": "finetune"})
        frames = timing.random_frames(config, arguments.batch)
        peer = PEERS[name](checkout, config, device)
        if arguments.time:
            jobs = {"ours": timing.training(config, frames, progress=0.9)}
            jobs["theirs"] = their_step(peer, config, frames, device)
            ours, theirs = timing.medians(jobs, arguments.repeats).values()
            figures[name], line = theirs / ours, f"ours {ours:.4f} s, theirs {theirs:.4f} s"
        else:
            figures[name] = compare(peer, config, frames, device)
            line = ", ".join(
                f"{key} {x:.1e}" if key in _TOLERANCES else f"{key} {x:,}"
                for key, x in figures[name].items()
            )
        print(f"{name}: {line}", flush=True)
    setting = {"device": jax.devices()[0].device_kind, "dtype": arguments.dtype}
    print(json.dumps(setting | {"batch": arguments.batch} | figures))
    if not arguments.time:
        sys.exit(any(not f[k] <= most for f in figures.values() for k, most in _TOLERANCES.items()))


if __name__ == "__main__":
    main()
