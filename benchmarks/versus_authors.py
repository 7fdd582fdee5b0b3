"""Times the paper's KTH model here and in the authors' PyTorch code, in one run.

    python benchmarks/versus_authors.py --authors=PATH

PATH is a checkout of jc043/CPL; it needs torch and opencv-python-headless. Both sides run on the
GPU if JAX finds one, and else on all cores of the CPU. They take turns, from a batch on the host to
a result on the host. On the CPU both compute in float32. On a GPU each has its default, bfloat16
for ours and TensorFloat for theirs, unless `--dtype=float32` holds both to that. The jobs:

    train              forward, backward and Adam, for the world model and the first-frame VAE
    predict            10 frames from 10, with the task given
    infer_and_predict  the same, with the task inferred among six
    predict_one        `predict` for a single clip
    adapt              inference, five steps of adaptation and prediction, for a single clip

Their trials and adaptation roll out all 19 steps, where ours stop at the context's end.
The last line is JSON, with our speed over theirs for each job: the lowest over the batch sizes.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import timing
from timing import Frames, Job

from cpl_jax.config import Config, load
from cpl_jax.training import host

_SINGLE = ("predict_one", "adapt")
_JOBS = ("train", "predict", "infer_and_predict", *_SINGLE)


def our_job(name: str, config: Config, frames: Frames) -> Job:
    """Returns the job as `cpl-jax train` runs it."""
    if name == "train":
        return timing.training(config, frames)
    task = "given" if name.startswith("predict") else "inferred"
    return timing.predicting(config, frames, task, adapting=name == "adapt")


def their_job(name: str, config: Config, frames: Frames, device: str, compiled: bool) -> Job:
    """Returns the job as the authors' scripts run it. Cutting frames into patches is not timed."""
    import torch
    from core.model.model_factory import Model
    from core.utils.preprocess import reshape_patch

    data, sizes = config.data, config.model
    settings = argparse.Namespace(
        model_name="CPL",
        device=device,
        batch_size=len(frames),
        num_classes=len(data.task_names),
        img_width=data.width,
        input_length=data.context,
        total_length=data.length,
        patch_size=sizes.patch,
        num_layers=sizes.layers,
        num_hidden=sizes.hidden,
        filter_size=sizes.kernel,
        zdim=sizes.latent,
        kl_beta=sizes.kl_weight,
        lr=config.train.learning_rate,
        stride=1,
        layer_norm=True,
        num_samples=1,
        is_training=name != "adapt",
        is_TestAdapt=name == "adapt",
    )
    model = Model(settings)
    # Their peepholes are uninitialised memory, and a NaN or a denormal there would slow them.
    for key, parameter in model.named_parameters():
        if key.endswith(("ct_weight", "oc_weight")):
            torch.nn.init.zeros_(parameter)
    if compiled:  # The three networks inside their loop over time.
        for network in (model.network.decoder, model.network.encoder, model.network.prior):
            network.compile(dynamic=False)
    patches = reshape_patch(np.float32(frames / 255), sizes.patch)
    fed_truth = np.zeros_like(patches[:, data.context + 1 :])
    fed_truth[:, ::2] = 1

    def train() -> object:
        with torch.autocast(device, torch.bfloat16, enabled=compiled):
            return model.CPL_train(None, patches, fed_truth, 0, 1)

    def predict() -> object:
        inputs = (torch.from_numpy(x).to(device) for x in (patches, fed_truth))
        with torch.no_grad():
            return model.network(*inputs, 0, is_train=False)[0].cpu()

    if name == "train":
        return train
    return predict if name.startswith("predict") else lambda: model.test(patches, fed_truth, 0)


def main() -> None:
    """Prints each side's median times, and the ratios."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--authors", type=Path, required=True)
    parser.add_argument("--jobs", nargs="+", choices=_JOBS, default=_JOBS)
    parser.add_argument("--batches", nargs="+", type=int, default=[8, 32])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--compiled",
        action="store_true",
        help="also time their training step under torch.compile and bfloat16 autocast",
    )
    parser.add_argument("--dtype", choices=("auto", "float32"), default="auto")
    arguments = parser.parse_args()
    if not (arguments.authors / "core/model/CPL.py").is_file():
        parser.error(f"{arguments.authors} is not a checkout of jc043/CPL")
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(arguments.authors))
    host.prepare(min(arguments.batches))
    host.share_gpu()
    import jax

    from cpl_jax.layers.conv import chosen

    config = load("kth:paper", {"model.dtype": arguments.dtype})
    device = timing.torch_device(exact=arguments.dtype == "float32")
    if arguments.compiled and device != "cuda":
        parser.error("--compiled is for a GPU, and JAX finds none")
    ratios: dict[str, list[float]] = {}
    for name in arguments.jobs:
        for batch in [1] if name in _SINGLE else arguments.batches:
            frames = timing.random_frames(config, batch)
            jobs = {"ours": our_job(name, config, frames)}
            jobs[name] = their_job(name, config, frames, device, compiled=False)
            if name == "train" and arguments.compiled:
                jobs["train_compiled"] = their_job(name, config, frames, device, compiled=True)
            seconds = timing.medians(jobs, arguments.repeats)
            ours = seconds.pop("ours")
            for job, theirs in seconds.items():
                print(f"{job}, batch {batch}: ours {ours:.4f} s, theirs {theirs:.4f} s", flush=True)
                ratios.setdefault(job, []).append(theirs / ours)
    dtype = chosen(config.model.mode).dtype
    lowest = {job: min(values) for job, values in ratios.items()}
    print(json.dumps({"device": jax.devices()[0].device_kind, "dtype": dtype} | lowest))


if __name__ == "__main__":
    main()
