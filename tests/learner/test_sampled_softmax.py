"""The sampled softmax against the exact one, and the schedule that the offsets must follow."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

from recpilot_jax.kernels.head import MASKED
from recpilot_jax.kernels.log_probs import log_probs_formula
from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.optimiser import make_optimiser, table_shrinkage
from recpilot_jax.learner.packed import NEW_ITEM_WEIGHT, intent_loss
from recpilot_jax.learner.sampled_softmax import Negatives, log_probs_of_extras
from recpilot_jax.policy.batch import OrderedHistory, Pairs
from recpilot_jax.policy.causal import Answer, Steps
from recpilot_jax.policy.step_features import step_features
from recpilot_jax.policy.tokens import BOS, Tokens
from tests.fixtures import FIRST_ITEM, random_head

ITEMS = 75
TOKENS = Tokens(ITEMS)


def test_every_item_is_drawn_equally_often_and_can_be_found_again():
    draws = jax.vmap(lambda start: Negatives(TOKENS, 10, start).tokens)(np.arange(ITEMS))
    assert np.bincount(np.ravel(draws))[FIRST_ITEM:].tolist() == [10] * ITEMS
    negatives = Negatives(TOKENS, 10, 70)
    places = np.asarray(negatives.places(np.arange(-1, TOKENS.size + 9)))
    assert places[np.asarray(negatives.tokens) + 1].tolist() == list(range(10))
    assert (places < 10).sum() == 10


def test_with_every_item_drawn_the_decoders_log_probs_are_exact():
    head = random_head(0, 3, 5, TOKENS.size, 6)
    specials = np.tile(np.arange(FIRST_ITEM), (3, 1))
    ids = np.where(head.extra_ids >= FIRST_ITEM, head.extra_ids, -1)
    logits = np.where(ids[:, None] >= 0, head.extra_logits, MASKED)
    head = head._replace(
        extra_ids=np.hstack([specials, ids]),
        extra_logits=np.pad(logits, ((0, 0), (0, 0), (FIRST_ITEM, 0))),
    )
    negatives, tokens = Negatives(TOKENS, ITEMS, 3), np.tile(ids.max(1, keepdims=True), 5)
    found = jax.jit(lambda h: log_probs_of_extras(h, tokens, negatives, h.table[negatives.tokens]))
    np.testing.assert_allclose(found(head), jax.jit(log_probs_formula)(head, tokens)[0], atol=1e-5)


@pytest.mark.parametrize(("size", "tolerance"), [(ITEMS, 1e-5), (25, 0.02)])
def test_the_purchase_heads_loss_is_that_of_a_softmax_in_which_met_items_are_copied(
    size, tolerance
):
    random = np.random.default_rng(0)
    tokens = np.array([[BOS, 50, 9, 60, BOS, 9, 50, 9, 70, 99]], np.int32)
    history = OrderedHistory.empty(1, 10, 0)._replace(tokens=tokens)
    table, hidden, copy = (
        random.normal(0, 0.5, s).astype("f4") for s in [(100, 8), (10, 8), (10, 10)]
    )
    sources = {2: [1, 2], 6: [5, 6], 7: [6, 7], 8: [6, 7, 8]}
    is_latest = np.array([np.isin(range(10), sources.get(q, [])) for q in range(10)])
    pairs = [(2, 3), (6, 7), (7, 8), (8, 9)]  # New, met, new, and a rare one that cannot be named.

    terms = []
    for asker, target in pairs[:3]:
        logits = (table @ hidden[asker])[: TOKENS.size]
        logits[:FIRST_ITEM], logits[tokens[0, sources[asker]]] = MASKED, copy[asker, sources[asker]]
        terms.append(-jax.nn.log_softmax(logits)[tokens[0, target]])
    expected = np.average(terms, weights=[NEW_ITEM_WEIGHT, 1, NEW_ITEM_WEIGHT])

    def loss(start):
        negatives, rows = Negatives(TOKENS, size, start), jax.numpy.asarray(table)
        steps = Steps(jax.numpy.asarray(tokens), None, step_features(history, TOKENS), None, None)
        answer = jax.device_put(
            Answer(hidden[None], is_latest[None], np.where(is_latest, copy, MASKED)[None])
        )
        asked = Pairs(*np.array(pairs).T[:, None], np.ones((1, 4)))
        total, weight = intent_loss(
            steps, answer, asked, rows[tokens], negatives, rows[negatives.tokens]
        )
        return total / weight

    assert jax.jit(jax.vmap(loss))(np.arange(ITEMS)).mean() == pytest.approx(
        expected, abs=tolerance
    )


def test_the_offsets_shrink_as_the_decay_shrinks_the_directions_and_statistics_stay():
    config = dataclasses.replace(SupervisedConfig(200), table_rate=5.0, table_decay=0.6)
    params = {"causal": {}, "token_embedder": {"embedding": np.ones((1, 4), np.float32)}}
    optimiser = make_optimiser(config, norm=lambda _: 1.0)

    def step(carried, _):
        updates, state = optimiser.update(optax.tree.zeros_like(params), carried[1], carried[0])
        moved = optax.apply_updates(carried[0], updates)
        return (moved, state), moved["token_embedder"]["embedding"][0]

    _, rows = jax.lax.scan(step, (params, optimiser.init(params)), length=200)
    np.testing.assert_allclose(rows[:, 0], table_shrinkage(config, np.arange(1, 201)), rtol=0.02)
    assert rows[-1, 0] < 0.3 and (rows[:, 1:] == 1).all()
