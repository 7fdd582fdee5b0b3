"""What the loop works with, which depends on whether the tasks are videos or images."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from cpl_jax.config import Config
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.data.stream import Stream
from cpl_jax.evaluation.images import ImageEvaluator
from cpl_jax.evaluation.scores import Scores, TaskScore
from cpl_jax.evaluation.video import VideoEvaluator
from cpl_jax.methods import IMAGE_METHODS, METHODS
from cpl_jax.methods.interface import Distribute, Method


class Parts(NamedTuple):
    """A method, what scores it, and the scores before its first task."""

    method: Method[Any, Any]
    evaluator: VideoEvaluator | ImageEvaluator
    no_scores: Scores

    def predictor_shapes(self) -> Any:
        """Returns the method's predictor with shapes in place of arrays, at no cost in memory."""
        method = self.method
        return jax.eval_shape(lambda: method.predictor(method.initial_state(jax.random.key(0))))


def assemble(config: Config, manifest: StreamManifest, distribute: Distribute) -> Parts:
    """Builds the method and its evaluator."""
    method: Method[Any, Any]
    evaluator: VideoEvaluator | ImageEvaluator
    if config.data.is_images:
        method = IMAGE_METHODS[config.method](config, manifest, distribute)
        evaluator = ImageEvaluator(config, manifest, method, distribute)
    else:
        method = METHODS[config.method](config, manifest)
        evaluator = VideoEvaluator(config, manifest, distribute)
    steps = 0 if config.data.is_images else config.data.horizon
    return Parts(method, evaluator, Scores.empty(evaluator.metrics, len(manifest.tasks), steps))


def score_all(
    stream: Stream[Any, Any, Any], score: Callable[[Any, str], TaskScore], doing: str
) -> list[TaskScore | None]:
    """Returns a row of the matrix: `score(examples, label)` of each task that has any."""
    return [
        score(scored, f"{doing} {name}") if (scored := stream.scored(task)) else None
        for task, name in enumerate(stream.manifest.tasks)
    ]
