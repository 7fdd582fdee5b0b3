"""The VAE that draws how a clip begins, with a learned Gaussian prior for each task."""

from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from cpl_jax.config import Config
from cpl_jax.layers.conv import Conv, Map
from cpl_jax.layers.gaussian import Gaussian
from cpl_jax.layers.norm import GroupNorm
from cpl_jax.layers.patches import from_patches
from cpl_jax.layers.per_task import ActionProjection, TaskEmbedding
from cpl_jax.models.backbone import Actions, Frames, Tasks
from cpl_jax.models.motion_coder import Latent, MotionDecoder, MotionEncoder, motion
from cpl_jax.models.world_model import Terms, log_error, squared_error

_MOTION_WEIGHT = 4


def _activate(x: Map) -> Map:
    # The authors' batch norm would make results depend on the number of devices.
    return nn.leaky_relu(GroupNorm(1)(x))


def _widths(config: Config) -> list[int]:
    return [config.generator.hidden * 2**layer for layer in range(config.generator.layers)]


class _Encoder(nn.Module):
    config: Config
    tasks: int

    @nn.compact
    def __call__(self, frames: Frames, task: Tasks) -> Gaussian:
        latent = self.config.generator.latent
        plane = TaskEmbedding(self.tasks, (*frames.shape[2:4], 1), std=0.02)(task)
        x = jnp.concatenate([frames.mean(axis=1) - 0.5, plane], axis=-1)
        for width in _widths(self.config):
            x = _activate(Conv(width, 3, stride=2, mode=self.config.model.mode)(x))
        x = x.reshape(len(x), -1)
        if frames.shape[1] == 1:
            return Gaussian.from_halves(nn.Dense(2 * latent)(x))
        # With the fan-in divided out, Adam's steps on this wide layer do not drown the motion.
        dense = nn.Dense(2 * latent, kernel_init=nn.initializers.normal(1))
        mean, log_variance = Gaussian.from_halves(dense(x / x.shape[1] ** 0.5))
        # A posterior that starts narrow passes on motion that its noise would hide for good.
        return Gaussian(mean + MotionEncoder(latent)(frames), log_variance - 6)


class _Decoder(nn.Module):
    config: Config
    tasks: int

    @nn.compact
    def __call__(self, latent: Latent, actions: Actions, task: Tasks) -> Frames:
        data, mode = self.config.data, self.config.model.mode
        *widths, top = _widths(self.config)
        rows, columns = (-(-side // 2 ** (len(widths) + 1)) for side in (data.height, data.width))
        x, moves = nn.Dense(rows * columns * top)(latent), None
        if actions.shape[-1]:
            projection = ActionProjection(self.tasks, self.config.model.action_features)
            moves = projection(actions, task).reshape(len(task), -1)
            x += nn.Dense(x.shape[-1], use_bias=False, name="actions")(moves)
        x = x.reshape(-1, rows, columns, top)
        x += TaskEmbedding(self.tasks, x.shape[1:], std=0.5)(task)
        for width in [*reversed(widths), self.config.generator.hidden]:
            # A stride-2 transposed convolution, computed for the four output phases at once.
            x = jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)))
            x = _activate(from_patches(Conv(4 * width, 2, mode=mode)(x), 2))
        x = Conv(data.channels, 3, mode=mode)(x[:, : data.height, : data.width])
        still = nn.sigmoid(x)[:, None]
        if self.config.drawn_frames == 1:
            return still
        return still + MotionDecoder(self.config, self.tasks)(latent, moves, task)


class BeginningVAE(nn.Module):
    """The paper's generative model G. More than one frame is drawn as a still plus motion."""

    config: Config
    tasks: int

    def setup(self) -> None:
        self.encoder = _Encoder(self.config, self.tasks)
        self.decoder = _Decoder(self.config, self.tasks)
        self.prior = TaskEmbedding(self.tasks, (2 * self.config.generator.latent,), std=0.1)

    def __call__(self, frames: Frames, actions: Actions, task: Tasks, noise: Latent) -> Terms:
        """Returns each clip's `loss`, the paper's equation 6, and its parts."""
        posterior = self.encoder(frames, task)
        kl = posterior.kl(Gaussian.from_halves(self.prior(task)))
        drawn = self.decoder(posterior.sample(noise), actions, task)
        error = squared_error(drawn, frames).mean(axis=1)
        # The authors weigh their one frame like a whole clip.
        reconstruction = self.config.data.length * error
        if frames.shape[1] > 1:  # Few pixels move, and a squared error would let them go.
            moving = squared_error(motion(drawn), motion(frames)).mean(axis=1)
            reconstruction = (log_error(error) + _MOTION_WEIGHT * log_error(moving)) / 40
        loss = reconstruction + self.config.generator.kl_weight * kl
        return {"loss": loss, "reconstruction": reconstruction, "kl": kl}

    def sample(self, actions: Actions, task: Tasks, noise: Latent) -> Frames:
        """Draws frames from each task's prior."""
        return self.decoder(Gaussian.from_halves(self.prior(task)).sample(noise), actions, task)


class Generator(struct.PyTreeNode):
    """The VAE with its parameters. Actions are standardised, and each clip has its own key."""

    network: BeginningVAE = struct.field(pytree_node=False)
    params: Any

    @classmethod
    def create(cls, config: Config, tasks: int, action_width: int, key: PRNGKeyArray) -> Self:
        """Returns an untrained generator."""
        network, data, count = BeginningVAE(config, tasks), config.data, config.drawn_frames
        variables = network.init(
            key,
            jnp.zeros((1, count, data.height, data.width, data.channels)),
            jnp.zeros((1, count, action_width * data.frame_stride)),
            jnp.zeros(1, int),
            jnp.zeros((1, config.generator.latent)),
        )
        return cls(network, variables["params"])

    def loss(self, frames: Frames, actions: Actions, task: Tasks, keys: PRNGKeyArray) -> Terms:
        """Returns each clip's loss and its parts."""
        return self._apply("__call__", frames, actions, task, keys=keys)

    def sample(self, actions: Actions, task: Tasks, keys: PRNGKeyArray) -> Frames:
        """Returns first frames that suit the tasks and the first actions."""
        return self._apply("sample", actions, task, keys=keys)

    def _apply(self, method: str, *arguments: Array, keys: PRNGKeyArray) -> Any:
        shape = (self.network.config.generator.latent,)
        noise = jax.vmap(lambda key: jax.random.normal(key, shape))(keys)
        return self.network.apply({"params": self.params}, *arguments, noise, method=method)
