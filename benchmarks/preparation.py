"""Measures how the time and the memory of preparing videos grow with their number and length.

    python benchmarks/preparation.py

It writes H.264 videos of 320x240 at 30 frames a second into a temporary folder, and times
`cpl-jax inspect`, which decodes them as training does. The last line is JSON: for ten times the
videos, and for one video of ten times the length, the time and the peak memory over the smaller's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import inputs

_SECONDS = 10


def write_long(path: Path, short: Path, repeats: int) -> None:
    """Joins copies of a video, without encoding them again."""
    listing = short.with_suffix(".txt")
    listing.write_text(f"file {short.name}\n" * repeats)
    with av.open(listing, format="concat") as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.dts is not None:
                packet.stream = stream
                target.mux(packet)


def inspect(data: Path) -> tuple[float, float]:
    """Returns the command's seconds, and its peak memory in MiB."""
    flags = ["--config=videos", f"--config.data.path={data}", f"--output={data}.png"]
    began = time.perf_counter()
    command = [str(Path(sys.executable).with_name("cpl-jax")), "inspect", *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"cpl-jax inspect failed on {data}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main() -> None:
    """Prints each case, and the ratios."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3600, help="of video, in the larger cases")
    most, ratios = parser.parse_args().seconds // _SECONDS, {}
    with tempfile.TemporaryDirectory() as scratch:
        inputs.write_video(short := Path(scratch) / "short.mp4", inputs.RATE * _SECONDS)
        for case in ("videos", "length"):
            figures = []
            for count in (most // 10, most):
                (task := Path(scratch) / f"{case}{count}" / "task").mkdir(parents=True)
                if case == "length":
                    write_long(task / "long.mp4", short, count)
                for number in range(count if case == "videos" else 0):
                    inputs.write_video(task / f"{number}.mp4", inputs.RATE * _SECONDS, number)
                figures.append(inspect(task.parent))
                seconds, memory = figures[-1]
                print(
                    f"{case}, {count * _SECONDS} s: {seconds:.1f} s, {memory:.0f} MiB", flush=True
                )
            ratios[case] = {"time": seconds / figures[0][0], "memory": memory / figures[0][1]}
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
