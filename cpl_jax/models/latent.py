"""The form that the posterior and the prior share: frames in, a Gaussian for each step out."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cpl_jax.config import ModelConfig
from cpl_jax.layers import conv
from cpl_jax.layers.cells import CellState, PeepholeLSTMCell
from cpl_jax.layers.gaussian import Gaussian
from cpl_jax.layers.norm import ExampleNorm


class LatentNetwork(nn.Module):
    """Two strided convolutions and a dense LSTM."""

    config: ModelConfig

    def setup(self) -> None:
        width, mode = self.config.latent_hidden, self.config.mode
        self.conv1 = conv.Conv(width, 5, stride=2, mode=mode)
        self.conv2 = conv.Conv(width, 4, stride=2, mode=mode)
        self.dense = nn.Dense(4 * width)
        self.norm = ExampleNorm()
        self.lstm = PeepholeLSTMCell()
        self.head = nn.Dense(2 * self.config.latent)

    def initial(self, batch: int) -> CellState:
        """Returns the state before the first step."""
        zeros = jnp.zeros((batch, self.config.latent_hidden))
        return CellState(zeros, zeros)

    def step(self, state: CellState, x: conv.Map) -> tuple[CellState, Gaussian]:
        """Reads one step, for a caller whose next input depends on the answer."""
        return self._recur(state, self._gates(x))

    def __call__(self, xs: Float[Array, "steps batch rows columns channels"]) -> Gaussian:
        """Reads all steps, with only the LSTM inside the loop."""
        steps, batch, *shape = xs.shape
        gates = self._gates(xs.reshape(steps * batch, *shape)).reshape(steps, batch, -1)
        config, start = self.config, self.initial(batch)
        return conv.scan(self, LatentNetwork._recur, start, gates, config.remat, config.unroll)[1]

    def _gates(self, x: conv.Map) -> Float[Array, "batch gates"]:
        x = nn.relu(self.conv2(nn.relu(self.conv1(x))))
        return self.norm(self.dense(x.reshape(len(x), -1)))

    def _recur(
        self, state: CellState, gates: Float[Array, "batch gates"]
    ) -> tuple[CellState, Gaussian]:
        state = self.lstm(state, gates)
        return state, Gaussian.from_halves(nn.tanh(self.head(state.hidden)))
