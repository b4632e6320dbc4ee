"""The sampled softmax against the exact one."""

import jax
import numpy as np
import pytest

from recpilot_jax.kernels.head import MASKED
from recpilot_jax.kernels.log_probs import log_probs_formula
from recpilot_jax.policy.batch import OrderedHistory, Pairs
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.networks.causal.loss import (
    PairPredictions,
    latest_events,
    purchase_loss,
    sampled_queries,
)
from recpilot_jax.policy.networks.causal.purchase_head import Queries, Steps
from recpilot_jax.policy.networks.causal.step_features import step_features
from recpilot_jax.policy.sampled_softmax import Negatives, chances
from recpilot_jax.policy.tokens import BOS, Tokens
from tests.fixtures import FIRST_ITEM, random_head

ITEMS = 75
HYPER = Hyperparameters()
TOKENS = Tokens(ITEMS)
POPULARITY = np.r_[9.0, 9.0, np.random.default_rng(0).normal(size=ITEMS - 2)]


def drawn(key, count):
    return Negatives.draw(key, TOKENS, count, chances(POPULARITY, count))


def test_popular_items_are_drawn_more_often_and_each_stands_for_one_item_on_average():
    every, keys = np.arange(-1, TOKENS.size + 9), jax.random.split(jax.random.key(0), 20_000)
    weights = np.asarray(jax.jit(jax.vmap(lambda key: drawn(key, 25).weights(every)))(keys))
    is_item = (every >= FIRST_ITEM) & (every < TOKENS.size)
    assert not weights[:, ~is_item].any() and (weights > 0).sum(1).mean() > 24.99
    np.testing.assert_allclose(weights[:, is_item].mean(0), 1, rtol=0.1)
    shares = (weights[:, is_item] > 0).mean(0)
    assert shares[:2].min() > 0.999 and np.corrcoef(np.log(shares[2:]), POPULARITY[2:])[0, 1] > 0.95


def test_with_every_item_drawn_the_decoders_log_probs_are_exact():
    head = random_head(0, 3, 5, TOKENS.size, 6)
    specials = np.tile(np.arange(FIRST_ITEM), (3, 1))
    ids = np.where(head.extra_ids >= FIRST_ITEM, head.extra_ids, -1)
    logits = np.where(ids[:, None] >= 0, head.extra_logits, MASKED)
    head = head._replace(
        extra_ids=np.hstack([specials, ids]),
        extra_logits=np.pad(logits, ((0, 0), (0, 0), (FIRST_ITEM, 0))),
    )
    negatives, tokens = drawn(None, 0), np.tile(ids.max(1, keepdims=True), 5)
    found = jax.jit(lambda h: negatives.log_probs_of_extras(h, tokens, h.table[negatives.tokens]))
    np.testing.assert_allclose(found(head), jax.jit(log_probs_formula)(head, tokens)[0], atol=1e-5)


@pytest.mark.parametrize(("size", "tolerance"), [(ITEMS, 1e-5), (25, 0.03)])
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
        logits[tokens[0, sources[asker]]] += np.log(HYPER.new_item_odds / HYPER.new_item_weight)
        terms.append(-jax.nn.log_softmax(logits)[tokens[0, target]])
    expected = np.average(terms, weights=[HYPER.new_item_weight, 1, HYPER.new_item_weight])

    def loss(key):
        negatives, rows = drawn(key, size), jax.numpy.asarray(table)
        steps = Steps(
            jax.numpy.asarray(tokens), None, step_features(history, TOKENS, HYPER), None, None
        )
        asked = jax.device_put(Pairs(*np.array(pairs).T[:, None], np.ones((1, 4))))
        logits = jax.numpy.where(is_latest, copy, MASKED)
        source = latest_events(steps, asked.query, asked.target)
        copied = jax.numpy.where(source >= 0, logits[asked.query, source], MASKED)
        answer = PairPredictions(
            np.arange(10)[None], hidden[None], jax.nn.logsumexp(logits, 1)[None], copied
        )
        answer = jax.device_put(answer)
        total, weight = purchase_loss(
            steps,
            answer,
            asked,
            rows[tokens],
            negatives,
            rows[negatives.tokens],
            TOKENS.size,
            HYPER,
        )
        return total / weight

    assert jax.jit(jax.vmap(loss))(
        jax.random.split(jax.random.key(0), 500)
    ).mean() == pytest.approx(expected, abs=tolerance)


def test_sampling_positions_keeps_the_heavy_ones_and_every_pairs_expected_weight():
    rows, place = 40_000, np.arange(16)
    query, weight = np.hstack([place, place // 8]), np.float32([*(0.05 * (place % 3)), *[1] * 16])
    pairs = Pairs(*(np.tile(x, (rows, 1)) for x in (query, query, weight)))
    queries = Queries(place[None], np.tile(place, (rows, 1)), np.zeros((rows, 16, 3), int))
    drop = Dropout(0.0, jax.random.split(jax.random.key(0), rows))
    kept, found = jax.jit(lambda *x: sampled_queries(*x, 0.5, drop))(queries, pairs)
    assert kept.place.shape == (rows, 8) and (kept.in_session == kept.place).all()
    assert (np.take_along_axis(kept.place, found.query, 1) == query)[found.weight > 0].all()
    assert (found.weight[:, 16:] == 1).all()
    np.testing.assert_allclose(found.weight.mean(0), weight, rtol=0.05)
