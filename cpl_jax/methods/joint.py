"""Joint training, the upper bound: all tasks mixed, for the same total number of steps."""

import functools

from cpl_jax.config import Config
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.data.mixture import Mixture
from cpl_jax.data.video_stream import VideoStream
from cpl_jax.methods.finetune import Finetune, World, fit_action_scale
from cpl_jax.methods.interface import HostPhase, Phase, StepPhase


class Joint(Finetune):
    """It is not continual: it needs every task's data at once."""

    def __init__(self, config: Config, manifest: StreamManifest) -> None:
        super().__init__(config, manifest)
        self.tasks_at_once = len(manifest.tasks)

    def phases(self, task: int, stream: VideoStream) -> list[Phase[World]]:
        each, train = [stream.train(t) for t in range(self.tasks_at_once)], self._config.train
        steps = len(each) * train.steps_per_task
        return [
            *(HostPhase("action scale", functools.partial(fit_action_scale, c)) for c in each),
            StepPhase("world model", self.learn, Mixture(each), steps, train.batch_size),
        ]
