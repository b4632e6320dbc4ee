"""`PolicySpec`, which makes a network's weights and binds weights to the network."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from flax import nnx, traverse_util
from jaxtyping import Array, Key

from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.kernels.shards import Shards
from recpilot_jax.policy.batch import AnyHistory
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.count_tables import COUNTS, Counts
from recpilot_jax.policy.covisitation import COVISIT_WEIGHT, COVISITS, Covisits
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.networks.registry import built_in_network
from recpilot_jax.policy.networks.traits import Traits
from recpilot_jax.policy.steering import REWARD_VALUES, STEERING, RewardValues, Steering, wide_table
from recpilot_jax.policy.tokens import Tokens

if TYPE_CHECKING:
    from recpilot_jax.policy.networks.base import Network

Params = dict[str, Any]
"""A network's weights, as dicts that are nested and named as its attributes are."""


@dataclasses.dataclass(frozen=True)
class PolicySpec:
    """Everything that defines a policy except its weights. A network is built from one.

    Attributes:
        config: The `PolicyConfig` settings, such as `width`, `history_length` and `options`.
        tokens: The vocabulary, with its `size`, `num_items`, `num_actions` and `first_item`.
        features: The number of `--features` columns.
    """

    config: PolicyConfig
    tokens: Tokens
    opens_with_purchase: bool
    kernels: Kernels = dataclasses.field(default_factory=lambda: Kernels.of(Xla.for_backend()))
    may_end: bool = True
    item_shards: int = 1
    features: int = 0
    attribute_values: int = 0
    """The number of embeddings of item attribute values. They exist only during training."""
    own_network: "type[Network] | None" = None
    """The class of a user's own network. A built-in one is found by its name instead."""

    @property
    def network(self) -> "type[Network]":
        return self.own_network or built_in_network(self.config.network)

    @property
    def traits(self) -> Traits:
        return self.config.traits

    @property
    def shards(self) -> Shards:
        return Shards(self.item_shards, self.tokens.size)

    @property
    def grammar(self) -> Grammar:
        length, enforced = self.config.session_length, self.config.grammar
        return Grammar(self.tokens, length, self.opens_with_purchase, enforced, self.may_end)

    @property
    def dtype(self) -> jnp.dtype:
        """The dtype in which the network should compute. Its weights stay float32."""
        return self.config.arithmetic

    @property
    def product_dtype(self) -> jnp.dtype:
        """The dtype in which kernels may multiply by the item table, which `auto` can narrow."""
        draw, dtype = self.kernels.draw, self.dtype
        is_free = self.config.dtype == "auto" and draw == self.kernels.log_probs
        return draw.product_dtype(self.tokens.size, dtype) if is_free else dtype

    def init(self, key: Key[Array, ""]) -> Params:
        return _as_params(self.network(self, nnx.Rngs(key)))

    def shapes(self) -> Params:
        """Returns the shapes and dtypes of the weights, without making them."""
        return _as_params(_abstract_network(self))

    def bind(self, params: Params, row_of: Callable[[Array], Array] | None = None) -> Any:
        """Returns the network with these weights, and any counts and steering.

        With `row_of`, which maps a token to its row, the item table may hold only some embeddings.
        """
        structure, state = nnx.split(_abstract_network(self))
        flat = traverse_util.flatten_dict(params)
        weights = {path: flat[*map(str, path)] for path, _ in nnx.to_flat_state(state)}
        network = nnx.merge(structure, traverse_util.unflatten_dict(weights))
        network.row_of = row_of
        if COVISITS in params:
            network.covisits = Covisits(params[COVISITS], params[COVISIT_WEIGHT])
        if COUNTS in params:
            network.counts = Counts(**params[COUNTS])
        if STEERING in params:
            rewards = RewardValues(**params[REWARD_VALUES])
            table = wide_table(network.table, rewards, self.shards, self.dtype)
            network.steering = Steering(params[STEERING], rewards, table)
        return network

    def empty_history(self, rows: int) -> AnyHistory:
        return self.traits.empty_history(rows, self.config.history_length, self.features)


@functools.cache
def _abstract_network(spec: PolicySpec) -> "Network":
    return nnx.eval_shape(lambda: spec.network(spec, nnx.Rngs(0)))


def _as_params(network: "Network") -> Params:
    """Returns a network's weights. A list's indices become text, as stored keys must be."""
    flat = traverse_util.flatten_dict(nnx.to_pure_dict(nnx.state(network)))
    return traverse_util.unflatten_dict({tuple(map(str, path)): x for path, x in flat.items()})
