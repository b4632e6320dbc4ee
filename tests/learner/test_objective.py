import jax
import jax.numpy as jnp
import numpy as np
import pytest

from recpilot_jax import train
from recpilot_jax.learner import objective
from recpilot_jax.learner.objective_trial import try_objective
from recpilot_jax.run.setup.gin_config import GinSettings
from tests.fixtures import refusal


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


def as_the_papers_write_it(name, config, new, old, reference, lengths, rewards):
    """Each paper's objective, negated, for one list of groups, in loops."""
    low, high = 1 - config.clip, 1 + (config.clip_high or config.clip)
    terms, tokens = [], 0
    for group, earned in enumerate(rewards):
        if name == "dapo" and earned.min() == earned.max():
            continue
        for i, length in enumerate(lengths[group]):
            advantage = earned[i] - earned.mean()
            advantage /= 1 if name == "dr_grpo" else max(earned.std(), 1e-9)
            p, q, frozen = (jnp.exp(x[group, i, :length]) for x in (new, old, reference))
            kl, ratio = frozen / p - jnp.log(frozen / p) - 1, p / q
            if name in ("gspo", "trajectory"):
                ratio = ratio.prod() ** (1 / length if name == "gspo" else 1)
            gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, low, high) * advantage)
            tokens += length
            terms.append(
                {
                    "grpo": (gain - config.kl_weight * kl).mean(),
                    "trajectory": gain - config.kl_weight * kl.sum(),
                    "dr_grpo": gain.sum() / new.shape[-1],
                    "dapo": gain.sum(),
                    "gspo": gain,
                }[name]
            )
    return -sum(terms) / (tokens if name == "dapo" else len(terms))


@pytest.mark.parametrize("name", objective.OBJECTIVES)
def test_each_gin_file_gives_its_papers_loss_and_gradient(name):
    files = ["rewards/paper.gin", *[f"algorithms/{name}.gin"] * (name != "grpo")]
    config, random = GinSettings(files).config().grpo, np.random.default_rng(0)
    lengths = np.array([[1, 4, 2, 3], [2, 2, 1, 4], [3, 1, 4, 4], [0] * 4])
    rewards = np.array([[0, 1, 0, 0.5], [2, 2, 2, 2], [0.3, -1, 1, 0], [1, 0, 0, 0]], np.float32)
    counted = np.arange(5) < lengths[..., None]
    old, reference = -random.random((2, *counted.shape), np.float32) * counted
    new = (old + 1.5 * config.clip * random.normal(size=old.shape) * counted).astype(np.float32)

    def ours(new):
        advantages = objective.group_advantages(rewards, config.scales_advantages)
        groups = objective.Groups(new, old, reference, counted, rewards, advantages)
        losses, weights, clipped = objective.session_losses(groups, config)
        return (losses * weights).sum() / weights.sum(), clipped

    def theirs(new):
        return as_the_papers_write_it(name, config, new, old, reference, lengths[:3], rewards[:3])

    (value, clipped), gradient = jax.jit(jax.value_and_grad(ours, has_aux=True))(new)
    expected, slopes = jax.jit(jax.value_and_grad(theirs))(new)
    assert abs(value - expected) < 1e-5 and 0 < clipped.mean() < 1
    np.testing.assert_allclose(gradient * counted, slopes, atol=1e-5)


def reinforce(groups, config):
    return -groups.advantages * groups.log_probs.sum(-1)


def by_token(groups, config):
    return groups.log_probs


def flat(groups, config):
    return groups.rewards


def infinite(groups, config):
    return 1 / groups.log_ratios.sum(-1)


def test_a_function_that_returns_each_sessions_loss_is_an_objective():
    config = GinSettings(["grpo.gin"], [f"GrpoConfig.objective = @{__name__}.reinforce"]).config()
    assert config.grpo.objective.endswith(".reinforce")
    try_objective(config.grpo, 6)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"{__name__}.by_token", "shape [histories, group], (3, 4), not (3, 4, 8)"),
        (f"{__name__}.flat", "no gradient"),
        (f"{__name__}.infinite", "not finite"),
        ("nowhere.loss", "No module named 'nowhere'"),
        ("ppo", "one of grpo, trajectory, dr_grpo, dapo, gspo"),
    ],
)
def test_a_bad_objective_is_refused_before_training(name, message, tiny_flags, tmp_path):
    flags = f"--gin.GrpoConfig.objective={name!r}", f"--run_dir={tmp_path / 'run'}"
    assert message in refusal(train, *tiny_flags, *flags)
    assert not (tmp_path / "run").exists()
