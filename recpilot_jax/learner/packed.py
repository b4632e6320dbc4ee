"""The causal network's supervised step: one pass over packed rows, in which every step is asked."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Key

from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.means import Mean, Means, in_microbatches, shares
from recpilot_jax.learner.mesh import ATTRIBUTES, TABLE, row_keys
from recpilot_jax.learner.optimiser import (
    Metrics,
    TrainState,
    compiled_step,
    descend,
    make_optimiser,
    table_shrinkage,
)
from recpilot_jax.learner.row_terms import ItemTerms, row_terms
from recpilot_jax.learner.sampled_softmax import Negatives, log_probs_of_extras
from recpilot_jax.learner.supervised import choices
from recpilot_jax.policy.batch import OrderedHistory, PackedBatch, Pairs
from recpilot_jax.policy.causal import Answer, Question, Steps, at_places
from recpilot_jax.policy.copy_head import Written
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.network import Params, Policy, PolicySpec
from recpilot_jax.policy.tokens import PAD

NOW_SHARE = 0.2
"""The share of questions that are told their time, since a caller may or may not give it."""
NEW_ITEM_WEIGHT = 0.5
"""The weight of a target that is new to its user. The table is surer of those than it should be,
and they would crowd out likelier repeats. The order among new items does not depend on it.
"""
_READ_BY_THE_LIST = TABLE, ATTRIBUTES, "causal"


def questions(history: OrderedHistory, drop: Dropout) -> Question:
    """Asks after every step. The next step says only which question, and sometimes its time."""
    age, opens, hour, weekday = (
        jnp.roll(x, -1, 1) for x in (history.age, history.opens, history.hour, history.weekday)
    )
    wait = jnp.where(history.repeats > 0, jnp.maximum(history.age - age, 0), 0)
    now = jnp.stack([1 + wait, hour, weekday], -1) * drop.some(NOW_SHARE, (*age.shape, 1))
    return Question(jnp.arange(age.shape[1])[None], 1 - opens, now)


def intent_loss(
    steps: Steps,
    answer: Answer,
    pairs: Pairs,
    rows: Float[Array, "B L E"],
    negatives: Negatives,
    negative_rows: Float[Array, "N E"],
) -> Mean:
    """Returns the targets' weighted mean negative log-probability. `rows` are the steps' own."""
    asker, target = jnp.asarray(pairs.asker), jnp.asarray(pairs.target)
    tokens, row = at_places(steps.tokens, target), jnp.arange(len(asker))[:, None]
    is_source = at_places(answer.is_latest, asker) & (steps.tokens[:, None] == tokens[..., None])
    source = jnp.where(is_source, jnp.arange(is_source.shape[-1]), -1).max(-1)
    is_copied = source >= 0
    of_table = (at_places(answer.hidden, asker) * at_places(rows, target)).sum(-1, dtype="float32")
    logit = jnp.where(is_copied, answer.copy_logits[row, asker, source], of_table)

    met = negatives.met_so_far(steps.tokens, steps.counts)
    table = negatives.log_mass(answer.hidden, negative_rows, met)
    others = at_places(jnp.logaddexp(jax.nn.logsumexp(answer.copy_logits, -1), table), asker)
    # A new item counts once in its own normaliser, even if it was drawn and so stands for many.
    is_drawn = negatives.places(tokens) < negatives.size
    own_weight = jnp.where(is_copied, 0, 1 - negatives.weight * is_drawn)
    peak = lax.stop_gradient(jnp.maximum(others, logit))
    own = jnp.exp(logit - peak)
    normaliser = peak + jnp.log(jnp.maximum(jnp.exp(others - peak) + own_weight * own, own))
    can_be_named = is_copied | (tokens < negatives.vocabulary.size)
    weight = pairs.weight * can_be_named * jnp.where(is_copied, 1, NEW_ITEM_WEIGHT)
    return Mean.of(normaliser - logit, weight)


def session_loss(
    writer: Policy,
    batch: PackedBatch,
    steps: Steps,
    states: Float[Array, "B L E"],
    question: Question,
    negatives: Negatives,
    negative_rows: Float[Array, "N E"],
) -> Mean:
    """Returns the decoder's next-token loss on what followed the asked steps."""
    asked, window = jnp.asarray(batch.asked), writer.spec.config.encoder_slots
    recent = at_places(states, jnp.maximum(asked[..., None] + jnp.arange(1 - window, 1), 0))
    own = Question(asked, at_places(question.in_session, asked), at_places(question.now, asked))
    encoding = writer.encoding_at(steps, recent, own, Dropout())
    targets = lax.collapse(jnp.asarray(batch.target), 0, 2)
    allowed = choices(writer.grammar(encoding), targets)
    written = Written(targets[:, None], jnp.arange(targets.shape[-1])[None, None])
    decoded = writer.decode(encoding, targets[:, None])[:, 0]
    head = writer.head(encoding, decoded, allowed, written=written)
    log_probs = log_probs_of_extras(head, targets, negatives, negative_rows)
    return Mean.of(-log_probs, allowed.is_choice())


def _terms(
    spec: PolicySpec,
    params: Params,
    terms: ItemTerms,
    negatives: Negatives,
    batch: PackedBatch,
    keys: Key[Array, "B"],
) -> Means:
    policy = spec.bind(params, row_terms(spec, params, terms))
    history, drop = batch.history, Dropout(spec.config.dropout, keys, by_position=True)
    rows = policy.embed(jnp.asarray(history.tokens))
    steps, question = policy.read_steps(history, rows, drop), questions(history, drop)
    reach = question.place - steps.counts.user_start
    states = policy.causal.stack(policy.causal.inputs(steps), reach, drop)
    answer = policy.causal.answer(steps, states, question, drop)
    negative_rows = policy.embed(negatives.tokens[None])[0]

    # The decoder learns from the encoder, and may not change the list by changing it.
    fixed = {name: params[name] for name in _READ_BY_THE_LIST if name in params}
    fixed = params | lax.stop_gradient(fixed)
    writer = spec.bind(fixed, row_terms(spec, fixed, terms))
    seen_steps, seen_states, seen_rows = lax.stop_gradient((steps, states, negative_rows))
    return {
        "loss/intent": intent_loss(steps, answer, batch.pairs, rows, negatives, negative_rows),
        "loss/session": session_loss(
            writer, batch, seen_steps, seen_states, question, negatives, seen_rows
        ),
    }


def packed_loss(
    spec: PolicySpec,
    config: SupervisedConfig,
    params: Params,
    batch: PackedBatch,
    terms: ItemTerms,
    key: Key[Array, ""],
) -> tuple[Array, Metrics]:
    """Returns the purchase head's loss plus a share of the decoder's, both by sampled softmax."""
    for_rows, for_negatives = jax.random.split(key)
    negatives = Negatives.draw(for_negatives, spec.tokens, config.negatives)
    of_rows = functools.partial(_terms, spec, params, terms, negatives)
    keys = row_keys(for_rows, len(batch.target))
    means = shares(in_microbatches(of_rows, config.microbatches, batch, keys))
    loss = means["loss/intent"] + config.session_weight * means["loss/session"]
    return loss, means | {"tokens": jnp.count_nonzero(batch.history.tokens != PAD)}


def make_packed_step(
    spec: PolicySpec, config: SupervisedConfig, mesh: Mesh
) -> Callable[[TrainState, PackedBatch, ItemTerms], tuple[TrainState, Metrics]]:
    optimiser = make_optimiser(config)

    def step(state: TrainState, batch: PackedBatch, terms: ItemTerms) -> tuple[TrainState, Metrics]:
        terms = terms._replace(shrinkage=table_shrinkage(config, state.step))
        loss = functools.partial(
            packed_loss, spec, config, batch=batch, terms=terms, key=state.step_key()
        )
        state, metrics = descend(state, loss, optimiser)
        return state._replace(step=state.step + 1), metrics

    return compiled_step(step, mesh)
