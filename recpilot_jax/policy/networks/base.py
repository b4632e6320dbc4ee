"""`Network`, the interface through which training, testing and export use any network."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.errors import require
from recpilot_jax.kernels.head import MASKED, Head
from recpilot_jax.policy.batch import PackedBatch, at_places
from recpilot_jax.policy.count_tables import Counts
from recpilot_jax.policy.covisitation import Covisits
from recpilot_jax.policy.layers import Dropout, Embed
from recpilot_jax.policy.losses import Losses, Mean
from recpilot_jax.policy.networks.traits import Traits
from recpilot_jax.policy.sampled_softmax import Negatives
from recpilot_jax.policy.sampled_table import SampledTable
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.steering import Steering
from recpilot_jax.policy.tokens import UNKNOWN


class LossInputs(NamedTuple):
    """What a supervised step gives to a network's loss, besides the batch.

    Attributes:
        dropout: Applies dropout at the rate `PolicyConfig.dropout`, as in `x = dropout(x)`.
        negatives: The step's sampled negative items. Only packed batches have any.
        browsing_weight: The weight of a session that buys nothing. A packed batch already has
            it in the weights of its targets.
        query_share: The share of positions at which to predict. It is 1 for a network of your own.
    """

    dropout: Dropout
    negatives: Negatives
    browsing_weight: float
    query_share: float = 1.0


class Network(nnx.Module):
    """A Flax module that scores items against one table of embeddings.

    A subclass makes its layers in `__init__`, and implements `supervised_loss` and `list_head`.
    It reads the table only through `embed`, so that the table can be sharded over a mesh.

    Args:
        spec: The settings and the vocabulary. They are kept as `self.spec`.
        rngs: The random keys for the initial weights.
        embedding_scale: The standard deviation of the initial item embeddings.
    """

    traits: ClassVar[Traits] = Traits()
    """What the network reads and what it can do."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Gin settings, by name, that apply to this network unless the user gives others."""
    decoder_weights: ClassVar[tuple[str, ...]] = ()
    """The names of the layers that only generate sessions, and cannot change the item ranking.

    With `GrpoConfig.decoder_only`, GRPO trains these alone.
    """

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs, embedding_scale: float = 1.0) -> None:
        self.spec = spec
        width = spec.config.table_width
        self.token_embedder = Embed(spec.tokens.size, width, rngs, embedding_scale)
        if spec.attribute_values:
            self.attributes = Embed(spec.attribute_values, width, nnx.Rngs(0), 0)
        # `PolicySpec.bind` sets the first four of these, and GRPO the last.
        self.row_of: Callable[[Array], Array] | None = None
        self.covisits: Covisits | None = nnx.data(None)
        self.counts: Counts | None = nnx.data(None)
        self.steering: Steering | None = nnx.data(None)
        self.sampled_table: SampledTable | None = nnx.data(None)

    @abc.abstractmethod
    def supervised_loss(self, batch: Any, inputs: LossInputs) -> Losses:
        """Returns the losses of one batch, which supervised training minimises.

        Args:
            batch: A `PackedBatch` if the network reads a clickstream, and otherwise a `Batch`.
            inputs: The step's dropout and sampled negatives.
        """

    @abc.abstractmethod
    def list_head(self, history: Any) -> Head:
        """Returns the distribution over what each user will buy, from which their list is made.

        Args:
            history: One user in each row, oldest event first and padded on the right.
        """

    def embed(self, tokens: Int[Array, "B *rest"]) -> Float[Array, "B *rest E"]:
        """Returns the embeddings of some tokens. All rare items share one embedding.

        Args:
            tokens: Tokens from the batch's histories, or the step's negatives.
        """
        table, dtype = self.token_embedder.embedding[...], self.spec.dtype
        known = jnp.where(tokens < self.spec.tokens.size, tokens, UNKNOWN)
        if self.row_of:
            return table[self.row_of(known)].astype(dtype)
        return self.spec.shards.take(table, known, dtype)

    def sampled_softmax_loss(
        self, states: Float[Array, "B L E"], batch: PackedBatch, negatives: Negatives
    ) -> Mean:
        """Returns a batch's cross-entropy, by a sampled softmax with logQ correction.

        Args:
            states: The state after each position. Its product with an embedding is a logit.
            batch: The packed batch, whose `pairs` say which item each position should predict.
            negatives: The step's sampled items.
        """
        wanted = *batch.history.tokens.shape, self.spec.config.width
        require(
            states.shape == wanted, f"The states must have the shape {wanted}, not {states.shape}."
        )
        states = states.astype(self.spec.dtype)
        query, target, weight = map(jnp.asarray, batch.pairs)
        items = at_places(jnp.asarray(batch.history.tokens), target)
        logit = (at_places(states, query) * self.embed(items)).sum(-1, dtype=jnp.float32)
        mass = negatives.log_mass(states, self.embed(negatives.tokens[None])[0])
        normaliser = negatives.normaliser(at_places(mass, query), logit, items)
        return Mean.of(normaliser - logit, weight * (items < self.spec.tokens.size))

    def dot_product_head(
        self,
        states: Float[Array, "B E"],
        items: Int[Array, "B X"] | None = None,
        logits: Float[Array, "B X"] | None = None,
    ) -> Head:
        """Returns a head in which an item's logit is the product of a state and its embedding.

        Args:
            states: One state for each user.
            items: Distinct tokens whose logits are given in `logits` instead. -1 is an unused slot.
            logits: The logits of those tokens.
        """
        specials = jnp.tile(jnp.arange(self.spec.tokens.first_item), (len(states), 1))
        closed = jnp.full(specials.shape, MASKED)
        if items is not None and logits is not None:
            specials = jnp.concatenate([specials, items], 1)
            closed = jnp.concatenate([closed, jnp.where(items < 0, MASKED, logits)], 1)
        is_open: Bool[Array, "B 1"] = jnp.ones((len(states), 1), bool)
        hidden, table = states[:, None].astype(self.spec.dtype), self.token_embedder.embedding[...]
        return Head(hidden, table, is_open, specials, closed[:, None], self.spec.shards)

    @classmethod
    def attention_window(cls, spec: PolicySpec) -> int:
        """Returns the most events that the encoder attends to from one, which MFU counts.

        Args:
            spec: The network's settings.
        """
        return 0

    @classmethod
    def for_seen_features(
        cls, weights: dict[str, np.ndarray], features: Float[np.ndarray, "steps C"], seed: int
    ) -> dict[str, np.ndarray]:
        """Returns any initial weights that depend on the `--features` values of the training data.

        Args:
            weights: The initial weights, by names such as `token_embedder/embedding`.
            features: The values of each training step, as `OrderedHistory.features` holds them.
            seed: The run's seed.
        """
        return {}

    @property
    def table(self) -> Float[Array, "V E"]:
        """The item embedding table, with any columns that steering by custom rewards appends."""
        return self.steering.table if self.steering else self.token_embedder.embedding[...]
