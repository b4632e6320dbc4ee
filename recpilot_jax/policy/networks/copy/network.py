"""The copy network, which reads a history as a set of items, each with counts that describe it."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import MASKED
from recpilot_jax.policy.batch import Batch, History
from recpilot_jax.policy.item_rows import POPULARITY, STATISTICS
from recpilot_jax.policy.layers import Dense, Dropout, scores
from recpilot_jax.policy.losses import Losses, purchase_loss
from recpilot_jax.policy.networks.base import LossInputs
from recpilot_jax.policy.networks.copy.history_features import feature_count, history_features
from recpilot_jax.policy.networks.copy_head import CopyHead, CopyingNetwork, Slots
from recpilot_jax.policy.networks.encoder_decoder import Encoding
from recpilot_jax.policy.networks.traits import BUILT_IN
from recpilot_jax.policy.sampling import session_loss
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.t5 import Encoder
from recpilot_jax.policy.tokens import PAD, UNKNOWN


class CopyNetwork(CopyingNetwork):
    """A T5 whose encoder has one position for each of a history's most frequent, recent items."""

    traits = BUILT_IN["copy"]
    defaults: ClassVar[dict[str, Any]] = {
        "PolicyConfig.dropout": 0.0,
        "PolicyConfig.memory_slots": 128,
        "SupervisedConfig.learning_rate": 5e-3,
        "SupervisedConfig.weight_decay": 0.01,
        "SupervisedConfig.table_epsilon": 1e-3,
        "SupervisedConfig.adam_b2": 0.999,
        "GrpoConfig.learning_rate": 1e-3,
        "GrpoConfig.kl_weight": 0.04,
        "GrpoConfig.process_weight": 1.0,
        "GrpoConfig.length_weight": 1.0,
        "GrpoConfig.distinct_weight": 0.0,
        "GrpoConfig.mean_length_weight": 0.0,
        "GrpoConfig.scales_advantages": True,
        "GrpoConfig.decoder_only": False,
        "GrpoConfig.own_weight": 1.0,
        "GrpoConfig.basket_weight": 0.0,
    }

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        super().__init__(spec, rngs)
        width, actions = spec.config.width, spec.tokens.num_actions
        # A slot also reads whether its item is rare, and a constant.
        self.slot_in = Dense(feature_count(actions) + STATISTICS + 2, width, rngs)
        self.slot_mid = Dense(width, width, rngs)
        self.make_heads(CopyHead(spec, rngs, pools_slots=True), rngs)

    def make_encoder(self, rngs: nnx.Rngs) -> None:
        self.encoder = Encoder(self.spec.config, rngs)

    def encode(self, history: Any, drop: Dropout | None = None) -> Encoding:
        drop = drop or Dropout()
        slots, read = self._slots(history, drop), slice(self.spec.config.encoder_slots)
        x, present = slots.keys[:, read] + 0.3 * slots.rows[:, read], slots.ids[:, read] >= 0
        return Encoding(present, self.decoder.read(self.encoder(x, present, drop)), slots)

    def _slots(self, history: History, drop: Dropout) -> Slots:
        config, vocabulary = self.spec.config, self.spec.tokens
        tokens, features = history_features(history, config.memory_slots, vocabulary.num_actions)
        rare = self.shown_as_rare(tokens, drop)
        rows = self.embed(jnp.where(rare, UNKNOWN, tokens))
        flags = jnp.stack([rare, jnp.ones(rare.shape)], -1)
        of_item = jnp.concatenate([rows[..., -STATISTICS:], flags], -1)
        x = self.slot_in(jnp.concatenate([features, of_item], -1).astype(rows.dtype))
        x = jax.nn.gelu(x)
        keys = x + jax.nn.gelu(self.slot_mid(x))
        return Slots(jnp.where(tokens == PAD, -1, tokens), rows, keys)

    def item_logits(
        self, encoding: Encoding, states: Float[Array, "B R E"]
    ) -> tuple[Float[Array, "B R E"], Int[Array, "B X"], Float[Array, "B R X"]]:
        """Returns a user vector (at first item-kNN times popularity), and seen items and logits."""
        slots, head = encoding.extra, self.copy_head
        width, present = states.shape[-1], slots.ids[:, None] >= 0
        by_rank = -jnp.log(2.0 + jnp.arange(slots.ids.shape[1]))
        attention = scores(head.taste_query(states), slots.keys) + by_rank
        weights = jax.nn.softmax(jnp.where(present, attention, MASKED)) * present
        pooled = (weights.astype(states.dtype) @ slots.rows) * (8 / width)
        query = (1 + head.gates(states)[..., :1]) * pooled.at[..., POPULARITY].set(0)
        query = (query + 0.3 * head.row_query(states)).at[..., POPULARITY].add(1)
        return query, slots.ids, slots.rows[:, None, :, POPULARITY] + head.slot_terms(states, slots)

    def supervised_loss(self, batch: Batch, inputs: LossInputs) -> Losses:
        drop = inputs.dropout
        encoding = self.encode(batch.history, drop)
        session = session_loss(self, encoding, batch, drop)
        head = self.purchase_head(encoding, drop)
        return Losses(purchase_loss(self.spec, head, batch, 0.0, inputs.browsing_weight), session)
