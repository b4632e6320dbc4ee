import dataclasses
import itertools

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recpilot_jax.data.batches import Examples, training_batches
from recpilot_jax.data.split import Role
from recpilot_jax.data.targets import session_items, targets
from recpilot_jax.data.timeline import Timeline, histories
from recpilot_jax.tokens import EOS, PURCHASE, Tokens
from tests.fixtures import BUY, CART, CLICK, TINY

TOKENS = Tokens(20)
STEPS = st.tuples(st.integers(0, 3), st.integers(0, 23))
"""An action and an item. Items from 20 up are rare."""


def laid_out(sessions, days=None):
    """A timeline of these lists of steps, with their spans."""
    action, item = np.array([step for session in sessions for step in session]).T
    days = np.zeros_like(item) if days is None else np.array(days)
    timeline = Timeline(item, action, item + 1, days, np.flatnonzero(item < 20))
    edges = np.cumsum([0, *map(len, sessions)])
    return timeline, edges[:-1], edges[1:], TOKENS


def test_a_target_is_action_runs_up_to_the_last_purchase():
    session = [(0, 1), (0, 22), (0, 2), (2, 2), (3, 2), (0, 5)]
    assert targets(*laid_out([session, session[:4]]), 9).tolist() == [
        [CLICK, 9, 10, CART, 10, BUY, 10, EOS, 0],
        [CLICK, 9, 10, CART, 10, 0, 0, 0, 0],
    ]


def test_a_long_session_keeps_the_purchase_and_the_steps_that_led_to_it():
    session = [*((0, item) for item in range(15)), (2, 3), (0, 15), (3, 3)]
    assert targets(*laid_out([session]), 10).tolist() == [
        [CLICK, 8, 11, CART, 11, CLICK, 23, BUY, 11, EOS]
    ]


@given(st.lists(st.lists(STEPS, min_size=1, unique=True), min_size=1), st.integers(5, 16))
def test_any_target_is_part_of_its_session_and_ends_as_it_does(sessions, length):
    sessions = [[(0, 19), *(s for s in session if s != (0, 19))] for session in sessions]
    for session, target in zip(sessions, targets(*laid_out(sessions), length), strict=True):
        known = [step for step in session if step[1] < 20]
        kept, purchases = list(TOKENS.steps(target)), [s for s in known if s[0] == PURCHASE]
        assert kept == [step for step in known if step in kept] and kept[0] == known[0]
        runs = len(list(itertools.groupby(action for action, _ in kept)))
        assert (target > 0).sum() == len(kept) + runs + bool(purchases)
        assert (EOS in target) == bool(purchases)
        assert not purchases or kept[-1] == purchases[-1]


def test_rewards_see_each_item_once_with_the_purchases_first():
    items, bought = session_items(*laid_out([[(0, 1), (3, 1), (0, 2), (0, 3), (3, 21)]]), 4)
    assert (items.tolist(), bought.tolist()) == ([[9, 11, 10, 0]], [[True, False, False, False]])


def test_a_history_is_the_last_known_steps_aged_from_its_own_end():
    steps = [(0, 1), (0, 2), (2, 2), (0, 3), (0, 22)]
    history = histories(*laid_out([steps, [], steps[:1]], [0, 1, 3, 8, 9, 50]), 3, features=True)
    assert history.tokens.tolist() == [[10, 10, 11], [0, 0, 0], [9, 0, 0]]
    assert history.action[0].tolist() == [0, 2, 0] and history.repeats[0].tolist() == [3, 3, 4]
    assert history.age.tolist() == [[7, 5, 0], [0, 0, 0], [0, 0, 0]]


def test_the_papers_history_is_action_runs_that_restart_each_day():
    layout = laid_out([[(0, 1), (0, 2), (0, 3), (2, 3), (2, 4)]], [0, 0, 0, 0, 1])
    assert histories(*layout, 7, features=False).tokens.tolist() == [
        [CLICK, 10, 11, CART, 11, CART, 12]
    ]


def test_no_training_example_changes_when_the_held_out_sessions_do(shop_data):
    def examples(dataset):
        sessions = dataset.training_sessions(browsing=True)
        return Examples(dataset, TINY, sessions).batch(sessions)

    altered = type(shop_data)(shop_data.folder)
    _, held_out = altered.timeline.known_steps(*altered.span(np.flatnonzero(altered.role > 0)))
    item = altered.timeline.item.copy()
    item[held_out] = 0
    altered.timeline = altered.timeline._replace(item=item)
    jax.tree.map(np.testing.assert_array_equal, examples(altered), examples(shop_data))


def test_a_test_history_ends_before_its_session(shop_data):
    sessions = shop_data.sessions(Role.TEST)
    config = dataclasses.replace(TINY, history_length=999)
    lengths = (Examples(shop_data, config, sessions).history(sessions).tokens > 0).sum(-1)
    for session, length in zip(sessions, lengths, strict=True):
        earlier = np.flatnonzero(shop_data.user[:session] == shop_data.user[session])
        assert length == len(shop_data.timeline.known_steps(*shop_data.span(earlier))[0])


def test_batches_are_seeded_cover_each_epoch_and_resume(shop_data):
    sessions = shop_data.training_sessions(browsing=True)[:30]

    def take(order, count):
        return [target for _ in range(count) for target in next(order).target.tolist()]

    order = training_batches(shop_data, TINY, sessions, 5, seed=0)
    head, position, rest = take(order, 4), order.get_state(), take(order, 8)
    everything = Examples(shop_data, TINY, sessions).batch(sessions).target.tolist()
    assert sorted(head + rest[:10]) == sorted(rest[10:]) == sorted(everything)
    assert head + rest[:10] != rest[10:]
    resumed = training_batches(shop_data, TINY, sessions, 5, seed=0)
    resumed.set_state(position)
    assert take(resumed, 8) == rest
    assert take(training_batches(shop_data, TINY, sessions, 5, seed=1), 4) != head
