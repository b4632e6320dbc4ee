"""The tables that are counted from a log: their values, and that none holds a held-out event."""

import collections
import copy

import jax
import numpy as np
import pytest

from recpilot_jax.catalogue import reduced_vectors
from recpilot_jax.catalogue.item_counts import LATE, count_items
from recpilot_jax.catalogue.reduced_vectors import Projection, lookalikes
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.prepare import Source, prepare
from recpilot_jax.data.split import Role
from recpilot_jax.policy.count_features import WEIGHTS
from recpilot_jax.policy.count_tables import DUE_DAYS, LOOKALIKES, NEIGHBOURS, STATISTICS
from recpilot_jax.policy.hyperparameters import Hyperparameters
from tests.fixtures import DAY, FIRST_ITEM

HYPER = Hyperparameters()


def scrambled(dataset, is_kept):
    """Returns the dataset with other items, actions and counts in the sessions not `is_kept`."""
    view = copy.copy(dataset.in_order())
    timeline, random = view.timeline, np.random.default_rng(0)
    limits = {"item": len(dataset.item_ids), "action": 4, "repeats": 9, "day": 10**5}
    noise = {name: random.integers(most, size=len(timeline.item)) for name, most in limits.items()}
    kept = is_kept[timeline.session]
    view.timeline = timeline._replace(
        **{name: np.where(kept, getattr(timeline, name), noise[name]) for name in noise}
    )
    return view


def assert_same_counts(dataset, other):
    jax.tree.map(
        np.testing.assert_array_equal, *(count_items(x, HYPER).counts for x in (dataset, other))
    )


@pytest.fixture(scope="module", params=["time", "last_purchase"])
def described(request, shop_with_vectors, tmp_path_factory):
    config = DataConfig(min_item_events=2, split=request.param)
    return prepare(shop_with_vectors, tmp_path_factory.mktemp("described"), config)


def test_no_table_holds_an_event_of_a_held_out_session(described):
    counted = count_items(described, HYPER)
    tokens = FIRST_ITEM + len(described.item_ids)
    shapes = counted.catalogue.shapes(tokens, len(WEIGHTS))
    assert jax.tree.map(np.shape, counted.counts._asdict()) == jax.tree.map(np.shape, shapes)
    assert all(x.any() for x in jax.tree.leaves(counted.counts[:-1])) and counted.projection
    assert_same_counts(described, scrambled(described, described.role == Role.TRAIN))
    with pytest.raises(AssertionError):
        assert_same_counts(described, scrambled(described, described.role != Role.TRAIN))


def test_the_sessions_that_fit_the_first_weights_are_not_in_their_counts(described):
    earlier = described.with_latest_held_out()
    is_counted, is_fitted = earlier.role == Role.TRAIN, earlier.role == Role.VALIDATION
    assert is_fitted.sum() > 10 and (described.role[is_counted | is_fitted] == Role.TRAIN).all()
    for session in np.flatnonzero(is_fitted):
        assert not is_counted[session:][earlier.user[session:] == earlier.user[session]].any()
    assert_same_counts(earlier, scrambled(earlier, is_counted))


def test_an_item_keeps_its_nearest_by_cosine_with_their_counts_each_way(prepared):
    walks = np.random.default_rng(0).integers(60, size=(40, 15)).tolist()
    rows = [(u, x, "purchase", n * DAY) for u, walk in enumerate(walks) for n, x in enumerate(walk)]
    dataset = prepared(rows, holds_out=False, min_item_events=10)
    assert 0 < dataset.tokens.num_items < len(dataset.item_ids)
    after, totals = collections.Counter(), collections.Counter()
    for walk in walks:
        walk = [str(x) for x, before in zip(walk, [None, *walk], strict=False) if x != before]
        for place, item in enumerate(walk):
            for distance, later in enumerate(walk[place + 1 : place + 1 + HYPER.pair_reach], 1):
                weight = (later != item) * distance**-0.5
                after[item, later] += weight
                totals.update({item: weight})
                totals.update({later: weight})
    tables, rare = count_items(dataset, HYPER).counts.token_counts, dataset.item_ids[-1]
    tokens, forwards, backwards = tables["neighbours"][-1].reshape(3, -1)
    near = [dataset.item_ids[int(token) - FIRST_ITEM] for token in tokens]
    assert forwards == pytest.approx([after[rare, x] for x in near], 1e-5)
    assert backwards == pytest.approx([after[x, rare] for x in near], 1e-5)
    cosine = {
        x: (after[rare, x] + after[x, rare]) / (totals[x] + HYPER.pair_shrinkage) ** 0.5
        for x in totals
    }
    best = sorted(cosine.values(), reverse=True)[:NEIGHBOURS]
    assert [cosine[x] for x in near] == pytest.approx(best, 2e-3)
    assert tables["statistics"][-1, STATISTICS.index("is_rare")] == 1


def test_an_item_that_ends_histories_of_any_length_is_late(prepared):
    walks = [["first", *map(str, range(length)), "last"] for length in range(1, 20)]
    rows = [(u, x, "purchase", n * DAY) for u, walk in enumerate(walks) for n, x in enumerate(walk)]
    dataset = prepared(rows, holds_out=False, min_item_events=1)
    statistics = count_items(dataset, HYPER).counts.token_counts["statistics"][FIRST_ITEM:]
    for name in LATE:
        lifts = statistics[:, STATISTICS.index(name)]
        assert dataset.item_ids[lifts.argmax()] == "last"
        assert lifts[dataset.item_ids.index("first")] < 0


def test_milk_is_due_again_and_a_dishwasher_is_not(tmp_path):
    random, rows = np.random.default_rng(0), ["user,item,action,time"]
    for user in range(60):
        phase, day_of_dishwasher = random.integers((10, 40)).tolist()
        for day in range(40):
            basket = [f"bread{random.integers(3)}"] + [f"milk{day % 3}"] * (day % 10 == phase)
            basket += [f"dishwasher{user % 3}"] * (day == day_of_dishwasher)
            basket += [f"tablets{user % 3}"] * (day == day_of_dishwasher + 1)
            rows += (f"{user},{item},purchase,{(20_000 + day) * DAY}" for item in basket)
    kinds = "bread", "milk", "dishwasher", "tablets"
    items = ["item,title,category", *(f"{x}{n},{x} {n},{x}" for x in kinds for n in range(3))]
    for name, lines in ("log.csv", rows), ("items.csv", items):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    source = Source(tmp_path / "log.csv", catalogue=tmp_path / "items.csv")
    counts, about, *_ = count_items(
        prepare(source, tmp_path / "data", DataConfig(holds_out=False)), HYPER
    )
    _, milk, dishwasher, tablets = (1 + about.categories.index(kind) for kind in kinds)
    just_bought, week_ago = (1 + DUE_DAYS.index(days) for days in (0, 7))
    assert counts.due[milk, just_bought] < -1 and counts.due[milk, week_ago] > 0.5
    assert counts.due[dishwasher, week_ago] < -1 and counts.due[dishwasher, 0] > 0
    assert counts.follows[dishwasher, tablets] > 1.5


@pytest.mark.parametrize("most_compared", [1000, 200])
def test_lookalikes_are_the_nearest_offered_items(most_compared, monkeypatch):
    monkeypatch.setattr(reduced_vectors, "MOST_COMPARED", most_compared)
    random = np.random.default_rng(0)
    raw = np.repeat(random.normal(0, 5, (3, 80)), 100, 0) + random.normal(7, 1, (300, 80))
    raw[0] = 0
    vectors, is_offered = Projection.fit(raw[1:]).reduced(raw), np.arange(300) % 7 > 0
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([0] + [1] * 299)
    found = lookalikes(vectors, is_offered)
    cosines = np.where(is_offered & ~np.eye(300, dtype=bool), vectors @ vectors.T, -2)
    wanted = np.argsort(-cosines)[:, :LOOKALIKES]
    shared = np.mean([len({*a} & {*b}) for a, b in zip(found[1:], wanted[1:], strict=True)])
    assert shared >= LOOKALIKES * (1 if most_compared > 300 else 0.6)
    assert not found[0].any() and is_offered[found[found > 0]].all()
