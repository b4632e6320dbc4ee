"""The causal encoder, which reads steps in order and can be asked a question after any of them.

Its answer is one softmax. An item that the user has met is scored from its latest step, and its row
of the table is left out, so the table learns only which new item comes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.head import MASKED
from recpilot_jax.policy.batch import FEATURE_ROWS, OrderedHistory
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.item_rows import DIRECTION, POPULARITY, STATISTICS
from recpilot_jax.policy.layers import Dense, Dropout, Embed, Mlp, RMSNorm, scores
from recpilot_jax.policy.step_features import StepFeatures, step_feature_count, step_features
from recpilot_jax.policy.t5 import LocalEncoder
from recpilot_jax.policy.tokens import Tokens

HOURS, WEEKDAYS = 24, 7
MISSING_SHARE = 0.15
"""Training hides each kind of context from this share of the rows, since a caller may lack it."""
FEATURE_GAIN = 4.0
"""Named features' embeddings are multiplied by this, so that they learn within a short run."""
TASTE_DECAYS = 1.5, 0.3
"""A taste is a mean of the user's items' rows, weighted by this power of 1 / (steps ago)."""
TASTE_SCALE = 6.0
"""At the start, an item whose direction is that of a taste has its logit raised by about this."""
COPY_WIDTH = 16
FIRST_COPY_LOGIT = 5.0
"""At the start, the 20 items of a short history are about as likely as all the new ones."""
_CALENDAR_ROWS = HOURS + WEEKDAYS


class Steps(NamedTuple):
    """All that the encoder works out for each step before any question is asked."""

    tokens: Int[Array, "B L"]
    age: Int[Array, "B L"]
    counts: StepFeatures
    rows: Float[Array, "B L E"]
    codes: Float[Array, "B L E"]
    """The step's counts and context, encoded. They do not say which item it is."""


class Question(NamedTuple):
    """Q questions to each row, with the fields that `OrderedHistory` describes."""

    place: Int[Array, "#B Q"]
    """The last step that the answer may read."""
    in_session: Int[Array, "B Q"]
    now: Int[Array, "B Q 3"]


class Answer(NamedTuple):
    """For each question, the distribution over what will be bought."""

    hidden: Float[Array, "B Q E"]
    """A new item's logit is the product of this and its table row."""
    is_latest: Bool[Array, "B Q L"]
    """Whether a step is the user's latest so far on its item, and so stands for that item."""
    copy_logits: Float[Array, "B Q L"]


class Gaps(NamedTuple):
    """How long before a question each step was, on the scales that its copy logit is linear in."""

    days: Array
    root_of_days: Array
    visits: Array
    steps: Array
    is_last_visit: Array


class CausalEncoder(nnx.Module):
    """T5's encoder with a causal mask, its inputs, and the heads that answer from its states."""

    def __init__(self, config: PolicyConfig, tokens: Tokens, features: int, rngs: nnx.Rngs) -> None:
        self.tokens, width, gaps = tokens, config.width, len(Gaps._fields)
        self.step_in = Dense(step_feature_count(tokens) + STATISTICS + 1, width, rngs)
        self.step_mid = Dense(width, width, rngs)
        self.context = Embed(_CALENDAR_ROWS + features * FEATURE_ROWS, width, rngs, scale=0)
        self.row_scale = nnx.Param(jnp.ones(width))
        self.stack = LocalEncoder(config, rngs)
        self.question_in = Dense(3, width, rngs, scale=0.3)
        self.now = Embed(_CALENDAR_ROWS, width, rngs, scale=0)
        self.question_mlp = Mlp(config, rngs)
        self.question_norm = RMSNorm(width)
        self.row_query = Dense(width, width, rngs, scale=0.1)
        self.taste_weight = Dense(width, len(TASTE_DECAYS), rngs, scale=0.1)
        self.taste_gate = Dense(width, len(TASTE_DECAYS), rngs, scale=0.1)
        self.copy_query = Dense(width, COPY_WIDTH + 1 + gaps, rngs, scale=0.1)
        self.copy_key = Dense(width, COPY_WIDTH + 1 + gaps, rngs, scale=0.1)

    def steps(
        self,
        history: OrderedHistory,
        rows: Float[Array, "B L E"],
        is_rare: Bool[Array, "B L"],
        drop: Dropout,
    ) -> Steps:
        counts = step_features(history, self.tokens)
        of_item = jnp.concatenate([rows[..., -STATISTICS:], is_rare[..., None]], -1)
        inputs = jnp.concatenate([counts.features, of_item * counts.is_item[..., None]], -1)
        x = self.step_in(inputs.astype(rows.dtype)) + self._context(history, drop).astype(
            rows.dtype
        )
        x = jax.nn.relu(x)
        codes = x + jax.nn.relu(self.step_mid(x))
        return Steps(jnp.asarray(history.tokens), jnp.asarray(history.age), counts, rows, codes)

    def _context(self, history: OrderedHistory, drop: Dropout) -> Float[Array, "B L E"]:
        """Sums the embeddings of the hour, the weekday and the named columns that are known."""
        table, features = self.context.embedding[...], jnp.asarray(history.features)
        is_shown = ~drop.some(MISSING_SHARE, (len(features), 1, 2 + features.shape[-1]))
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

    def answer(
        self, steps: Steps, states: Float[Array, "B Q E"], question: Question, drop: Dropout
    ) -> Answer:
        """Answers each question from the encoder's state at its place."""
        dtype, wait = states.dtype, question.now[..., 0]
        asked = jnp.stack([question.in_session, wait > 0, 0.5 * jnp.log(jnp.maximum(wait, 1))], -1)
        x = states + self.question_in(asked.astype(dtype))
        x += _calendar_rows(self.now.embedding[...], question.now[..., 1:]).astype(dtype)
        x = self.question_norm(x + drop(self.question_mlp(x, Dropout())))

        counts, place = steps.counts, jnp.arange(steps.tokens.shape[1])
        last = question.place[..., None]
        is_own = counts.is_item[:, None] & (place <= last)
        is_own &= place >= at_places(counts.user_start, question.place)[..., None]
        is_latest = is_own & (counts.superseded_at[:, None] > last)
        logits = self._copy_logits(steps, x, question)
        hidden = self._hidden(steps, x, is_latest, jnp.maximum(last - place, 0), drop)
        return Answer(hidden, is_latest, jnp.where(is_latest, logits, MASKED))

    def _hidden(
        self,
        steps: Steps,
        x: Float[Array, "B Q E"],
        is_latest: Bool[Array, "B Q L"],
        steps_ago: Int[Array, "#B Q L"],
        drop: Dropout,
    ) -> Float[Array, "B Q E"]:
        """Returns the query of the table. At the start it ranks like item-kNN, times popularity."""
        width, dtype = x.shape[-1], x.dtype
        worth, gates = jax.nn.softplus(self.taste_weight(steps.codes)), 1 + self.taste_gate(x)
        directions = jnp.pad(drop(steps.rows[..., DIRECTION]), ((0, 0), (0, 0), (0, STATISTICS)))
        weighed = directions.at[..., POPULARITY].set(1)  # That column sums the weights.
        taste = jnp.zeros_like(x)
        for number, power in enumerate(TASTE_DECAYS):
            by_recency = (is_latest * (1.0 + steps_ago) ** -power).astype(dtype)
            sums = by_recency @ (weighed * worth[..., number, None])
            taste += gates[..., number, None] * sums / (sums[..., POPULARITY, None] + 0.1)
        hidden = taste.at[..., POPULARITY].set(0) * (TASTE_SCALE / width)
        return (hidden + 0.5 * width**-0.5 * self.row_query(x)).at[..., POPULARITY].add(1)

    def _copy_logits(
        self, steps: Steps, x: Float[Array, "B Q E"], question: Question
    ) -> Float[Array, "B Q L"]:
        """Scores each step by a product with the state, and by gaps whose slopes both of them set.

        That is one small matmul for each pair of a question and a step, and no hidden layer.
        """
        query, key = self.copy_query(x), self.copy_key(steps.codes)
        logits = scores(query[..., :COPY_WIDTH], key[..., :COPY_WIDTH]) + FIRST_COPY_LOGIT
        scales = (
            jnp.float32(2),
            *gaps(steps, question, jnp.arange(steps.tokens.shape[1])[None, None]),
        )
        for column, gap in enumerate(scales, COPY_WIDTH):
            logits += gap * (query[:, :, None, column] + key[:, None, :, column])
        return logits


def gaps(steps: Steps, question: Question, places: Int[Array, "#B #Q X"]) -> Gaps:
    """Returns the gaps from the steps at some places to each question."""

    def apart(values: Int[Array, "B L"]) -> Int[Array, "B Q X"]:
        return at_places(values, question.place)[..., None] - at_places(values, places)

    wait = jnp.maximum(question.now[..., :1] - 1, 0)
    days = jnp.maximum(wait - apart(steps.age), 0).astype(jnp.float32)
    visits = jnp.maximum(apart(steps.counts.visit), 0)
    steps_ago = jnp.maximum(question.place[..., None] - places, 0)
    return Gaps(
        days=0.5 * jnp.log(1 + days),
        root_of_days=0.1 * jnp.sqrt(jnp.minimum(days, 400)),
        visits=0.5 * jnp.log(1.0 + visits),
        steps=0.5 * jnp.log(1.0 + steps_ago),
        is_last_visit=(visits == 0) * 1.0,
    )


def at_places(values: Array, places: Int[Array, "#B *shape"]) -> Array:
    """Returns each row's values at its places."""
    rows = jnp.arange(len(values)).reshape(-1, *[1] * (places.ndim - 1))
    return values[rows, places]


def _calendar_rows(
    table: Float[Array, "rows E"], calendar: Int[Array, "B L 2"]
) -> Float[Array, "B L E"]:
    """Sums the rows of an hour and a weekday, each counted from 1. An unknown one adds nothing."""
    hour, weekday = calendar[..., :1], calendar[..., 1:]
    chosen = [hour == 1 + jnp.arange(HOURS), weekday == 1 + jnp.arange(WEEKDAYS)]
    return jnp.concatenate(chosen, -1).astype(table.dtype) @ table
