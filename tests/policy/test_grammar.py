import itertools
import re

import jax
import numpy as np
import pytest

from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.tokens import EOS, PAD, Tokens
from tests.fixtures import BUY, CART, CLICK, FIRST_ITEM

LETTERS = {PAD: "_", EOS: ".", CLICK: "c", CART: "k", BUY: "b", FIRST_ITEM: "i"}


@pytest.mark.parametrize("opens_with_purchase", [False, True])
def test_it_allows_exactly_the_well_formed_sessions_and_has_no_dead_end(opens_with_purchase):
    sessions = np.array(list(itertools.product(LETTERS, repeat=7)))
    allowed = jax.jit(Grammar(Tokens(1), 7, opens_with_purchase).along)(sessions)
    choices = np.concatenate([allowed.specials, allowed.items[..., None]], -1)
    legal = np.take_along_axis(choices, sessions[..., None], -1)[..., 0]
    # `along` takes any padding as forced, so only sessions padded after an end are asked about.
    texts = ["".join(map(LETTERS.get, session)) for session in sessions]
    asked = np.array([not re.search(r"(^|[^._])_", text) for text in texts])

    pattern = re.compile(("" if opens_with_purchase else "(?!b)") + r"([ckb]i+)*bi+\._*")
    expected = [bool(pattern.fullmatch(t)) and not re.search(r"([ckb])i+\1", t) for t in texts]
    assert legal.all(-1)[asked].tolist() == np.array(expected)[asked].tolist()
    reachable = legal.cumprod(-1)[:, :-1].astype(bool)
    assert choices[:, 1:].any(-1)[reachable].all()


def test_forced_tokens_are_no_choice():
    session = np.array([CLICK, 8, 8, BUY, 8, EOS])
    assert Grammar(Tokens(5), 6, False).along(session).is_choice().tolist() == [
        *(True, True, True),
        False,  # The purchase must come now, or the session would not fit.
        True,
        False,
    ]


def test_turned_off_it_allows_any_order():
    allowed = Grammar(Tokens(5), 4, False, enforced=False).along(np.array([BUY, BUY, EOS, PAD]))
    assert allowed.items.tolist() == [True, True, True, False]
    assert allowed.specials[:3, [EOS, CLICK, BUY]].all()
