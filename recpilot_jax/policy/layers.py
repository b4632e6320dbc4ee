"""T5's layers, with T5X's parameter names, shapes and initial scales."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Key

from recpilot_jax.kernels.products import product
from recpilot_jax.kernels.rows import ceil_div
from recpilot_jax.policy.config import PolicyConfig

RELATIVE_BUCKETS = 32
RELATIVE_MAX_DISTANCE = 128


class Dropout:
    """Dropout, applied as `x = dropout(x)`. `Dropout()` does nothing, as inference needs.

    Each row has its own random key, so results do not depend on how a batch is split over devices.

    Args:
        rate: The share of values that are set to zero.
        keys: One random key for each row of the batch.
        by_position: Whether each position has a mask of its own. T5X shares one along a sequence.
    """

    def __init__(
        self, rate: float = 0.0, keys: Key[Array, "B"] | None = None, *, by_position: bool = False
    ) -> None:
        self._rate, self._keys, self._calls, self._by_position = rate, keys, 0, by_position

    def __call__(self, x: Float[Array, "B *rest"]) -> Float[Array, "B *rest"]:
        if self._keys is None or self._rate == 0:
            return x
        if self._by_position:
            return self._drop_each(x)
        dropped = self.some(self._rate, (*x.shape[:-2], 1, x.shape[-1]))
        return x * (~dropped / (1 - self._rate)).astype(x.dtype)

    def some(self, share: float, shape: tuple[int, ...]) -> Bool[Array, "B *rest"]:
        """Returns a new random mask with `share` of it True, or all False at inference."""
        if self._keys is None:
            return jnp.zeros(shape, bool)
        return self._for_each_row(lambda key: jax.random.bernoulli(key, share, shape[1:]))

    def uniform(self, shape: tuple[int, ...]) -> Float[Array, "B *rest"]:
        """Returns new random numbers from 0 to just under 1, in training alone.

        Args:
            shape: The result's shape, whose first axis is the batch's rows.
        """
        return self._for_each_row(lambda key: jax.random.uniform(key, shape[1:]))

    def _drop_each(self, x: Float[Array, "B *rest"]) -> Float[Array, "B *rest"]:
        """Applies elementwise dropout with one random byte per value: bits are costly on a CPU."""
        size, below = x[0].size, round(self._rate * 256)
        words = self._for_each_row(lambda key: jax.random.bits(key, (ceil_div(size, 4),)))
        is_kept = words.view(jnp.uint8)[:, :size].reshape(x.shape) >= below
        return x * (is_kept * (256 / (256 - below))).astype(x.dtype)

    def _for_each_row(self, draw: Callable[[Key[Array, ""]], Array]) -> Array:
        self._calls += 1
        return jax.vmap(lambda key: draw(jax.random.fold_in(key, self._calls)))(self._keys)


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, scale: float = 1.0) -> None:
        noise = jax.random.normal(rngs.params(), (inputs, outputs))
        self.kernel = nnx.Param(noise * scale / math.sqrt(inputs))

    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        return projected(x, self.kernel[...].astype(x.dtype))


def projected(
    x: Float[Array, "*rows inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "*rows outputs"]:
    """Multiplies every row by `kernel`, in one matrix product."""
    return product(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], kernel.shape[1])


class Widening(nnx.Module):
    """Brings item embeddings to a network's width. It has no weights if they have that already."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.dense = nnx.data(Dense(inputs, outputs, rngs) if inputs != outputs else None)

    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        return x if self.dense is None else self.dense(x)


class Embed(nnx.Module):
    def __init__(self, count: int, width: int, rngs: nnx.Rngs, scale: float = 1.0) -> None:
        self.embedding = nnx.Param(scale * jax.random.normal(rngs.params(), (count, width)))


class RMSNorm(nnx.Module):
    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(jnp.ones(width))

    def __call__(self, x: Float[Array, "*rows E"]) -> Float[Array, "*rows E"]:
        return (unit_rms(x) * self.scale[...]).astype(x.dtype)


def unit_rms(x: Float[Array, "*rows E"]) -> Float[Array, "*rows E"]:
    """Scales each row to a root mean square of 1, in float32."""
    wide = x.astype(jnp.float32)
    return wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)


class Mlp(nnx.Module):
    def __init__(self, config: PolicyConfig, rngs: nnx.Rngs) -> None:
        self.wi = Dense(config.width, config.mlp_width, rngs)
        self.wo = Dense(config.mlp_width, config.width, rngs)

    def __call__(self, x: Float[Array, "B *rows E"], drop: Dropout) -> Float[Array, "B *rows E"]:
        return self.wo(drop(jax.nn.relu(self.wi(x))))


class RelativePositionBias(nnx.Module):
    def __init__(self, heads: int, bidirectional: bool, rngs: nnx.Rngs) -> None:
        init = nnx.initializers.variance_scaling(1.0, "fan_avg", "uniform")
        self.rel_embedding = nnx.Param(init(rngs.params(), (heads, RELATIVE_BUCKETS)))
        self.bidirectional = bidirectional

    def __call__(self, length: int) -> Float[Array, "H length length"]:
        ahead = np.arange(length)[None, :] - np.arange(length)[:, None]
        buckets = RELATIVE_BUCKETS // 2 if self.bidirectional else RELATIVE_BUCKETS
        distance = np.abs(ahead) if self.bidirectional else np.maximum(-ahead, 0)
        # Half the buckets hold one distance each; the rest widen logarithmically.
        exact = buckets // 2
        growth = np.log(np.maximum(distance, 1) / exact) / np.log(RELATIVE_MAX_DISTANCE / exact)
        far = np.minimum(exact + (growth * (buckets - exact) + 1e-6).astype(int), buckets - 1)
        bucket = np.where(distance < exact, distance, far)
        if self.bidirectional:
            bucket += buckets * (ahead > 0)
        return self.rel_embedding[...][:, bucket]


def scores(queries: Float[Array, "B R E"], keys: Float[Array, "B X E"]) -> Float[Array, "B R X"]:
    if queries.shape[1] == 1:  # The other order would first transpose the keys.
        return product(keys, queries.mT, jnp.float32).mT
    return product(queries, keys.mT, jnp.float32)


class KeysValues(NamedTuple):
    keys: Float[Array, "*batch H K D"]
    values: Float[Array, "*batch H K D"]


class Attention(nnx.Module):
    def __init__(self, config: PolicyConfig, rngs: nnx.Rngs) -> None:
        inner = config.heads * config.head_width
        # T5 has no 1 / sqrt(D) in attention: it is folded into the query's initial scale.
        self.query = Dense(config.width, inner, rngs, scale=config.head_width**-0.5)
        self.key = Dense(config.width, inner, rngs)
        self.value = Dense(config.width, inner, rngs)
        self.out = Dense(inner, config.width, rngs)
        self.heads = config.heads

    def keys_values(self, x: Float[Array, "*batch K E"]) -> KeysValues:
        return KeysValues(self._split(self.key(x)), self._split(self.value(x)))

    def __call__(
        self,
        x: Float[Array, "*batch Q E"],
        source: KeysValues,
        bias: Float[Array, "*#batch #H #Q K"],
        drop: Dropout,
    ) -> Float[Array, "*batch Q E"]:
        queries = self._split(self.query(x))
        scores = jnp.einsum("...qd,...kd->...qk", queries, source.keys).astype(jnp.float32)
        weights = drop(jax.nn.softmax(scores + bias).astype(x.dtype))
        mixed = (weights @ source.values).swapaxes(-2, -3)
        return self.out(mixed.reshape(*x.shape[:-1], -1))

    def _split(self, x: Float[Array, "*batch Q HD"]) -> Float[Array, "*batch H Q D"]:
        return x.reshape(*x.shape[:-1], self.heads, -1).swapaxes(-2, -3)
