import jax
import numpy as np

from recpilot_jax.kernels.head import MASKED, whole_logits
from recpilot_jax.policy.baskets import SteeredBy, suggested_basket
from recpilot_jax.policy.candidates import list_head
from recpilot_jax.policy.grammar import Prefixes
from recpilot_jax.policy.paths import paths_to
from recpilot_jax.policy.sampling import sample_group, score_sessions
from recpilot_jax.policy.steering import GAIN, REWARD_VALUES, STEERING, steering_shapes
from recpilot_jax.policy.tokens import EOS, Tokens
from tests.fixtures import BUY, CART, CLICK, FIRST_ITEM, ending_early, random_batch, tiny_policy

SPEC, PARAMS = tiny_policy(items=20)
PARAMS, BATCH = ending_early(PARAMS), random_batch(SPEC, 3)
RANDOM = np.random.default_rng(0)
ZEROS = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), steering_shapes(SPEC.tokens, 20, 1, 16))
VALUES = RANDOM.uniform(1, 5, (28, 1)).astype(np.float32)
FIXED = {REWARD_VALUES: {"values": VALUES, "scores": np.log(VALUES), "scales": np.float32([0.9])}}


@jax.jit
def logits(params):
    policy, sessions = SPEC.bind(params), BATCH.target[:, None]
    encoding, written = policy.encode(BATCH.history), Prefixes(sessions, np.arange(8)[None, None])
    states, allowed = policy.decode(encoding, sessions)[:, 0], SPEC.grammar.along(BATCH.target)
    heads = list_head(policy, BATCH.history), policy.head(encoding, states, allowed, 1.0, written)
    return [whole_logits(head) for head in heads]


def test_steering_starts_as_no_change_and_its_list_weight_is_a_boost_of_every_item():
    before = logits(PARAMS)
    np.testing.assert_allclose(logits(PARAMS | ZEROS | FIXED)[1], before[1], atol=1e-5)
    boosted = {STEERING: ZEROS[STEERING] | {"list": np.float32([0.5 / GAIN, 0])}}
    for old, new in zip(before, logits(PARAMS | boosted | FIXED), strict=True):
        added = np.where(old > MASKED / 2, 0.5 * np.log(VALUES[:, 0]), 0)
        np.testing.assert_allclose(
            (new - old)[..., FIRST_ITEM:], added[..., FIRST_ITEM:], atol=1e-4
        )


def test_a_steered_sampler_and_its_scorer_agree_and_each_path_ends_in_its_item():
    steering = jax.tree.map(lambda x: np.float32(RANDOM.normal(0, 0.02, x.shape)), ZEROS[STEERING])
    steering["by_total"][0, 2:4] = -1, -1  # These push the sampler out of the history's items.
    ends = np.tile([*range(FIRST_ITEM, 28), -1], (3, 1))

    @jax.jit
    def run(params):
        policy, keys = SPEC.bind(params), jax.random.split(jax.random.key(0), 3)
        encoding = policy.encode(BATCH.history)
        samples = sample_group(policy, encoding, keys, 6, 0.8, 1.0)
        allowed = SPEC.grammar.along(samples.tokens)
        scored, _ = score_sessions(policy, encoding, samples.tokens, allowed, 0.8)
        return samples, scored, paths_to(policy, encoding, samples.tokens, ends, 0.8)

    samples, scored, (paths, log_probs) = jax.device_get(run(PARAMS | FIXED | {STEERING: steering}))
    np.testing.assert_allclose(scored, samples.log_probs, atol=1e-4)
    drawn = samples.tokens[0]
    assert np.setdiff1d(drawn[drawn >= FIRST_ITEM], BATCH.history.tokens[0]).size
    assert not paths[:, -1].any() and (log_probs[:, :-1] > -1000).all()
    for free, own in zip(samples.tokens, paths[:, :-1], strict=True):
        shapes = np.minimum(free, FIRST_ITEM).tolist()
        for item, path in enumerate(own):
            steps = list(SPEC.tokens.steps(path.tolist()))
            looks = [named for action, named in steps if action < 3]
            assert steps[-1] == (3, item) and item in looks
            assert np.minimum(path, FIRST_ITEM).tolist() in shapes


def test_the_suggested_basket_earns_most_within_the_budget_and_ties_go_to_the_likeliest():
    a, b, c, d = range(FIRST_ITEM, 12)
    values = np.pad([[4.0, 1], [3, 1], [2, 2], [9, 3]], ((FIRST_ITEM, 0), (0, 0)))
    sessions = [[CLICK, d, BUY, a, EOS], [BUY, b, d, c, CART, a, BUY, c, EOS], [BUY, a, c, EOS]]

    def basket(budget, variety, log_probs):
        rewards = SteeredBy("", budget, "budget", 5.5), SteeredBy("", variety, "variety")
        return suggested_basket(sessions, log_probs, Tokens(4), rewards, values)

    assert basket(1, 0, [-1, -50, -1]) == basket(0, 1, [-1, -50, -1]) == [1, 2]
    assert basket(0, 0, [-1, -50, -9]) == [0]
