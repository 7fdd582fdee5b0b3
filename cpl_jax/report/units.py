"""How a quantity is named, scaled and rounded."""

import math
from typing import NamedTuple


class Unit(NamedTuple):
    """A stored value times `factor` is in `symbol`s. With `steps`, it takes the one that fits."""

    symbol: str = ""
    digits: int = 3
    factor: float = 1
    steps: tuple[tuple[float, str], ...] = ()
    omits_zero_deviation: bool = False

    def heading(self, name: str) -> str:
        """Returns a name with the unit that its values are in."""
        return f"{name} ({self.symbol})" if self.symbol else name

    def show(self, mean: float, deviation: float = math.nan) -> tuple[str, str]:
        """Returns a mean and its deviation as text; the latter is empty where there is none."""
        factor, digits, suffix = self.factor, self.digits, ""
        if self.steps:
            size, symbol = max((s for s in self.steps if s[0] <= mean), default=self.steps[0])
            factor, digits, suffix = 1 / size, 1 if size > 1 else digits, f" {symbol}"
        if self.steps or self.omits_zero_deviation:
            deviation = deviation or math.nan
        shown = f"{mean * factor:z.{digits}f}"
        if math.isnan(deviation):
            return shown + suffix, ""
        return shown, f"{deviation * factor:.{digits}f}{suffix}"


PERCENT = Unit("%", 1, 100)
BYTES = Unit("bytes", 0, steps=((1, "B"), (1e3, "kB"), (1e6, "MB"), (1e9, "GB")))
SECONDS = Unit("s", 1, steps=((1, "s"), (60, "min"), (3600, "h")))

_METRICS = {
    "psnr": ("PSNR", Unit("dB", 2)),
    "ssim": ("SSIM", Unit()),
    "accuracy": ("Accuracy", PERCENT),
    "accuracy_given_task": ("Accuracy, task given", PERCENT),
    "megabytes": ("Memory", Unit("MB", 4, omits_zero_deviation=True)),
}


def of(metric: str) -> tuple[str, Unit]:
    """Returns a metric's name for a reader, and its unit."""
    return _METRICS.get(metric, (metric, Unit()))
