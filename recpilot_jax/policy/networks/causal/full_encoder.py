"""The encoder of the larger sizes, in which an event attends to all of its user's earlier ones.

T5's relative bias would be a matrix of the history's length squared, so positions are rotary (Su et
al., 2021). Queries and keys are normalised, which bounds their scores.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.attention import USER_COLUMNS, Heads, attention
from recpilot_jax.kernels.shards import Shards
from recpilot_jax.policy.layers import Dense, Dropout, RMSNorm, projected, unit_rms
from recpilot_jax.policy.spec import PolicySpec

LONGEST_WAVE = 10_000
HIGHEST_SCORE = 16.0
"""A score is this times the cosine of a query and a key."""


class ShardedDense(nnx.Module):
    """A linear layer whose rows lie on the devices of the item axis, and are gathered for use."""

    def __init__(
        self, inputs: int, outputs: int, shards: Shards, rngs: nnx.Rngs, scale: float = 1.0
    ) -> None:
        self.sharded_kernel, self.shards = Dense(inputs, outputs, rngs, scale).kernel, shards

    def __call__(self, x: Float[Array, "B L inputs"]) -> Float[Array, "B L outputs"]:
        return projected(x, self.shards.gathered(self.sharded_kernel[...].astype(x.dtype)))


class Layer(nnx.Module):
    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        config, self.backend = spec.config, spec.kernels.attention
        self.heads, self.key_width = config.heads, config.head_width - USER_COLUMNS
        dense = functools.partial(ShardedDense, shards=spec.shards, rngs=rngs)
        # Small outputs keep the sum over all layers near the size of the input.
        width, scale = config.width, (2 * config.encoder_layers) ** -0.5
        self.attention_norm, self.mlp_norm = RMSNorm(width), RMSNorm(width)
        self.attention_in = dense(width, config.heads * (2 * self.key_width + config.head_width))
        self.attention_out = dense(config.heads * config.head_width, width, scale=scale)
        self.mlp_in = dense(width, config.mlp_width)
        self.mlp_out = dense(config.mlp_width, width, scale=scale)

    def __call__(
        self, x: Float[Array, "B L E"], reach: Int[Array, "B L"], drop: Dropout
    ) -> Float[Array, "B L E"]:
        heads = self.attention_in(self.attention_norm(x)).reshape(*reach.shape, self.heads, -1)
        queries, keys, values = jnp.split(heads, [self.key_width, 2 * self.key_width], -1)
        queries, keys = _rotated(queries, reach, HIGHEST_SCORE), _rotated(keys, reach, 1)
        users = (reach == 0).cumsum(1) - 1
        mixed = attention(queries, keys, values, users, self.backend)
        x += drop(self.attention_out(mixed.reshape(*reach.shape, -1)))
        return x + drop(self.mlp_out(jax.nn.relu(self.mlp_in(self.mlp_norm(x)))))


def _rotated(heads: Heads, positions: Int[Array, "B L"], length: float) -> Heads:
    """Scales each head's vector to `length`, and turns its pairs of columns by their position."""
    half = heads.shape[-1] // 2
    angles = positions[..., None, None] * np.float32(LONGEST_WAVE ** (-np.arange(half) / half))
    a, b = jnp.split(unit_rms(heads) * (length / (2 * half) ** 0.5), 2, -1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1).astype(heads.dtype)


class FullEncoder(nnx.Module):
    """A causal transformer over packed rows, whose memory grows only as their length does."""

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        self.layers = nnx.List([Layer(spec, rngs) for _ in range(spec.config.encoder_layers)])
        self.encoder_norm, self.remat = RMSNorm(spec.config.width), spec.config.remat

    def __call__(
        self, x: Float[Array, "B L E"], reach: Int[Array, "B L"], drop: Dropout
    ) -> Float[Array, "B L E"]:
        """Encodes packed sequences. `reach` is how many earlier positions have the same user."""
        x = drop(x)
        for layer in self.layers:
            apply = functools.partial(layer, drop=drop)
            x = (jax.checkpoint(apply) if self.remat else apply)(x, reach)
        return self.encoder_norm(x)
