"""Covisits, from the counts of a log to the logits of a list."""

import collections

import jax
import numpy as np
import pytest

from recpilot_jax.catalogue.cooccurrence import FULL_COUNT, covisitation_table
from recpilot_jax.data.split import Role
from recpilot_jax.kernels.head import whole_logits
from recpilot_jax.policy.covisitation import KEPT, RECENCY, Covisits, with_covisits
from recpilot_jax.policy.tokens import BOS
from tests.catalogue.test_initial_embeddings import with_one_item_in
from tests.fixtures import DAY, FIRST_ITEM, random_head


def test_an_item_keeps_the_new_items_that_most_often_came_soon_after_it(prepared):
    walks = np.random.default_rng(0).integers(30, size=(80, 12))
    rows = [
        (u, i, "purchase", day * DAY) for u, walk in enumerate(walks) for day, i in enumerate(walk)
    ]
    dataset, counts = prepared(rows, holds_out=False), collections.Counter()
    for walk in walks.tolist():
        for place, item in enumerate(walk):
            for distance in range(1, min(place, 4) + 1):
                if walk[place - distance] == 7 and item not in walk[:place]:
                    counts[str(item)] += 1 / distance
    tokens, found = covisitation_table(dataset)[FIRST_ITEM + dataset.item_ids.index("7")].reshape(
        2, -1
    )
    found *= 1 + counts.total() / FULL_COUNT
    assert found == pytest.approx(
        [counts[dataset.item_ids[int(t) - FIRST_ITEM]] for t in tokens], 1e-4
    )
    assert found == pytest.approx([count for _, count in counts.most_common(KEPT)], 1e-4)


def test_held_out_sessions_are_not_counted(shop_data):
    altered = with_one_item_in(shop_data, np.flatnonzero(shop_data.role != Role.TRAIN))
    np.testing.assert_array_equal(covisitation_table(altered), covisitation_table(shop_data))


def test_only_new_followers_of_the_last_steps_gain():
    head = random_head(0, 2, 1, 40, 3, closed_share=0)
    head = head._replace(extra_ids=np.array([[0, 10, 11]] * 2), extra_logits=np.zeros((2, 1, 3)))
    table = np.zeros((40, 2, KEPT), np.float32)
    table[10, :, :2], table[11, :, :3] = [[20, 21], [1, 2]], [[20, 10, 22], [3, 9, 1]]
    tokens = np.array([[BOS, 10, 11, 0, 0, 0], [10, 9, 9, 9, 99, 0]])
    raised = jax.jit(with_covisits)(head, tokens, Covisits(table.reshape(40, -1), 2.0))
    counts = np.zeros((2, 40))
    counts[0, 20:23] = 3 + 2**-RECENCY, 2 * 2**-RECENCY, 1
    gains = whole_logits(raised) - whole_logits(jax.device_put(head))
    np.testing.assert_allclose(gains[:, 0], 2 * np.log1p(counts), atol=1e-5)
