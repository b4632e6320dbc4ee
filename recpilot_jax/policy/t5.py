"""T5X's encoder and decoder stacks. All sessions sampled for a history share its encoding."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.head import MASKED
from recpilot_jax.kernels.rows import pad_to
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.layers import (
    Attention,
    Dropout,
    KeysValues,
    Mlp,
    RelativePositionBias,
    RMSNorm,
)

Cache = tuple[KeysValues, ...]
"""The attention keys and values of each decoder layer."""


def _padding_bias(present: Bool[Array, "B L"]) -> Float[Array, "B 1 1 L"]:
    return jnp.where(present, 0.0, MASKED)[:, None, None]


class EncoderLayer(nnx.Module):
    def __init__(self, config: PolicyConfig, rngs: nnx.Rngs) -> None:
        self.pre_attention_layer_norm = RMSNorm(config.width)
        self.attention = Attention(config, rngs)
        self.pre_mlp_layer_norm = RMSNorm(config.width)
        self.mlp = Mlp(config, rngs)

    def __call__(
        self, x: Float[Array, "B L E"], bias: Float[Array, "B H L L"], drop: Dropout
    ) -> Float[Array, "B L E"]:
        y = self.pre_attention_layer_norm(x)
        x += drop(self.attention(y, self.attention.keys_values(y), bias, drop))
        return x + drop(self.mlp(self.pre_mlp_layer_norm(x), drop))


class Encoder(nnx.Module):
    def __init__(self, config: PolicyConfig, rngs: nnx.Rngs) -> None:
        self.relpos_bias = RelativePositionBias(config.heads, True, rngs)
        self.depth = config.encoder_layers
        for i in range(self.depth):
            setattr(self, f"layers_{i}", EncoderLayer(config, rngs))
        self.encoder_norm = RMSNorm(config.width)

    def __call__(
        self, x: Float[Array, "B L E"], present: Bool[Array, "B L"], drop: Dropout
    ) -> Float[Array, "B L E"]:
        bias = self.relpos_bias(x.shape[1]) + _padding_bias(present)
        x = drop(x)
        for i in range(self.depth):
            x = getattr(self, f"layers_{i}")(x, bias, drop)
        return drop(self.encoder_norm(x))


class LocalEncoder(nnx.Module):
    """A causal encoder in which each event attends to its user's last `encoder_slots` events."""

    def __init__(self, config: PolicyConfig, rngs: nnx.Rngs) -> None:
        self.relpos_bias = RelativePositionBias(config.heads, False, rngs)
        self.depth, self.window = config.encoder_layers, config.encoder_slots
        for i in range(self.depth):
            setattr(self, f"layers_{i}", EncoderLayer(config, rngs))
        self.encoder_norm = RMSNorm(config.width)

    def __call__(
        self, x: Float[Array, "B L E"], reach: Int[Array, "B L"], drop: Dropout
    ) -> Float[Array, "B L E"]:
        """Encodes packed sequences. `reach` is how many earlier positions have the same user.

        A sequence is cut into blocks of one window. Each attends to itself and the one before.
        """
        (rows, length, width), window = x.shape, self.window
        reach = pad_to(jnp.minimum(reach, window - 1), window, 1).reshape(rows, -1, 1, window, 1)
        back = window + jnp.arange(window)[:, None] - jnp.arange(2 * window)
        bias = self.relpos_bias(2 * window)[:, window:]
        bias = jnp.where((back >= 0) & (back <= reach), bias, MASKED)
        x = pad_to(drop(x), window, 1).reshape(rows, -1, window, width)
        for i in range(self.depth):
            layer = getattr(self, f"layers_{i}")
            y = layer.pre_attention_layer_norm(x)
            two_blocks = jax.tree.map(
                lambda own: jnp.concatenate([jnp.roll(own, 1, 1), own], -2),
                layer.attention.keys_values(y),
            )
            x += drop(layer.attention(y, two_blocks, bias, Dropout()))
            x += drop(layer.mlp(layer.pre_mlp_layer_norm(x), Dropout()))
        return self.encoder_norm(x).reshape(rows, -1, width)[:, :length]


class DecoderLayer(nnx.Module):
    def __init__(self, config: PolicyConfig, rngs: nnx.Rngs) -> None:
        self.pre_self_attention_layer_norm = RMSNorm(config.width)
        self.self_attention = Attention(config, rngs)
        self.pre_cross_attention_layer_norm = RMSNorm(config.width)
        self.encoder_decoder_attention = Attention(config, rngs)
        self.pre_mlp_layer_norm = RMSNorm(config.width)
        self.mlp = Mlp(config, rngs)

    def __call__(
        self,
        x: Float[Array, "B G T E"],
        causal_bias: Float[Array, "H T K"],
        history: KeysValues,
        history_bias: Float[Array, "B 1 1 L"],
        drop: Dropout,
        cache: KeysValues | None = None,
        position: Int[Array, ""] | int = 0,
    ) -> tuple[Float[Array, "B G T E"], KeysValues]:
        y = self.pre_self_attention_layer_norm(x)
        own = self.self_attention.keys_values(y)
        if cache is not None:
            own = jax.tree.map(
                lambda old, new: lax.dynamic_update_slice_in_dim(old, new, position, 3), cache, own
            )
        x += drop(self.self_attention(y, own, causal_bias, drop))
        # The group's positions become one long query, so the history's keys are never repeated.
        y = self.pre_cross_attention_layer_norm(x).reshape(len(x), -1, x.shape[-1])
        x += drop(self.encoder_decoder_attention(y, history, history_bias, drop).reshape(x.shape))
        return x + drop(self.mlp(self.pre_mlp_layer_norm(x), drop)), own


class Decoder(nnx.Module):
    def __init__(self, config: PolicyConfig, rngs: nnx.Rngs) -> None:
        self.relpos_bias = RelativePositionBias(config.heads, False, rngs)
        self.depth = config.decoder_layers
        for i in range(self.depth):
            setattr(self, f"layers_{i}", DecoderLayer(config, rngs))
        self.decoder_norm = RMSNorm(config.width)

    def read(self, encoded: Float[Array, "B L E"]) -> Cache:
        """Returns each layer's cross-attention keys and values for the encoder's output."""
        return tuple(layer.encoder_decoder_attention.keys_values(encoded) for layer in self._layers)

    def __call__(
        self, x: Float[Array, "B G T E"], history: Cache, present: Bool[Array, "B L"], drop: Dropout
    ) -> Float[Array, "B G T E"]:
        bias = self._causal_bias(x.shape[2])
        x = drop(x)
        for layer, source in zip(self._layers, history, strict=True):
            x, _ = layer(x, bias, source, _padding_bias(present), drop)
        return drop(self.decoder_norm(x))

    def step(
        self,
        x: Float[Array, "B G 1 E"],
        history: Cache,
        present: Bool[Array, "B L"],
        cache: Cache,
        position: Int[Array, ""],
    ) -> tuple[Float[Array, "B G 1 E"], Cache]:
        """Decodes one position, given the self-attention cache of the positions before it."""
        bias = lax.dynamic_slice_in_dim(self._causal_bias(cache[0].keys.shape[3]), position, 1, 1)
        updated = []
        for layer, source, own in zip(self._layers, history, cache, strict=True):
            x, own = layer(x, bias, source, _padding_bias(present), Dropout(), own, position)
            updated.append(own)
        return self.decoder_norm(x), tuple(updated)

    @property
    def _layers(self) -> list[DecoderLayer]:
        return [getattr(self, f"layers_{i}") for i in range(self.depth)]

    def _causal_bias(self, length: int) -> Float[Array, "H length length"]:
        return jnp.where(jnp.tri(length, dtype=bool), self.relpos_bias(length), MASKED)
