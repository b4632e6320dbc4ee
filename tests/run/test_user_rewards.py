import types

import jax.numpy as jnp
import numpy as np
import pytest

from recpilot_jax import RecPilotError, train
from recpilot_jax.evaluation.beyond_accuracy import Audience
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.steering import REWARD_VALUES
from recpilot_jax.policy.tokens import ACTIONS, EOS
from recpilot_jax.run.rewards.user_rewards import first_steering, load_rewards
from tests.fixtures import BUY, CART, CLICK, refusal, tiny_policy

SPEC, _ = tiny_policy(items=10)
LISTED = {
    "a": {"margin": "2.5", "size": None, "price": "$4.00", "kind": "tea", "shop": "1"},
    "b": {"margin": None, "size": "XL", "price": "$3.50", "kind": "Tea", "shop": "1"},
    "c": {"margin": "1", "size": None, "price": "$1.25", "kind": "milk", "shop": "1"},
}
DATA = types.SimpleNamespace(
    item_ids=list("abcdefghij"), actions=ACTIONS, purchase=3, catalogue=lambda: LISTED
)
A, B, C, D, E = range(8, 13)
SESSIONS = np.array(
    [
        [
            [CLICK, B, BUY, A, EOS, 0, 0, 0],
            [CART, A, B, BUY, B, EOS, 0, 0],
            [BUY, A, B, C, EOS, 0, 0, 0],
            [BUY, C, CLICK, D, E, BUY, C, EOS],
        ]
    ]
)
BATCH = Batch(None, None, np.array([[B]]), np.array([[True]]))


def margin(items):
    margins = items.numbers("Margin")
    return lambda sessions: margins[sessions.last_item]


def margin_that_hits(items):
    return lambda sessions: margin(items)(sessions) * sessions.hit


def carts_that_hit(items):
    cart = items.actions.index("cart")
    return lambda sessions: (sessions.actions == cart).sum(-1) * sessions.hit


def length(items):
    return lambda sessions: (sessions.items >= 0).sum(-1)


def one_for_each_token(items):
    return lambda sessions: sessions.items


def per_margin(items):
    return lambda sessions: 1 / margin(items)(sessions)


def only_short(items):
    return lambda sessions: 1 / (length(items)(sessions) == 1)


def constant(items):
    return lambda sessions: jnp.full(sessions.hit.shape, 3)


def by_size(items):
    return items.numbers("size")


def by_colour(items):
    return items.numbers("colour")


def loaded(weights):
    return load_rewards(
        {k.replace("*", f"{__name__}."): weights[k] for k in weights}, DATA, SPEC, {}
    )


def test_rewards_are_logged_apart_and_summed_by_weight():
    own = loaded({"*margin": 2.0, "*carts_that_hit": -1.0})
    parts = own.parts(SESSIONS, BATCH)
    assert {name: x[0].tolist() for name, x in parts.items()} == {
        "margin": [2.5, 0, 1, 1],
        "carts_that_hit": [0, 2, 0, 0],
    }
    assert own.weighted(parts).tolist() == [[5, -2, 2, 2]]


def test_a_reward_is_on_items_if_it_looks_at_the_last_alone_and_no_label_is_shared():
    own = loaded({"*margin": 1, "*margin_that_hits": 1, "*length": 1, "column(margin)": 1})
    assert {reward.about.name: reward.about.kind for reward in own.rewards} == {
        f"{__name__}.margin": "item",
        "margin_that_hits": "item",
        f"{__name__}.length": "basket",
        "column(margin)": "item",
    }
    assert len(own.on_items().rewards) == 3 and loaded({"*length": 1}).on_items() is None


@pytest.mark.parametrize(
    ("name", "label", "earned"),
    [
        ("column(Price)", "price", [4, 3.5, 1.25, 1.25]),
        ("budget(price, 8)", "budget", [4, 3.5, 0, 1.25]),
        ("budget('price',8.75)", "budget", [4, 3.5, 8.75, 1.25]),
        ("variety(kind)", "variety", [0, 0, 2 / 3, 1]),
        ("novelty", "novelty", [0, 1, 3, 3]),
    ],
)
def test_the_ready_made_rewards_by_hand(name, label, earned, monkeypatch):
    monkeypatch.setattr(
        Audience, "before_test", lambda _: Audience(np.array([8, 4, 1] + [2] * 7), 8)
    )
    own = loaded({name: 1.0})
    np.testing.assert_allclose(own.parts(SESSIONS, BATCH)[label], [earned], rtol=1e-6)
    assert all(np.isfinite(x).all() for x in first_steering(own, SPEC)[REWARD_VALUES].values())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("*missing", "has no attribute 'missing'"),
        ("*one_for_each_token", "must have the shape"),
        ("*per_margin", "not finite for 'b'"),
        ("*only_short", "not finite for a session of"),
        ("*constant", "is constant: every session that was tried earns 3"),
        ("*by_size", "size of 'b' is 'XL'"),
        ("*by_colour", "no catalogue with a column 'colour'"),
        ("column(colour)", "no column 'colour'. It has margin, size"),
        ("column(kind)", "needs numbers"),
        ("budget(price)", "an amount above 0"),
        ("variety(shop)", "fewer than two values"),
        ("profit(price)", "ready-made rewards are column"),
        ("margin", "module.function, or one of column"),
    ],
)
def test_a_faulty_reward_is_named_with_its_fault(name, message):
    with pytest.raises(RecPilotError, match=message) as refused:
        loaded({name: 1.0})
    assert name.strip("*") in str(refused.value).partition(". ")[0]


def test_a_faulty_reward_stops_a_run_before_anything_is_written(tiny_flags, tmp_path):
    flags = [f"--run_dir={tmp_path}/run", "--gin.GrpoConfig.own_rewards={'budget(price, 0.5)': 1}"]
    assert "budget(price, 0.5) cannot be used. It is constant" in refusal(
        train, *tiny_flags, *flags
    )
    assert not (tmp_path / "run").exists()
