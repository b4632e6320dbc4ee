"""SASRec (Kang and McAuley, 2018): self-attention over item ids, trained by sampled softmax.

This file imports only public names, so a copy of it can start a network of your own.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from recpilot_jax.networks import (
    Dropout,
    Head,
    Losses,
    LossInputs,
    Network,
    OrderedHistory,
    PackedBatch,
    PolicySpec,
)

EMBEDDING_SCALE = 0.02


class Block(nnx.Module):
    """One transformer layer: self-attention and an MLP, each after a layer norm."""

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        config, dtype = spec.config, spec.dtype
        self.attention_norm = nnx.LayerNorm(config.width, dtype=dtype, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(
            config.heads,
            config.width,
            config.heads * config.head_width,
            dtype=dtype,
            decode=False,
            rngs=rngs,
        )
        self.mlp_norm = nnx.LayerNorm(config.width, dtype=dtype, rngs=rngs)
        self.mlp_in = nnx.Linear(config.width, config.mlp_width, dtype=dtype, rngs=rngs)
        self.mlp_out = nnx.Linear(config.mlp_width, config.width, dtype=dtype, rngs=rngs)

    def __call__(
        self, x: Float[Array, "B L E"], mask: Bool[Array, "B 1 L L"], dropout: Dropout
    ) -> Float[Array, "B L E"]:
        x += dropout(self.attention(self.attention_norm(x), mask=mask))
        hidden = dropout(jax.nn.relu(self.mlp_in(self.mlp_norm(x))))
        return x + dropout(self.mlp_out(hidden))


class SasRec(Network):
    """A causal transformer whose state after a user's last event scores every item.

    It reads item ids and their order, and no actions, times or attributes.
    """

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        super().__init__(spec, rngs, EMBEDDING_SCALE)
        config = spec.config
        self.positions = nnx.Embed(
            config.history_length,
            config.width,
            dtype=spec.dtype,
            embedding_init=nnx.initializers.normal(EMBEDDING_SCALE),
            rngs=rngs,
        )
        self.blocks = nnx.List([Block(spec, rngs) for _ in range(config.encoder_layers)])
        self.norm = nnx.LayerNorm(config.width, dtype=spec.dtype, rngs=rngs)

    @classmethod
    def attention_window(cls, spec: PolicySpec) -> int:
        return spec.config.history_length

    def states(self, history: OrderedHistory, dropout: Dropout) -> Float[Array, "B L E"]:
        """Returns the state after each event, which has read only its own user's past.

        A packed sequence holds several users, so positions and attention start again at each.
        """
        place, start = jnp.arange(history.tokens.shape[1]), history.user_start()
        mask = (place <= place[:, None]) & (place >= start[..., None])
        items = self.embed(jnp.asarray(history.tokens)) * self.spec.config.width**0.5
        x = dropout(items + self.positions(place - start))
        for block in self.blocks:
            x = block(x, mask[:, None], dropout)
        return self.norm(x)

    def supervised_loss(self, batch: PackedBatch, inputs: LossInputs) -> Losses:
        states = self.states(batch.history, inputs.dropout)
        return Losses(purchase=self.sampled_softmax_loss(states, batch, inputs.negatives))

    def list_head(self, history: OrderedHistory) -> Head:
        return self.dot_product_head(history.at_last_event(self.states(history, Dropout())))
