import functools

import jax
import numpy as np
from scipy.special import softmax

from recpilot_jax.kernels.head import token_logits
from recpilot_jax.kernels.top_p import draw
from recpilot_jax.policy.grammar import Allowed, Prefixes
from tests.fixtures import (
    BUY,
    CLICK,
    FIRST_ITEM,
    SMALL_TILES,
    assert_frequencies,
    random_batch,
    tiny_policy,
    with_rows_repeated,
)

SPEC, PARAMS = tiny_policy(items=30, network="copy")
HISTORY = random_batch(SPEC, 1, rare=True).history
RARE = SPEC.tokens.size + 1
NEW = min(set(range(FIRST_ITEM, RARE)) - set(HISTORY.tokens[0]))
TOKENS = np.arange(RARE + 2)


@functools.partial(jax.jit, static_argnums=3)
def head_at(params, sessions, end, mentions):
    policy = SPEC.bind(params)
    encoding = policy.encode(HISTORY)
    states = policy.decode(encoding, sessions)[:, :, end]
    allowed = Allowed(np.zeros((1, 1, FIRST_ITEM), bool), np.ones((1, 1), bool))
    written = Prefixes(sessions, end.reshape(1, 1, 1)) if mentions else None
    return policy.head(encoding, states, allowed, 1.0, written)


def head_after(*tokens, mentions=True):
    """For the item that follows these tokens."""
    return head_at(PARAMS, np.array([[[*tokens] + [0] * (8 - len(tokens))]]), len(tokens), mentions)


def logits_of(head):
    tokens = np.delete(TOKENS, [RARE - 1, RARE + 1])[None, None]
    return np.asarray(jax.jit(token_logits)(head, tokens))[0, 0]


def test_only_the_items_that_the_session_named_gain_from_it():
    session = (CLICK, NEW, RARE, BUY)
    gain = logits_of(head_after(*session)) - logits_of(head_after(*session, mentions=False))
    assert np.flatnonzero(gain > 1e-4).tolist() == [NEW, len(gain) - 1] and gain.min() > -1e-4


def test_an_item_is_not_named_twice_in_one_run():
    assert softmax(logits_of(head_after(CLICK, NEW)))[NEW] < 1e-6
    assert softmax(logits_of(head_after(CLICK, NEW, BUY)))[NEW] > 0.1


def test_top_p_sees_an_item_once_with_all_its_mass():
    head = head_after(CLICK, NEW, RARE, BUY)
    ids = [id for id in np.ravel(head.extra_ids).tolist() if id >= 0]
    assert len(set(ids)) == len(ids)

    shares = np.asarray(softmax(logits_of(head)), np.float64)
    kept = np.array([shares[shares > share].sum() < 0.9 for share in shares])
    assert kept[[NEW, -1]].all() and not kept[FIRST_ITEM:].all()
    many = with_rows_repeated(head, 5000)
    keys = jax.random.split(jax.random.key(0), (1, 5000))
    tokens = jax.jit(lambda head: draw(head, keys, 0.9, SMALL_TILES))(many).tokens
    assert_frequencies(np.minimum(tokens, RARE - 1), shares * kept / shares[kept].sum())
