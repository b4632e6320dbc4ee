import jax
import jax.numpy as jnp
import numpy as np
import pytest

from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.learner.mesh import WHOLE, make_mesh, on_each_device
from recpilot_jax.learner.rewards import (
    basket_reward,
    format_reward,
    group_measures,
    lifelike_reward,
    reward_parts,
)
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.tokens import EOS, Tokens
from tests.fixtures import BUY, CART, CLICK, tiny_policy

A, B, C, D = range(8, 12)
SESSIONS = jnp.array(
    [
        [
            [CLICK, A, BUY, A, EOS, 0, 0],
            [CLICK, A, D, BUY, A, C, EOS],
            [BUY, B, EOS, 0, 0, 0, 0],
            [CLICK, CART, EOS, 0, 0, 0, 0],
        ]
    ]
)


def test_the_four_parts_by_hand():
    # A and B were bought and C was clicked. D has a cosine of 0.6 with A, and padding would have 1.
    embeddings = jnp.array([[3.0, 0, 0, 4]] * 8 + [*np.eye(4)[:3] * 2, [3.0, 0, 0, 4]])
    target = np.array([[CLICK, C, BUY, A, B, EOS, 0]])
    batch = Batch(None, target, np.array([[A, B, C, 0]]), np.array([[True, True, False, False]]))
    spec, _ = tiny_policy(items=4, session_length=7, network="paper")
    parts = reward_parts(SESSIONS, batch, embeddings, spec)
    assert parts["outcome"].tolist() == [[1, 0, 1, 0]]
    np.testing.assert_allclose(parts["process"], [[1, 3.6 / 4, 1, 0]], atol=1e-6)
    np.testing.assert_allclose(parts["length"], np.exp(-0.2 * np.array([[1, 1, 3, 3]])), atol=1e-6)
    assert parts["format"].tolist() == [[0, 0, -1, -1]]


def test_opening_with_a_purchase_is_free_where_the_data_does_it():
    assert format_reward(SESSIONS, Grammar(Tokens(4), 7, True)).tolist() == [[0, 0, 0, -1]]


@pytest.mark.parametrize(("real_steps", "for_a_step"), [(2, 0), (4, 0.25), (1, -2)])
@pytest.mark.parametrize(("given", "for_ending"), [(0.75, 0.5), (None, 0.5 / 0.75**2)])
def test_the_lifelike_rewards_by_hand_with_padding(real_steps, for_a_step, given, for_ending):
    usual, long = [CLICK, A, BUY, A, EOS, 0], [CLICK, A, D, BUY, A, EOS]
    sessions = jnp.array([[usual, long, [BUY, B, EOS, 0, 0, 0], usual], [[0] * 6] * 4])
    config = GrpoConfig(distinct_weight=2.0, distinct_share=given, mean_length_weight=2.0)

    def reward(sessions):
        measures, real = group_measures(sessions, A), jnp.array([real_steps, 0])
        return measures, lifelike_reward(config, measures, real, real > 0, 0.75)

    mesh = make_mesh(jax.devices()[:2])
    measures, earned = jax.jit(on_each_device(reward, mesh, WHOLE, WHOLE))(sessions)
    assert measures["distinct_endings"][0].mean() == pytest.approx(0.5)
    expected = np.array([0, 0, for_ending, 0]) + for_a_step * np.array([0, 1, -1, 0])
    np.testing.assert_allclose(earned[0], expected, atol=1e-6)


def test_a_baskets_accuracy_is_the_f1_of_its_purchases():
    batch = Batch(None, None, jnp.array([[A, B, D]]), jnp.array([[True, True, False]]))
    found = basket_reward(SESSIONS, batch, Grammar(Tokens(4), 7, True))
    np.testing.assert_allclose(found[0], [2 / 3, 1 / 2, 2 / 3, 0], atol=1e-6)
