"""Times a training step and the prediction of one clip, with one setting changed at a time.

    python benchmarks/variants.py --config=kth:paper model.conv=tuned model.unroll=19
    python benchmarks/variants.py --config=kth:fast data.horizon=50 data.height=128,data.width=128

It shows which settings suit a platform, and how time grows with the work. The method is always
`finetune`, so a prediction is one rollout. The variants take turns with the config as it is. The
last line is JSON: each one's time and pixels over the config's, for a step and for a prediction.
"""

import argparse
import json
import math

import timing

from cpl_jax.config import load
from cpl_jax.training import host


def main() -> None:
    """Prints a line for each variant."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("variants", nargs="+", metavar="KEY=VALUE[,KEY=VALUE]")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    configs = {"as it is": load(arguments.config, {"method": "finetune"})}
    for variant in arguments.variants:
        keys = dict(setting.partition("=")[::2] for setting in variant.split(","))
        configs[variant] = load(arguments.config, keys | {"method": "finetune"})
    host.prepare(configs["as it is"].train.batch_size)

    figures: dict[str, dict[str, float]] = {name: {} for name in configs}
    for kind, make in (("step", timing.training), ("prediction", timing.predicting)):
        jobs, pixels = {}, {}
        for name, config in configs.items():
            frames = timing.random_frames(config, config.train.batch_size if kind == "step" else 1)
            jobs[name], pixels[name] = make(config, frames), math.prod(frames[:, 1:].shape)
        seconds = timing.medians(jobs, arguments.repeats)
        for name in configs:
            time, work = (x[name] / x["as it is"] for x in (seconds, pixels))
            line = (
                f"{seconds[name]:.4f} s, {time:.2f} times as long for {work:.2f} times the pixels"
            )
            print(f"{kind}, {name}: {line}", flush=True)
            figures[name] |= {kind: time, f"{kind}_pixels": work}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
