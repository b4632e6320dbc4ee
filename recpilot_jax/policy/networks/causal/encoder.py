"""The causal encoder, which reads a user's events in order and predicts purchases after each."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.policy.batch import FEATURE_ROWS, OrderedHistory
from recpilot_jax.policy.item_rows import DIRECTION, POPULARITY, STATISTICS
from recpilot_jax.policy.layers import Dense, Dropout, Embed, Mlp, RMSNorm, Widening, projected
from recpilot_jax.policy.networks.causal.full_encoder import FullEncoder
from recpilot_jax.policy.networks.causal.purchase_head import (
    COPY_WIDTH,
    Gaps,
    PastTerms,
    Predictions,
    Queries,
    QueryTerms,
    Steps,
    predictions,
)
from recpilot_jax.policy.networks.causal.step_features import (
    step_feature_count,
    step_features,
)
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.t5 import LocalEncoder

HOURS, WEEKDAYS = 24, 7
FEATURE_GAIN = 4.0
"""The embeddings of context features are multiplied by this, to learn within a short run."""
_CALENDAR_ROWS = HOURS + WEEKDAYS


class CausalEncoder(nnx.Module):
    """T5's encoder with a causal mask, its input layers, and the head that predicts purchases.

    The attributes' names are those of the stored weights. The `question_` layers encode a request's
    context, and the `taste_` layers weigh the means of the history's embeddings.
    """

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        config, tokens, features = spec.config, spec.tokens, spec.features
        self.tokens, self.hyper, of_items = tokens, config.hyper, config.table_width
        width, gaps, means = config.width, len(Gaps._fields), len(self.hyper.pooling_decays)
        self.step_in = Dense(step_feature_count(tokens, self.hyper) + STATISTICS + 1, width, rngs)
        self.step_mid = Dense(width, width, rngs)
        self.context = Embed(_CALENDAR_ROWS + features * FEATURE_ROWS, width, rngs, scale=0)
        self.row_scale = nnx.Param(jnp.ones(of_items))
        self.row_in, is_full = Widening(of_items, width, rngs), config.attention == "full"
        self.stack = FullEncoder(spec, rngs) if is_full else LocalEncoder(config, rngs)
        self.question_in = Dense(3, width, rngs, scale=0.3)
        self.now = Embed(_CALENDAR_ROWS, width, rngs, scale=0)
        self.question_mlp = Mlp(config, rngs)
        self.question_norm = RMSNorm(width)
        self.row_query = Dense(width, of_items, rngs, scale=0.1)
        self.taste_weight = Dense(width, means, rngs, scale=0.1)
        self.taste_gate = Dense(width, means, rngs, scale=0.1)
        self.copy_query = Dense(width, COPY_WIDTH + 1 + gaps, rngs, scale=0.1)
        self.copy_key = Dense(width, COPY_WIDTH + 1 + gaps, rngs, scale=0.1)

    def steps(
        self,
        history: OrderedHistory,
        rows: Float[Array, "B L E"],
        is_rare: Bool[Array, "B L"],
        drop: Dropout,
    ) -> Steps:
        counts = step_features(history, self.tokens, self.hyper)
        of_item = jnp.concatenate([rows[..., -STATISTICS:], is_rare[..., None]], -1)
        inputs = jnp.concatenate([counts.features, of_item * counts.is_item[..., None]], -1)
        x = self.step_in(inputs.astype(rows.dtype)) + self._context(history, drop).astype(
            rows.dtype
        )
        x = jax.nn.relu(x)
        codes = x + jax.nn.relu(self.step_mid(x))
        return Steps(jnp.asarray(history.tokens), jnp.asarray(history.age), counts, rows, codes)

    def _context(self, history: OrderedHistory, drop: Dropout) -> Float[Array, "B L E"]:
        """Sums the embeddings of each event's hour, weekday and context features, where known."""
        table, features = self.context.embedding[...], jnp.asarray(history.features)
        is_shown = ~drop.some(self.hyper.missing_share, (len(features), 1, 2 + features.shape[-1]))
        calendar = jnp.stack([history.hour, history.weekday], -1) * is_shown[..., :2]
        total = _calendar_rows(table[:_CALENDAR_ROWS], calendar)
        below = jnp.floor(features)
        rows = _CALENDAR_ROWS + FEATURE_ROWS * jnp.arange(features.shape[-1]) + below.astype(int)
        for row, share in ((rows, 1 - features + below), (rows + 1, features - below)):
            weights = FEATURE_GAIN * share * (features > 0) * is_shown[..., 2:]
            total += (table.at[row].get(mode="clip") * weights[..., None]).sum(-2)
        return total

    def inputs(self, steps: Steps) -> Float[Array, "B L E"]:
        rows = self.row_scale[...].astype(steps.rows.dtype) * steps.rows
        return 0.5 * steps.codes + self.row_in(rows)

    def predict(
        self, steps: Steps, states: Float[Array, "B Q E"], queries: Queries, drop: Dropout
    ) -> Predictions:
        """Predicts what is bought after each position in `queries`, from the encoder's `states`."""
        return predictions(*self.terms(steps, states, queries, drop), self.hyper)

    def terms(
        self, steps: Steps, states: Float[Array, "B Q E"], queries: Queries, drop: Dropout
    ) -> tuple[PastTerms, QueryTerms]:
        """Applies the purchase head's layers to each event, and to each prediction's state."""
        dtype, wait = states.dtype, queries.now[..., 0]
        request = jnp.stack([queries.in_session, wait > 0, 0.5 * jnp.log(jnp.maximum(wait, 1))], -1)
        x = states + self.question_in(request.astype(dtype))
        x += _calendar_rows(self.now.embedding[...], queries.now[..., 1:]).astype(dtype)
        x = self.question_norm(x + drop(self.question_mlp(x, Dropout())))

        importance = jax.nn.softplus(self.taste_weight(steps.codes))
        directions = jnp.pad(drop(steps.rows[..., DIRECTION]), ((0, 0), (0, 0), (0, STATISTICS)))
        weighed = directions.at[..., POPULARITY].set(1)  # That column sums the weights.
        pooled = tuple(weighed * own[..., None] for own in jnp.unstack(importance, axis=-1))
        own_hidden = 0.5 * directions.shape[-1] ** -0.5 * self.row_query(x)
        return (
            PastTerms(steps, pooled, self.copy_key(steps.codes)),
            QueryTerms(queries, 1 + self.taste_gate(x), own_hidden, self.copy_query(x)),
        )


def _calendar_rows(
    table: Float[Array, "rows E"], calendar: Int[Array, "B L 2"]
) -> Float[Array, "B L E"]:
    """Sums the embeddings of an hour and a weekday, each counted from 1. A 0 adds nothing."""
    hour, weekday = calendar[..., :1], calendar[..., 1:]
    chosen = [hour == 1 + jnp.arange(HOURS), weekday == 1 + jnp.arange(WEEKDAYS)]
    return projected(jnp.concatenate(chosen, -1).astype(table.dtype), table)
