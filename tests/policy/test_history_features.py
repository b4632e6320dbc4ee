import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from recpilot_jax.policy.batch import History
from recpilot_jax.policy.networks.copy.history_features import (
    DAYS,
    VISITS,
    feature_count,
    history_features,
)

STEP = st.tuples(st.integers(8, 14), st.integers(0, 3), st.integers(1, 9), st.integers(0, 5))
"""A token, an action, its repeats and the days until the next step."""
features_of = jax.jit(history_features, static_argnums=(1, 2))


def history_of(steps):
    columns = np.zeros((4, 1, 12), np.int32)
    if steps:
        columns[:, 0, : len(steps)] = np.array(steps).T
        columns[3, 0, len(steps) - 1] = 0
        columns[3, 0] = columns[3, 0, ::-1].cumsum()[::-1]
    return History(*columns)


@settings(max_examples=40)
@given(st.lists(STEP, max_size=12))
def test_each_item_has_one_slot_with_the_counts_of_its_own_steps(steps):
    history = history_of(steps)
    (tokens,), (features,) = jax.device_get(features_of(history, 8, 4))
    assert sorted(tokens[tokens > 0]) == sorted({step[0] for step in steps})
    assert features.shape == (8, feature_count(4)) and np.abs(features).max() < 6

    visits = sorted(set(history.age[history.tokens > 0]))
    for token, found in zip(tokens[tokens > 0], features, strict=False):
        age, repeats = (x[history.tokens == token] for x in (history.age, history.repeats))
        by_visit = [sum(0.5 ** (visits.index(a) / life) for a in age) for life in VISITS]
        by_day = [(weight * 0.5 ** (age / life)).sum() for weight in (1, repeats) for life in DAYS]
        expected = np.log(np.array([*by_visit, *by_day]) + 0.1)
        np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-5)


def test_with_too_few_slots_the_frequent_and_the_recent_stay():
    steps = [(token, 0, 1, 1) for token in (9, 8, 9, 10, 9, 11, 12)]
    assert features_of(history_of(steps), 3, 4).tokens.tolist() == [[9, 12, 11]]
