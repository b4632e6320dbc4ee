"""GRU4Rec (Hidasi et al., 2016) as a `Network`, with tied embeddings and a sampled softmax."""

import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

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


class Gru4Rec(Network):
    """One GRU layer over item ids, whose state after a user's last event scores every item."""

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        super().__init__(spec, rngs, embedding_scale=0.1)
        width = spec.config.width
        self.cell = nnx.GRUCell(width, width, dtype=spec.dtype, rngs=rngs)
        self.output = nnx.Linear(width, width, dtype=spec.dtype, rngs=rngs)

    def states(self, history: OrderedHistory, dropout: Dropout) -> Float[Array, "B L E"]:
        """Returns the state after each event. It starts afresh at each user of a packed row."""
        items = dropout(self.embed(jnp.asarray(history.tokens)))
        goes_on = history.user_start() < jnp.arange(items.shape[1])

        def step(state: Float[Array, "B E"], event: tuple[Array, Array]) -> tuple[Array, Array]:
            return self.cell(state * event[1][:, None], event[0])

        _, states = lax.scan(step, 0 * items[:, 0], (items.swapaxes(0, 1), goes_on.T))
        return self.output(dropout(states.swapaxes(0, 1)))

    def supervised_loss(self, batch: PackedBatch, inputs: LossInputs) -> Losses:
        states = self.states(batch.history, inputs.dropout)
        return Losses(purchase=self.sampled_softmax_loss(states, batch, inputs.negatives))

    def list_head(self, history: OrderedHistory) -> Head:
        return self.dot_product_head(history.at_last_event(self.states(history, Dropout())))
