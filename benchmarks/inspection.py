"""Times `cpl-jax inspect` against another checkout of this project, in turns.

    python benchmarks/inspection.py --baseline=CHECKOUT ["CONFIG --config.KEY=VALUE ..." ...]

It always includes generated videos, arrays and images. The last line is JSON, with this
checkout's median time over the baseline's for each input.
"""

import argparse
import functools
import json
import os
import shlex
import tempfile
from pathlib import Path

import inputs
import numpy as np
import timing


def write_generated_inputs(directory: Path) -> dict[str, list[str]]:
    """Returns the flags of each generated input by its name."""
    (arrays := directory / "arrays/task").mkdir(parents=True)
    for index in range(200):
        frames = np.stack([np.roll(inputs.texture(index, 96, 128), t, axis=1) for t in range(60)])
        np.savez(arrays / f"{index}.npz", frames=frames, actions=np.ones((59, 7)))
    paths = {
        "4 videos": ("videos", inputs.write_videos(directory / "few", tasks=1, videos=4)),
        "200 videos": ("videos", inputs.write_videos(directory / "many", tasks=2, videos=100)),
        "200 arrays": ("videos", arrays.parent),
        "5,000 images": ("images", inputs.write_images(directory / "images", 10, 400)),
    }
    return {name: [config, f"--config.data.path={path}"] for name, (config, path) in paths.items()}


def run_inspect(checkout: Path, config: str, *flags: str) -> None:
    """Runs the command of `checkout`, with its contact sheet in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}
        output = f"--output={directory}/sheet.png"
        timing.command("inspect", f"--config={config}", output, *flags, environment=environment)


def main() -> None:
    """Prints both times for each input."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("cases", nargs="*", help="a config and its flags, as one argument")
    arguments, ratios = parser.parse_args(), {}
    checkouts = {"ours": Path(__file__).parents[1], "baseline": arguments.baseline}
    with tempfile.TemporaryDirectory() as directory:
        cases = write_generated_inputs(Path(directory))
        for name, flags in (cases | {case: shlex.split(case) for case in arguments.cases}).items():
            jobs = {
                side: functools.partial(run_inspect, path.resolve(), *flags)
                for side, path in checkouts.items()
            }
            ours, baseline = timing.medians(jobs, arguments.repeats).values()
            ratios[name] = round(ours / baseline, 3)
            print(f"{name}: {ours:.2f} s, and {baseline:.2f} s for the baseline", flush=True)
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
