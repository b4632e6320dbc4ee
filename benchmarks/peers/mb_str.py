"""MB-STR (Yuan et al., 2022) as a `Network`: a masked-item transformer with weights per action.

Its attention has a bilinear form and a relative position bias for each pair of actions, and its
projections and MLPs belong to an action. Its head mixes shared experts with the action's own.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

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
from recpilot_jax.policy.batch import Pairs
from recpilot_jax.policy.layers import RelativePositionBias
from recpilot_jax.policy.tokens import FIRST_ACTION

MASKED_SHARE, SCALE, EXPERTS = 0.2, 0.02, 2
Actions = Float[Array, "B L A"]
"""Each position's action, one-hot."""


class ByAction(nnx.Module):
    """A linear layer with its own weights for each action."""

    def __init__(self, actions: int, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(SCALE * rngs.normal((inputs, actions, outputs)))

    def __call__(self, x: Float[Array, "B L I"], actions: Actions) -> Float[Array, "B L O"]:
        return (jnp.tensordot(x, self.kernel[...], 1) * actions[..., None]).sum(2)


class Layer(nnx.Module):
    def __init__(self, spec: PolicySpec, actions: int, rngs: nnx.Rngs) -> None:
        config, width = spec.config, spec.config.width
        self.heads, head = config.heads, config.head_width
        self.projections = ByAction(actions, width, 3 * self.heads * head, rngs)
        identity = jnp.tile(jnp.eye(head), (actions, actions, self.heads, 1, 1))
        self.bilinear = nnx.Param(identity)
        self.positions = RelativePositionBias(actions * actions * self.heads, True, rngs)
        self.mlp_in = ByAction(actions, width, config.mlp_width, rngs)
        self.mlp_out = ByAction(actions, config.mlp_width, width, rngs)
        self.norms = nnx.List([nnx.LayerNorm(width, rngs=rngs) for _ in range(2)])

    def __call__(
        self, x: Float[Array, "B L E"], actions: Actions, sees: Bool[Array, "B L L"], drop: Dropout
    ) -> Float[Array, "B L E"]:
        (rows, length, count), heads = actions.shape, self.heads
        projected = self.projections(x, actions).reshape(rows, length, 3, heads, -1)
        queries, keys, values = jnp.moveaxis(projected, 2, 0)
        toward = jnp.einsum("bqhd,bqa,achde->bqhce", queries, actions, self.bilinear[...])
        scores = jnp.einsum("bqhce,bkhe,bkc->bhqk", toward, keys, actions) / keys.shape[-1] ** 0.5
        bias = self.positions(length).reshape(count, count, heads, length, length)
        scores += jnp.einsum("achqk,bqa,bkc->bhqk", bias, actions, actions)
        weights = jax.nn.softmax(jnp.where(sees[:, None], scores, -1e9))
        x = self.norms[0](x + drop(jnp.einsum("bhqk,bkhd->bqhd", weights, values).reshape(x.shape)))
        return self.norms[1](x + drop(self.mlp_out(jax.nn.relu(self.mlp_in(x, actions)), actions)))


class MbStr(Network):
    """Learns to fill in masked items, and ranks by a masked purchase after the last event."""

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        super().__init__(spec, rngs, SCALE)
        width, self.actions = spec.config.width, spec.tokens.first_item - FIRST_ACTION
        self.mask = nnx.Param(SCALE * rngs.normal((width,)))
        self.input_norm, self.head_norm = (nnx.LayerNorm(width, rngs=rngs) for _ in range(2))
        layers = (Layer(spec, self.actions, rngs) for _ in range(spec.config.encoder_layers))
        self.layers = nnx.List(list(layers))
        self.shared_experts = nnx.Linear(width, EXPERTS * width, rngs=rngs)
        self.own_experts = ByAction(self.actions, width, EXPERTS * width, rngs)
        self.gates = ByAction(self.actions, width, 2 * EXPERTS, rngs)

    def states(
        self, history: OrderedHistory, is_masked: Bool[Array, "B L"], drop: Dropout
    ) -> Float[Array, "B L E"]:
        tokens, start = jnp.asarray(history.tokens), history.user_start()
        sees = (start[:, None] == start[..., None]) & ((tokens > 0) | is_masked)[:, None]
        actions = jax.nn.one_hot(history.action, self.actions)
        x = jnp.where(is_masked[..., None], self.mask[...], self.embed(tokens))
        x = drop(self.input_norm(x))
        for layer in self.layers:
            x = layer(x, actions, sees, drop)
        experts = jnp.concatenate([self.shared_experts(x), self.own_experts(x, actions)], -1)
        gates = jax.nn.softmax(self.gates(x, actions))[..., None]
        return x + self.head_norm((gates * experts.reshape(*gates.shape[:3], -1)).sum(2))

    def supervised_loss(self, batch: PackedBatch, inputs: LossInputs) -> Losses:
        tokens: Int[Array, "B L"] = jnp.asarray(batch.history.tokens)
        is_item = tokens >= self.spec.tokens.first_item
        is_masked = inputs.dropout.some(MASKED_SHARE, tokens.shape) & is_item
        # A row's targets are its masked places, of which a few too many are left out.
        places = jnp.argsort(~is_masked, 1)[:, : round(2 * MASKED_SHARE * tokens.shape[1])]
        pairs = Pairs(places, places, jnp.take_along_axis(is_masked, places, 1) * 1.0)
        states = self.states(batch.history, is_masked, inputs.dropout)
        return Losses(
            self.sampled_softmax_loss(states, batch._replace(pairs=pairs), inputs.negatives)
        )

    def list_head(self, history: OrderedHistory) -> Head:
        tokens, action = (jnp.pad(x, ((0, 0), (0, 1))) for x in (history.tokens, history.action))
        is_next = jnp.arange(tokens.shape[1]) == jnp.count_nonzero(tokens, 1)[:, None]
        asked = history._replace(tokens=tokens, action=jnp.where(is_next, self.actions - 1, action))
        states = self.states(asked, is_next, Dropout())
        return self.dot_product_head((states * is_next[..., None]).sum(1))
