import jax
import jax.numpy as jnp
import numpy as np
import pytest

from recpilot_jax.kernels.head import whole_logits
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.losses import purchase_loss
from tests.fixtures import random_head, tiny_policy

SPEC, _ = tiny_policy(items=12)
HEAD = random_head(0, 2, 1, 20, 3, closed_share=0)
# The first session bought two items and an unnameable one, and the second bought one.
ITEMS, BOUGHT = np.array([[9, 10, 99], [11, 12, 0]]), np.array([[1, 1, 1], [1, 0, 0]], bool)
WEIGHTS = np.array([1, 1, 1 + 1 / np.log2(3)])


def loss_and_gradient(focus, bought=BOUGHT, browsing=0.0):
    def loss(hidden):
        head = HEAD._replace(hidden=hidden)
        mean = purchase_loss(SPEC, head, Batch(None, None, ITEMS, bought), focus, browsing)
        return mean.total / mean.weight

    return jax.jit(jax.value_and_grad(loss))(HEAD.hidden)


def shares(hidden):
    every = jax.nn.softmax(whole_logits(HEAD._replace(hidden=hidden)))[:, 0]
    return every[jnp.array([0, 0, 1]), jnp.array([9, 10, 11])]


def test_a_purchase_weighs_as_it_does_in_ndcg():
    expected = np.average(-np.log(shares(HEAD.hidden)), weights=WEIGHTS)
    assert loss_and_gradient(0.0)[0] == pytest.approx(expected, rel=1e-5)


def test_at_full_focus_it_climbs_the_expected_outcome_reward():
    expected = jax.grad(lambda hidden: -jnp.log(shares(hidden) @ WEIGHTS))(HEAD.hidden)
    np.testing.assert_allclose(loss_and_gradient(1.0)[1], expected, atol=1e-5)


@pytest.mark.parametrize("browsing", [0.0, 0.5])
def test_a_session_that_buys_nothing_counts_by_its_weight(browsing):
    every = jax.nn.softmax(whole_logits(HEAD))[:, 0]
    losses = -np.log(every[np.array([0, 0, 1, 1]), np.array([9, 10, 11, 12])])
    expected = np.average(losses, weights=[1, 1, browsing, browsing])
    found, _ = loss_and_gradient(0.0, BOUGHT & np.array([[True], [False]]), browsing)
    assert found == pytest.approx(expected, rel=1e-5)
