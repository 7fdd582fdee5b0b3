"""SVG with a learned prior (Denton and Fergus, 2018): dense LSTMs on the codes of frames."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cpl_jax.layers import conv
from cpl_jax.layers.cells import CellState, LSTMCell
from cpl_jax.layers.gaussian import Gaussian
from cpl_jax.layers.modulation import Action
from cpl_jax.models import dcgan
from cpl_jax.models.backbone import Actions, Backbone, Frames, Noise, Observed, Tasks

Layers = tuple[CellState, ...]
Vector = Float[Array, "batch features"]


class Recurrence(nn.Module):
    """Stacked LSTMs between two linear layers. The action is added to what the first one reads."""

    layers: int
    hidden: int
    features: int

    @nn.nowrap
    def initial(self, batch: int) -> Layers:
        """Returns the state before the first step."""
        zeros = jnp.zeros((batch, self.hidden))
        return (CellState(zeros, zeros),) * self.layers

    @nn.compact
    def __call__(self, state: Layers, x: Vector, action: Action) -> tuple[Layers, Vector]:
        x, layers = nn.Dense(self.hidden, name="embedding")(x), []
        if action is not None:
            x += nn.Dense(self.hidden, use_bias=False, name="action")(action)
        for index, layer in enumerate(state):
            layers.append(LSTMCell(name=f"cell{index}")(layer, x))
            x = layers[-1].hidden
        return tuple(layers), nn.Dense(self.features, name="head")(x)


class SVGState(NamedTuple):
    """What one step hands to the next."""

    posterior: Layers
    prior: Layers
    predictor: Layers


class SVG(Backbone):
    """Its memory is the hidden states of the frame predictor."""

    uses_task: bool = False

    def setup(self) -> None:
        super().setup()
        config, policy = self.config, conv.KEPT[self.config.remat]
        self.encoder = nn.remat(dcgan.Encoder, policy=policy)(config)
        self.decoder = nn.remat(dcgan.Decoder, policy=policy)(config)
        self.posterior = Recurrence(1, config.latent_hidden, 2 * config.latent)
        self.prior = Recurrence(1, config.latent_hidden, 2 * config.latent)
        self.predictor = Recurrence(config.layers, config.hidden, config.code)

    @nn.nowrap
    def padded(self, side: int) -> int:
        return side + -side % 2**dcgan.LEVELS

    def observe(
        self,
        frames: Frames,
        actions: Actions,
        task: Tasks,
        noise: Noise,
        fed_truth: Bool[Array, "batch steps"],
    ) -> Observed:
        """As published, the LSTMs always read true frames, so no convolution is in the loop.

        `fed_truth` marks the observed frames, and a step takes its skips from the last of those.
        """
        codes, skips = _at_once(self.encoder, self.to_maps(frames))
        inputs = (noise.swapaxes(0, 1), self.action_features(actions, task))
        _, (predicted, kl, memory) = self._follow(codes, inputs)

        last = jax.lax.cummax(fed_truth * jnp.arange(fed_truth.shape[1]), axis=1)
        # A product, since the gradient of a gather is a slow scatter.
        choice = jax.nn.one_hot(last, len(codes))
        skips = [jnp.einsum("bst,tb...->sb...", choice, x, precision="highest") for x in skips]
        predictions = _at_once(self.decoder, predicted, tuple(skips))
        return Observed(self.to_frames(predictions), kl.sum(axis=0), memory)

    def imagine(self, context: Frames, actions: Actions, task: Tasks, noise: Noise) -> Frames:
        """Latents come from the posterior while the next frame is known, then from the prior."""
        codes, skips = _at_once(self.encoder, self.to_maps(context))
        last_skips, known = tuple(x[-1] for x in skips), len(codes) - 1
        inputs = (noise.swapaxes(0, 1), self.action_features(actions, task))

        def step(model: SVG, carry: Any, inputs: Any) -> Any:
            (state, code), (step_noise, action) = carry, inputs
            prior, halves = model.prior(state.prior, code, action)
            latent = Gaussian.from_halves(halves).sample(step_noise)
            predictor, code = model._predict(state.predictor, code, latent, action)
            frame = model.decoder(code, last_skips)
            return (SVGState(state.posterior, prior, predictor), model.encoder(frame)[0]), frame

        state, predictions = self._initial(len(task)), []
        if known:
            state, (predicted, _, _) = self._follow(codes, _steps(inputs, slice(known)))
            predictions.append(_at_once(self.decoder, predicted, _steps(skips, slice(known))))
        start, inputs = (state, codes[-1]), _steps(inputs, slice(known, None))
        _, future = conv.scan(self, step, start, inputs, unroll=self.config.unroll)
        return self.to_frames(jnp.concatenate([*predictions, future]))

    def _initial(self, batch: int) -> SVGState:
        return SVGState(*(x.initial(batch) for x in (self.posterior, self.prior, self.predictor)))

    def _follow(self, codes: Float[Array, "time batch code"], inputs: Any) -> tuple[SVGState, Any]:
        """Returns the state after true frames, and each step's predicted code, KL and memory."""

        def step(model: SVG, state: SVGState, inputs: Any) -> Any:
            code, target, step_noise, action = inputs
            posterior, halves = model.posterior(state.posterior, target, action)
            prior, prior_halves = model.prior(state.prior, code, action)
            belief = Gaussian.from_halves(halves)
            latent, kl = belief.sample(step_noise), belief.kl(Gaussian.from_halves(prior_halves))
            predictor, code = model._predict(state.predictor, code, latent, action)
            memory = jnp.concatenate([layer.hidden for layer in predictor], axis=-1)
            return SVGState(posterior, prior, predictor), (code, kl, memory)

        start = self._initial(codes.shape[1])
        return conv.scan(
            self, step, start, (codes[:-1], codes[1:], *inputs), "none", self.config.unroll
        )

    def _predict(
        self, state: Layers, code: dcgan.Code, latent: Vector, action: Action
    ) -> tuple[Layers, dcgan.Code]:
        state, code = self.predictor(state, jnp.concatenate([code, latent], axis=-1), action)
        return state, nn.tanh(code)


def _steps(tree: Any, steps: slice) -> Any:
    return jax.tree.map(lambda x: x[steps], tree)


def _at_once(network: Callable[..., Any], *inputs: Any) -> Any:
    """Runs a network on all steps as one batch."""
    outputs = network(*jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), inputs))
    return jax.tree.map(lambda x: x.reshape(len(inputs[0]), -1, *x.shape[1:]), outputs)
