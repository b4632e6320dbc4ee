import jax
import jax.numpy as jnp
import numpy as np
import pytest

from recpilot_jax.learner import objective


@pytest.mark.parametrize("reward", [0.2, 0.0, -0.7, 1234.567])
def test_a_tied_group_has_advantages_of_exactly_zero(reward):
    rewards = np.full((2, 8), reward, np.float32)
    rewards[1, 3] = np.nextafter(rewards[1, 3], 2 * rewards[1, 3])
    assert not jax.jit(objective.group_advantages)(rewards).any()


def test_each_group_is_normalised_by_its_own_mean_and_spread():
    advantages = objective.group_advantages(jnp.array([[0.0, 1, 0, 1], [10, 10, 10.5, 10.5]]))
    np.testing.assert_allclose(advantages, [[-1, 1, -1, 1], [-1, -1, 1, 1]], atol=1e-6)


def test_clipping_stops_the_gradient_only_where_the_ratio_has_moved_the_right_way():
    ratio, advantages = jnp.tile(jnp.array([0.5, 1, 1.5]), (1, 2, 1)), jnp.array([[1.0, -1]])
    gradient = jax.grad(lambda r: objective.clipped_objective(r, advantages, 0.2).sum())(ratio)
    assert gradient.tolist() == [[[1, 1, 0], [0, -1, -1]]]


def test_k3_averages_to_the_kl_divergence():
    policy, reference = np.array([0.6, 0.3, 0.1]), np.array([0.2, 0.3, 0.5])
    estimates = objective.k3_divergence(np.log(policy), np.log(reference))
    assert (estimates >= 0).all()
    assert policy @ estimates == pytest.approx(policy @ np.log(policy / reference), abs=1e-6)
