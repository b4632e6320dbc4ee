"""Counting must find, on made-up logs, the rules that its features can express."""

import numpy as np
import pytest

from recpilot_jax.catalogue.item_counts import count_items
from recpilot_jax.data.split import Role
from recpilot_jax.evaluation.config import EvaluationConfig
from recpilot_jax.evaluation.counting import Counting, first_guess
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.evaluation.tuning import TunedBaselines
from recpilot_jax.policy.count_features import MEANS
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.run.setup.count_weights import first_weights
from tests.fixtures import DAY

ITEMS = 120


def made_up_baskets():
    """Each day a user buys two of their four usual items, each followed by its partner."""
    random = np.random.default_rng(0)
    for user in range(250):
        usual = random.choice(ITEMS // 2, 4, replace=False)
        for day in range(6):
            basket = np.add.outer(random.choice(usual, 2, replace=False), [0, ITEMS // 2]).flat
            yield from (
                (user, x, "purchase", (20_000 + day) * DAY + n) for n, x in enumerate(basket)
            )


def test_the_baseline_learns_that_the_next_item_follows_the_last_and_is_new(prepared):
    random = np.random.default_rng(0)
    walks = (
        random.integers(ITEMS, size=(250, 1)) + random.integers(1, 3, (250, 6)).cumsum(1)
    ) % ITEMS
    rows = [(u, x, "purchase", n * DAY) for u, walk in enumerate(walks) for n, x in enumerate(walk)]
    test = HeldOut(dataset := prepared(rows), Role.TEST)
    lists, chosen = TunedBaselines(dataset, EvaluationConfig(), ["counting", "item_knn"]).lists(
        test
    )
    ours, theirs = (test.score(ranked)["ndcg@10"].mean() for ranked in lists.values())
    assert ours > 0.75 > theirs + 0.05
    weights = chosen["counting"]["weights"]
    after, before = (
        sum(weights[f"new/{x}_{mean}"][0] for mean in MEANS) for x in ("after", "before")
    )
    assert after > before + 1
    assert weights["own/after_last"] == weights["new/after_last"] and weights["own/bias"][0] < 0


def test_what_is_in_the_basket_moves_the_list_of_a_known_user(prepared):
    dataset = prepared(list(made_up_baskets()))
    counted, live = (
        count_items(dataset, Hyperparameters()),
        HeldOut(dataset.in_progress(), Role.TEST).under_way(),
    )
    view, weights = live.dataset, first_weights(dataset, counted)
    last = view.timeline.item[view.history_span(live.sessions)[1] - 1]
    ids = np.array(dataset.item_ids, int)
    lacks_partner = ids[last] < ITEMS // 2

    def share_led_by_the_partner(weights):
        first = Counting(counted).scores(view, live.sessions, weights, 10).argmax(1)
        return np.mean((ids[first] == ids[last] + ITEMS // 2)[lacks_partner])

    assert share_led_by_the_partner(weights) > 0.95
    assert share_led_by_the_partner(weights[[0, 0]]) < 0.9


def test_with_too_few_users_the_first_guess_stands(shop_data):
    weights = first_weights(shop_data, count_items(shop_data, Hyperparameters()))
    assert weights[:, 1:10] == pytest.approx(first_guess()[:, 1:10] / 2) and weights[0, 0] == 0.5
