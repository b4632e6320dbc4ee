import dataclasses
import itertools

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recpilot_jax.data.batches import ExampleLoader, Examples, balanced_sessions
from recpilot_jax.data.history_formats import HISTORY_FORMATS
from recpilot_jax.data.split import Role
from recpilot_jax.data.targets import TargetSteps, session_items, targets
from recpilot_jax.data.timeline import Timeline
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.tokens import EOS, Tokens
from tests.fixtures import BUY, CART, CLICK, COPY, DAY

TOKENS, PURCHASE = Tokens(20), 3
STEPS = st.tuples(st.integers(0, 3), st.integers(0, 19))
"""An action and an item."""


def steps_of(*sessions):
    rows = [(row, action, item + 8) for row, s in enumerate(sessions) for action, item in s]
    return TargetSteps(*np.array(rows).T, PURCHASE)


def history_of(sessions, days, **settings):
    """Items from 20 up are rare."""
    action, item = np.array([step for session in sessions for step in session]).T
    timeline = Timeline(item, action, item + 1, *[np.array(days)] * 2, np.flatnonzero(item < 20))
    edges = np.cumsum([0, *map(len, sessions)])
    config = dataclasses.replace(COPY, **settings)
    build = HISTORY_FORMATS[config.traits.history].build
    return build(timeline, edges[:-1], edges[1:], TOKENS.first_item, config.history_length)


def batches(dataset, sessions, rows, seed, start=0, folds=1):
    return ExampleLoader(dataset, COPY, sessions, rows, seed).batches(start, folds, np.arange(rows))


def test_a_target_is_action_runs_up_to_the_last_purchase():
    session = [(0, 1), (0, 2), (2, 2), (3, 2), (0, 5)]
    assert targets(steps_of(session, session[:3]), 9).tolist() == [
        [CLICK, 9, 10, CART, 10, BUY, 10, EOS, 0],
        [CLICK, 9, 10, CART, 10, 0, 0, 0, 0],
    ]


def test_a_long_session_keeps_the_purchase_and_the_steps_that_led_to_it():
    session = [*((0, item) for item in range(15)), (2, 3), (0, 15), (3, 3)]
    assert targets(steps_of(session), 10).tolist() == [
        [CLICK, 8, 11, CART, 11, CLICK, 23, BUY, 11, EOS]
    ]


@given(st.lists(st.lists(STEPS, min_size=1, unique=True), min_size=1), st.integers(5, 16))
def test_any_target_is_part_of_its_session_and_ends_as_it_does(sessions, length):
    for session, target in zip(sessions, targets(steps_of(*sessions), length), strict=True):
        kept, purchases = list(TOKENS.steps(target)), [s for s in session if s[0] == PURCHASE]
        assert kept == [step for step in session if step in kept] and kept[0] == session[0]
        runs = len(list(itertools.groupby(action for action, _ in kept)))
        assert (target > 0).sum() == len(kept) + runs + bool(purchases)
        assert (EOS in target) == bool(purchases)
        assert not purchases or kept[-1] == purchases[-1]


def test_rewards_see_the_sessions_items_with_the_purchases_first():
    items, bought = session_items(steps_of([(0, 1), (3, 1), (0, 2), (0, 3)]), 4)
    assert (items.tolist(), bought.tolist()) == ([[9, 11, 10, 9]], [[True, False, False, False]])


def test_a_history_is_the_last_steps_aged_from_its_own_end():
    steps = [(0, 1), (0, 2), (2, 2), (0, 3), (0, 22)]
    history = history_of([steps, [], steps[:1]], [0, 1, 3, 8, 9, 50], history_length=4)
    assert history.tokens.tolist() == [[10, 10, 11, 30], [0, 0, 0, 0], [9, 0, 0, 0]]
    assert history.action[0].tolist() == [0, 2, 0, 0] and history.repeats[0, 2] == 4
    assert history.age.tolist() == [[8, 6, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]]


def test_the_papers_history_is_action_runs_that_restart_each_session_without_rare_items():
    steps = [(0, 1), (0, 2), (0, 3), (0, 22), (2, 3), (2, 4)]
    paper = {"history_length": 7, "network": "paper"}
    history = history_of([steps], [0, 0, 0, 0, 0, 1], **paper)
    assert history.tokens.tolist() == [[CLICK, 10, 11, CART, 11, CART, 12]]


def test_every_training_target_is_one_that_the_grammar_allows(shop_data):
    sessions = shop_data.training_sessions(browsing=False)
    batch = Examples(shop_data, COPY, sessions).batch(sessions)
    allowed = Grammar(shop_data.tokens, 8, shop_data.opens_with_purchase).along(batch.target)
    choices = np.concatenate([allowed.specials, allowed.items[..., None]], -1)
    assert np.take_along_axis(choices, np.minimum(batch.target, 8)[..., None], -1).all()
    in_history = (batch.target[..., None] == batch.history.tokens[:, None]).any(-1)
    assert in_history[batch.target >= shop_data.tokens.size].all()


def test_a_rare_item_is_a_target_only_beside_a_history_that_holds_it(prepared):
    rows = [("u", "common", "click", 0)] * 3 + [("u", "seen", "click", 0)]
    rows += [("u", item, "purchase", DAY) for item in ("seen", "unseen")]
    dataset = prepared(rows, min_item_events=3, holds_out=False)
    batch = Examples(dataset, COPY, np.arange(2)).batch(np.array([1]))
    assert batch.target[0, :4].tolist() == [BUY, dataset.item_ids.index("seen") + 8, EOS, 0]


def test_no_training_example_changes_when_the_held_out_sessions_do(shop_data):
    def examples(dataset):
        sessions = dataset.training_sessions(browsing=True)
        return Examples(dataset, COPY, sessions).batch(sessions)

    altered = type(shop_data)(shop_data.folder)
    _, held_out = altered.timeline.known_steps(*altered.span(np.flatnonzero(altered.role > 0)))
    item = altered.timeline.item.copy()
    item[held_out] = 0
    altered.timeline = altered.timeline._replace(item=item)
    jax.tree.map(np.testing.assert_array_equal, examples(altered), examples(shop_data))


def test_a_test_history_ends_before_its_session(shop_data):
    sessions = shop_data.sessions(Role.TEST)
    config = dataclasses.replace(COPY, history_length=999)
    lengths = (Examples(shop_data, config, sessions).history(sessions).tokens > 0).sum(-1)
    for session, length in zip(sessions, lengths, strict=True):
        earlier = np.flatnonzero(shop_data.user[:session] == shop_data.user[session])
        assert length == np.diff(shop_data.span(earlier), axis=0).sum()


def test_batches_are_seeded_cover_each_epoch_and_resume(shop_data):
    sessions = shop_data.training_sessions(browsing=True)[:30]

    def take(order, count):
        return [target for _ in range(count) for target in next(order).target.tolist()]

    head = take(batches(shop_data, sessions, 5, seed=0), 12)
    everything = Examples(shop_data, COPY, sessions).batch(sessions).target.tolist()
    assert sorted(head[:30]) == sorted(head[30:]) == sorted(everything) and head[:30] != head[30:]
    assert take(batches(shop_data, sessions, 5, seed=1), 12) != head

    whole = take(batches(shop_data, sessions, 100, seed=0), 14)
    for start in (4, 6, 7):  # Within the first block of six batches, at its end, and past it.
        resumed = batches(shop_data, sessions, 100, seed=0, start=start)
        assert take(resumed, 14 - start) == whole[100 * start :]


def test_a_batch_holds_the_users_of_one_fold_even_after_resuming(shop_data):
    sessions = shop_data.training_sessions(browsing=True)
    examples = Examples(shop_data, COPY, sessions)

    def rows(batch):
        return set(map(tuple, np.hstack([batch.history.tokens, batch.target]).tolist()))

    folds = [rows(examples.batch(some)) for some in shop_data.by_fold(sessions, 3)]
    whole = list(itertools.islice(batches(shop_data, sessions, 9, 0, folds=3), 8))
    assert all(rows(batch) < folds[number % 3] for number, batch in enumerate(whole))
    resumed = batches(shop_data, sessions, 9, 0, start=4, folds=3)
    for batch, expected in zip(resumed, whole[4:], strict=False):
        assert rows(batch) == rows(expected)


def test_sessions_with_a_purchase_are_repeated_to_about_half(prepared):
    rows = [("u", "a", "click" if day % 6 else "purchase", day * DAY) for day in range(72)]
    dataset = prepared(rows, holds_out=False)
    assert dataset.buys[balanced_sessions(dataset, browsing=True)].mean() == 0.5
    assert len(balanced_sessions(dataset, browsing=False)) == 12
