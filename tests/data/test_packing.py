"""The clickstream, and the packed rows and targets that are cut from it."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.packing import PackedLoader, packed_shape, packed_tokens
from recpilot_jax.data.split import Role
from recpilot_jax.policy.batch import PackedShape
from recpilot_jax.policy.tokens import BOS, EOS
from tests.fixtures import BUY, CLICK, DAY, FIRST_ITEM, TINY

DAYS = ["a b b a +a", "c", "+d", "+e"]
"""One user's sessions. A plus marks a purchase."""


def events(days, user="u"):
    return [
        (user, word.lstrip("+"), "purchase" if "+" in word else "click", day * DAY + 3600 * hour)
        for day, words in enumerate(days, 20_000)
        for hour, word in enumerate(words.split())
    ]


def names(dataset, tokens):
    return "".join("^" if t == BOS else dataset.item_ids[t - FIRST_ITEM] for t in tokens if t)


def first_batch(dataset, length, sessions=1):
    return next(
        PackedLoader(dataset, PackedShape(1, length, sessions), 8, 0.1, 0).batches(
            0, 1, np.arange(1)
        )
    )


def test_a_return_to_an_item_is_a_step_of_its_own_so_no_count_knows_the_future(prepared):
    dataset = prepared(events(DAYS), holds_out=False)
    history = first_batch(dataset, 8).history
    assert names(dataset, history.tokens[0]) == "^abaacde"
    assert history.repeats[0].tolist() == [0, 1, 2, 1, 1, 1, 1, 1]
    assert history.opens[0].tolist() == [1, 1, 0, 0, 0, 1, 1, 1]
    assert history.hour[0].tolist() == [0, 1, 2, 4, 5, 1, 1, 1]
    assert history.weekday[0].tolist() == [0, 5, 5, 5, 5, 6, 7, 1]  # Day 20,000 is a Friday.


def test_a_sessions_end_is_asked_about_the_next_and_any_other_step_about_its_own(prepared):
    pairs = first_batch(prepared(events(DAYS), holds_out=False), 16).pairs
    found = {
        (a, t): w for a, t, w in zip(*(x[0].tolist() for x in pairs), strict=True) if w and a < 8
    }
    of_next = {(0, 4): 1, (4, 5): 0.1, (5, 6): 1, (6, 7): 1}
    within, after_next = dict.fromkeys([(1, 4), (2, 4), (3, 4)], 0.15), {(5, 7): 0.3}
    weights = of_next | within | after_next
    # A pair is as recent as its later step, or within a session and after next, as its asker.
    left = {pair: 7 - pair[pair in of_next] for pair in weights}
    assert found == pytest.approx({x: weights[x] * (1 + left[x] / 2) ** -0.5 for x in weights})


def test_the_decoder_writes_what_followed_with_no_step_twice(prepared):
    dataset = prepared(events(DAYS), holds_out=False)
    batch = first_batch(dataset, 8, sessions=8)
    a, b = (dataset.item_ids.index(item) + FIRST_ITEM for item in "ab")
    written = {
        q: [t for t in s if t] for q, s in zip(batch.decoded[0], batch.target[0], strict=True)
    }
    assert written[0] == [CLICK, a, b, BUY, a, EOS]
    assert (written[3], written[7]) == ([BUY, a, EOS], [])


def test_a_pass_holds_each_training_step_once_and_nothing_held_out(shop_data):
    cells, ordered = packed_tokens(shop_data), shop_data.in_order()
    tokens = first_batch(shop_data, cells).history.tokens[0]
    trained = shop_data.role[ordered.timeline.session] == Role.TRAIN
    assert sorted(tokens[tokens != BOS] - FIRST_ITEM) == sorted(ordered.timeline.item[trained])
    assert packed_shape(shop_data, dataclasses.replace(TINY, history_length=512), 1).length == 128


def test_batches_resume_anywhere_and_a_host_makes_only_its_rows(shop_data):
    def batches(start, places=None):
        stream = PackedLoader(shop_data, PackedShape(4, 64, 2), 8, 0.1, 3).batches(
            start, 2, np.arange(4) if places is None else places
        )
        return list(itertools.islice(stream, 14 - start))

    for whole, own in zip(batches(0)[9:], batches(9, np.array([1, 3])), strict=True):
        jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[1::2], b), whole, own)


def test_a_history_before_checkout_ends_before_the_first_purchase(prepared):
    dataset = prepared(events(["+a", "+b", "+c", "a b +b a +a"]))
    test = dataset.sessions(Role.TEST)
    for view, steps, in_session in ((dataset, "^abc", 0), (dataset.before_checkout(), "^abcab", 1)):
        history = Examples(view, TINY, test).history(test)
        assert names(dataset, history.tokens[0]) == steps and history.in_session == [in_session]
        assert history.repeats.max() == 1 and not history.now.any()


def test_training_on_everything_gives_tokens_to_items_of_the_held_out_sessions(prepared):
    rows = events(["a +a", "a +a", "x +x", "x +x y"])
    dataset = prepared(rows, min_item_events=3)
    everything = dataset.with_everything()
    assert (dataset.tokens.num_items, everything.item_ids) == (1, ["a", "x", "y"])
    assert everything.tokens.num_items == 2 and everything.buys.all()
    assert names(everything, first_batch(everything, 10).history.tokens[0]) == "^aaaaxxxxy"
    assert dataset.role.any() and not everything.role.any()
