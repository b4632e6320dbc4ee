"""The causal encoder, which reads a user's events in order and predicts purchases after each.

A prediction is one softmax. An item that the user has already seen gets a copy logit from its
latest event, in place of its logit from the item table. So the table learns only about new items.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.head import MASKED
from recpilot_jax.policy.batch import FEATURE_ROWS, OrderedHistory, at_places
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.item_rows import DIRECTION, POPULARITY, STATISTICS
from recpilot_jax.policy.layers import Dense, Dropout, Embed, Mlp, RMSNorm, scores
from recpilot_jax.policy.networks.causal.step_features import (
    StepFeatures,
    step_feature_count,
    step_features,
)
from recpilot_jax.policy.t5 import LocalEncoder
from recpilot_jax.policy.tokens import Tokens

HOURS, WEEKDAYS = 24, 7
FEATURE_GAIN = 4.0
"""The embeddings of context features are multiplied by this, to learn within a short run."""
COPY_WIDTH = 16
_CALENDAR_ROWS = HOURS + WEEKDAYS


class Steps(NamedTuple):
    """What the encoder computes for each event of a history on its own, before attention."""

    tokens: Int[Array, "B L"]
    age: Int[Array, "B L"]
    counts: StepFeatures
    rows: Float[Array, "B L E"]
    codes: Float[Array, "B L E"]
    """An encoding of each event's count features and context, without its item's identity."""


class Queries(NamedTuple):
    """The Q points in each history at which to predict purchases, with each request's context."""

    place: Int[Array, "#B Q"]
    """The position of the last event of the history that each prediction may read."""
    in_session: Int[Array, "B Q"]
    now: Int[Array, "B Q 3"]


class Predictions(NamedTuple):
    """The softmax over what will be bought, at each of Q prediction points in a history."""

    hidden: Float[Array, "B Q E"]
    """The vector whose dot product with an unseen item's embedding is that item's logit."""
    is_latest: Bool[Array, "B Q L"]
    """Whether an event is the user's latest so far on its item, and so holds its copy logit."""
    copy_logits: Float[Array, "B Q L"]


class Gaps(NamedTuple):
    """The time from a past event to a prediction, on several scales, for scoring a repeat."""

    days: Array
    root_of_days: Array
    visits: Array
    steps: Array
    is_last_visit: Array


class CausalEncoder(nnx.Module):
    """T5's encoder with a causal mask, its input layers, and the head that predicts purchases.

    The attributes' names are those of the stored weights. The `question_` layers encode a request's
    context, and the `taste_` layers weigh the means of the history's embeddings.
    """

    def __init__(self, config: PolicyConfig, tokens: Tokens, features: int, rngs: nnx.Rngs) -> None:
        self.tokens, self.hyper = tokens, config.hyper
        width, gaps, means = config.width, len(Gaps._fields), len(self.hyper.pooling_decays)
        self.step_in = Dense(step_feature_count(tokens, self.hyper) + STATISTICS + 1, width, rngs)
        self.step_mid = Dense(width, width, rngs)
        self.context = Embed(_CALENDAR_ROWS + features * FEATURE_ROWS, width, rngs, scale=0)
        self.row_scale = nnx.Param(jnp.ones(width))
        self.stack = LocalEncoder(config, rngs)
        self.question_in = Dense(3, width, rngs, scale=0.3)
        self.now = Embed(_CALENDAR_ROWS, width, rngs, scale=0)
        self.question_mlp = Mlp(config, rngs)
        self.question_norm = RMSNorm(width)
        self.row_query = Dense(width, width, rngs, scale=0.1)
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
        return 0.5 * steps.codes + self.row_scale[...].astype(steps.rows.dtype) * steps.rows

    def predict(
        self, steps: Steps, states: Float[Array, "B Q E"], queries: Queries, drop: Dropout
    ) -> Predictions:
        """Predicts what is bought after each position in `queries`, from the encoder's `states`."""
        dtype, wait = states.dtype, queries.now[..., 0]
        request = jnp.stack([queries.in_session, wait > 0, 0.5 * jnp.log(jnp.maximum(wait, 1))], -1)
        x = states + self.question_in(request.astype(dtype))
        x += _calendar_rows(self.now.embedding[...], queries.now[..., 1:]).astype(dtype)
        x = self.question_norm(x + drop(self.question_mlp(x, Dropout())))

        counts, place = steps.counts, jnp.arange(steps.tokens.shape[1])
        last = queries.place[..., None]
        is_own = counts.is_item[:, None] & (place <= last)
        is_own &= place >= at_places(counts.user_start, queries.place)[..., None]
        is_latest = is_own & (counts.superseded_at[:, None] > last)
        logits = self._copy_logits(steps, x, queries)
        hidden = self._hidden(steps, x, is_latest, jnp.maximum(last - place, 0), drop)
        return Predictions(hidden, is_latest, jnp.where(is_latest, logits, MASKED))

    def _hidden(
        self,
        steps: Steps,
        x: Float[Array, "B Q E"],
        is_latest: Bool[Array, "B Q L"],
        steps_ago: Int[Array, "#B Q L"],
        drop: Dropout,
    ) -> Float[Array, "B Q E"]:
        """Returns the user vector that scores unseen items: at first, item-kNN times popularity."""
        width, dtype = x.shape[-1], x.dtype
        importance, gates = jax.nn.softplus(self.taste_weight(steps.codes)), 1 + self.taste_gate(x)
        directions = jnp.pad(drop(steps.rows[..., DIRECTION]), ((0, 0), (0, 0), (0, STATISTICS)))
        weighed = directions.at[..., POPULARITY].set(1)  # That column sums the weights.
        pooled = jnp.zeros_like(x)
        for number, power in enumerate(self.hyper.pooling_decays):
            by_recency = (is_latest * (1.0 + steps_ago) ** -power).astype(dtype)
            sums = by_recency @ (weighed * importance[..., number, None])
            pooled += gates[..., number, None] * sums / (sums[..., POPULARITY, None] + 0.1)
        hidden = pooled.at[..., POPULARITY].set(0) * (self.hyper.pooling_scale / width)
        return (hidden + 0.5 * width**-0.5 * self.row_query(x)).at[..., POPULARITY].add(1)

    def _copy_logits(
        self, steps: Steps, x: Float[Array, "B Q E"], queries: Queries
    ) -> Float[Array, "B Q L"]:
        """Returns the logit of buying each past event's item again, at each prediction point.

        It is a dot product with the state `x`, plus a linear function of the time since the event.
        That is one small matmul for each pair of a prediction and an event, and no hidden layer.
        """
        query, key = self.copy_query(x), self.copy_key(steps.codes)
        logits = scores(query[..., :COPY_WIDTH], key[..., :COPY_WIDTH])
        logits += self.hyper.first_copy_logit
        scales = (
            jnp.float32(2),
            *gaps(steps, queries, jnp.arange(steps.tokens.shape[1])[None, None]),
        )
        for column, gap in enumerate(scales, COPY_WIDTH):
            logits += gap * (query[:, :, None, column] + key[:, None, :, column])
        return logits


def gaps(steps: Steps, queries: Queries, places: Int[Array, "#B #Q X"]) -> Gaps:
    """Returns the time from the history's events at positions `places` to each prediction."""

    def apart(values: Int[Array, "B L"]) -> Int[Array, "B Q X"]:
        return at_places(values, queries.place)[..., None] - at_places(values, places)

    wait = jnp.maximum(queries.now[..., :1] - 1, 0)
    days = jnp.maximum(wait - apart(steps.age), 0).astype(jnp.float32)
    visits = jnp.maximum(apart(steps.counts.visit), 0)
    steps_ago = jnp.maximum(queries.place[..., None] - places, 0)
    return Gaps(
        days=0.5 * jnp.log(1 + days),
        root_of_days=0.1 * jnp.sqrt(jnp.minimum(days, 400)),
        visits=0.5 * jnp.log(1.0 + visits),
        steps=0.5 * jnp.log(1.0 + steps_ago),
        is_last_visit=(visits == 0) * 1.0,
    )


def _calendar_rows(
    table: Float[Array, "rows E"], calendar: Int[Array, "B L 2"]
) -> Float[Array, "B L E"]:
    """Sums the embeddings of an hour and a weekday, each counted from 1. A 0 adds nothing."""
    hour, weekday = calendar[..., :1], calendar[..., 1:]
    chosen = [hour == 1 + jnp.arange(HOURS), weekday == 1 + jnp.arange(WEEKDAYS)]
    return jnp.concatenate(chosen, -1).astype(table.dtype) @ table
