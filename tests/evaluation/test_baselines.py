from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from recpilot_jax.catalogue.prices import find_prices
from recpilot_jax.data.split import Role
from recpilot_jax.data.timeline import spread
from recpilot_jax.errors import RecPilotError
from recpilot_jax.evaluation.baselines import NAMES, Baselines
from recpilot_jax.evaluation.beyond_accuracy import Audience, beyond_accuracy
from recpilot_jax.evaluation.item_models import ItemKnn, ease_weights
from recpilot_jax.evaluation.protocol import HeldOut, Truth
from recpilot_jax.evaluation.tuning import tune, why_no_ease
from tests.fixtures import DAY

SEEN = (np.random.default_rng(0).random((60, 12)) < 0.3).astype(float)


def test_ease_is_a_ridge_regression_of_each_item_on_the_others():
    weights = ease_weights(sparse.csr_array(SEEN), 5)
    for item in range(12):
        others = np.delete(SEEN, item, 1)
        ridge = np.linalg.solve(others.T @ others + 5 * np.eye(11), others.T @ SEEN[:, item])
        np.testing.assert_allclose(weights[:, item], np.insert(ridge, item, 0), atol=1e-5)


def test_item_knn_keeps_each_items_highest_cosines():
    unit = SEEN / np.linalg.norm(SEEN, axis=0)
    model, one_item_each = ItemKnn(sparse.csr_array(SEEN)), sparse.csr_array(np.eye(12))
    cosines, kept = unit.T @ unit, model.scores(one_item_each, 3).toarray()
    np.testing.assert_allclose(model.scores(one_item_each, None).toarray(), cosines)
    np.testing.assert_allclose(np.sort(kept)[:, -3:], np.sort(cosines)[:, -3:])
    assert (kept[cosines < np.sort(cosines)[:, -3, None] - 1e-9] == 0).all()


@pytest.mark.parametrize("name", NAMES)
def test_a_longer_list_extends_a_shorter_one_and_can_leave_out_what_was_seen(shop_data, name):
    baselines, sessions = Baselines(shop_data), shop_data.sessions(Role.TEST)
    long = baselines.rank(name, sessions, 40, drops_seen=True)
    np.testing.assert_array_equal(long[:, :10], baselines.rank(name, sessions, drops_seen=True))
    assert all(len(set(row)) == 40 for row in long.tolist())
    row, step = spread(*shop_data.history_span(sessions))
    assert not (long[row] == shop_data.timeline.item[step, None]).any()


@pytest.mark.parametrize(("again", "is_long"), [("staple", True), ("latest", False)])
def test_validation_chooses_how_long_recent_remembers(prepared, again, is_long):
    """The test buys the other item, so a choice made on it would go the other way."""
    rows = [("u", "staple", "click", day * DAY) for day in range(20)]
    rows += [("u", "latest", "click", 60 * DAY), ("u", again, "purchase", 61 * DAY)]
    dataset = prepared([*rows, ("u", ({"staple", "latest"} - {again}).pop(), "purchase", 62 * DAY)])
    validation = HeldOut(dataset, Role.VALIDATION)
    settings, ndcg = tune(Baselines(dataset), "recent", validation, deny_seen=False)
    assert (settings["half_life"] > 7) == is_long and ndcg == 1


def test_ease_is_left_out_where_its_items_have_few_of_the_purchases(shop_data):
    assert why_no_ease(Baselines(shop_data)) is None
    assert "the 2 items" in why_no_ease(Baselines(shop_data, 2))
    assert "is 0" in why_no_ease(Baselines(shop_data, 0))


def test_coverage_novelty_and_revenue_by_hand():
    ranked, truth = (
        np.array([[0, 1, 2], [0, -1, -1]]),
        Truth(*np.array([[0, 0, 0, 1], [0, 1, 2, 3]])),
    )
    audience, prices = Audience(np.array([8, 2, 1, 0]), 8), np.array([5, np.nan, 7, 9])
    assert beyond_accuracy(ranked, 2, truth, audience, prices) == {
        "coverage@2": 2 / 4,
        "novelty@2": ((0 + 2) / 2 + 0) / 2,
        "revenue@2": 5 / 2,
    }


def test_prices_are_read_as_people_write_them():
    def catalogue(**columns):
        return {i: {name: own[n] for name, own in columns.items()} for n, i in enumerate("abc")}

    listed = catalogue(cost=["1", "2", "3"], sale_price=["1.299,50 €", "12,5 €", None])
    assert find_prices(listed) == ("sale_price", {"a": 1299.5, "b": 12.5})
    assert find_prices(listed, "Cost").of("cz") == pytest.approx([3, np.nan], nan_ok=True)
    mixed = catalogue(price=["$1", "€2", "$3"])
    assert find_prices(mixed) is None and find_prices({}) is None
    for items, column, cause in [(mixed, "price", "one currency"), (listed, "eur", "no column")]:
        with pytest.raises(RecPilotError, match=cause):
            find_prices(items, column)


def test_tuning_returns_to_a_setting_once_another_has_changed():
    def rank(name, sessions, *, drops_seen, half_life, neighbours):
        best_half_life = 60 if neighbours == 5 else 3
        return (neighbours == 5) + (half_life == best_half_life) / 2

    validation = SimpleNamespace(sessions=None, score=lambda score: {"ndcg@10": np.array(score)})
    settings, _ = tune(SimpleNamespace(rank=rank), "item_knn", validation, deny_seen=False)
    assert settings == {"drops_seen": False, "half_life": 60, "neighbours": 5}
