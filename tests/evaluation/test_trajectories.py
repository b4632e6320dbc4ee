import numpy as np
import pytest

from recpilot_jax.data.split import Role
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.evaluation.trajectories import real_measures, simulated_measures
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.tokens import EOS
from tests.fixtures import BUY, CART, CLICK, DAY


def test_the_measures_by_hand(prepared):
    rows = [("u", item, "click", 0) for item in "abcde"]
    rows += [("u", "a", "click", DAY), ("u", "b", "click", DAY), ("u", "a", "purchase", DAY + 1)]
    test = HeldOut(prepared(rows), Role.TEST)
    a, c, d = (test.dataset.item_ids.index(item) + 8 for item in "acd")
    grammar = Grammar(test.dataset.tokens, 6, False, enforced=False)
    samples = [
        [CLICK, a, c, BUY, a, EOS],
        [CLICK, c, c, BUY, c, EOS],
        [CLICK, CART, d, BUY, a, EOS],
        [CLICK, d, CART, d, CLICK, c],
    ]
    assert simulated_measures(test, grammar, np.array([samples])) == pytest.approx(
        {
            "well_formed": 1 / 4,
            "steps": 11 / 4,
            **{"share/click": 6 / 11, "share/favorite": 0},
            **{"share/cart": 2 / 11, "share/purchase": 3 / 11},
            "ends_in_real_purchase": 2 / 4,
            "items_in_real_session": (1 / 2 + 1 / 2) / 4,
            "real_items_reached": 1 / 2,
            "distinct_endings": 2 / 4,
            "coverage": 3 / 5,
        }
    )
    real = real_measures(test, grammar)
    assert (real["steps"], real["share/click"]) == (3, pytest.approx(2 / 3))
