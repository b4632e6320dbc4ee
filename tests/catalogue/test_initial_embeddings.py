import types

import numpy as np
import pytest

from recpilot_jax.catalogue import cooccurrence
from recpilot_jax.catalogue.initial_embeddings import FoldCounts
from recpilot_jax.data.split import Role
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.item_rows import DIRECTION, LOG_TOTAL, POPULARITY
from tests.fixtures import DAY


def initial_embeddings(dataset, folds, width, text):
    counted = FoldCounts(dataset, folds, width, Hyperparameters())
    return counted.embeddings(text), (counted.embeddings(text, fold) for fold in range(folds))


def with_one_item_in(dataset, sessions):
    altered = type(dataset)(dataset.folder)
    item = altered.timeline.item.copy()
    item[altered.timeline.known_steps(*altered.span(sessions))[1]] = 0
    altered.timeline = altered.timeline._replace(item=item)
    return altered


def test_held_out_sessions_reach_no_row(shop_data):
    altered = with_one_item_in(shop_data, np.flatnonzero(shop_data.role != Role.TRAIN))
    found, expected = (
        [rows, *without]
        for rows, without in (initial_embeddings(x, 3, 16, None) for x in (altered, shop_data))
    )
    np.testing.assert_array_equal(found, expected)


def test_a_fold_is_trained_on_rows_that_did_not_count_it(prepared):
    rows = [(user, item, "click", 0) for user in range(9) for item in "abcd"]
    dataset = prepared([*rows, (4, "own", "purchase", 1)], holds_out=False)
    _, without = initial_embeddings(dataset, 3, 8, None)
    own = [np.abs(rows[dataset.item_ids.index("own"), DIRECTION]).max() for rows in without]
    assert [size < 1e-6 for size in own] == [False, True, False]


def test_items_that_go_together_point_the_same_way(prepared):
    random = np.random.default_rng(0)
    rows = [
        (
            user,
            f"{(user + (random.random() < 0.1)) % 5}-{random.integers(9)}",
            "purchase",
            day * DAY,
        )
        for user in range(200)
        for day in range(10)
    ]
    dataset = prepared(rows, holds_out=False)
    table, _ = initial_embeddings(dataset, 2, 8, None)
    group = np.array([item[0] for item in dataset.item_ids])
    products, same = table[:, DIRECTION] @ table[:, DIRECTION].T, group == group[:, None]
    assert products[same].min() > products[~same].max()
    assert np.exp(table[:, POPULARITY] - LOG_TOTAL).sum() == pytest.approx(1, abs=1e-5)


def test_with_fewer_kinds_of_item_than_the_width_a_folds_directions_are_still_the_wholes(prepared):
    random = np.random.default_rng(0)
    rows = [
        (user, item, "purchase", time)
        for user in range(900)
        for time, item in enumerate(
            [f"x{random.integers(20)}", *(f"{user % 2}/{n}" for n in random.integers(5, size=2))]
        )
    ]
    dataset = prepared(rows, holds_out=False)
    whole, without = initial_embeddings(dataset, 5, 32, None)
    grouped = ["/" in item for item in dataset.item_ids]
    ours, theirs = (x[grouped, :-3] for x in (whole, next(without)))
    assert ((ours * theirs).sum(1) / (ours * ours).sum(1)).min() > 0.9


def test_an_item_that_the_sample_of_a_long_log_misses_starts_from_its_text(prepared, monkeypatch):
    monkeypatch.setattr(cooccurrence, "MOST_STEPS", 40)
    rows = [(user, item, "purchase", 0) for user in range(40) for item in ("a", "b")]
    dataset = prepared(rows, holds_out=False)
    missed = ~cooccurrence.sampled_users(dataset, np.random.default_rng(dataset.config.seed))
    rows += [(user, "c", "purchase", 0) for user in np.array(dataset.user_ids)[missed]]
    dataset = prepared(rows, holds_out=False)
    text = types.SimpleNamespace(bags=np.ones((3, 1)), fit=lambda _: np.full((1, 5), 0.1))
    table, _ = initial_embeddings(dataset, 2, 8, text)
    assert table[dataset.item_ids.index("c"), DIRECTION] == pytest.approx(0.1 * 8**0.5)
