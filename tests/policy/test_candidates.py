import functools

import jax
import numpy as np
import pytest

from recpilot_jax.policy.candidates import by_purchase_head, explore, list_head
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.sampling import score_sessions
from tests.fixtures import FIRST_ITEM, ending_early, random_batch, tiny_policy


@pytest.mark.slow
def test_both_scorings_equal_rescoring_every_trajectory_with_every_ending():
    spec, params = tiny_policy(items=30, network="copy")
    params = ending_early(params)
    history, config = random_batch(spec, 2, rare=True).history, CandidateConfig(samples=5, k=6)
    found = jax.device_get(jax.jit(functools.partial(explore, spec, config))(params, history, 0))

    end = ((found["tokens"] > 0).sum(-1) - 2)[:, :, None, None]
    items = np.array([*range(FIRST_ITEM, spec.tokens.size), history.tokens[0, 0]])
    position, item = np.arange(8), items[:, None]
    endings = np.where(position == end, item, found["tokens"][:, :, None]).reshape(2, -1, 8)

    @jax.jit
    def score(params):
        policy = spec.bind(params)
        return score_sessions(policy, policy.encode(history), endings, spec.grammar.along(endings))

    log_probs = np.asarray(score(params)[0]).reshape(2, 5, 31, 8)
    last = jax.nn.softmax((log_probs * (position == end)).sum(-1))
    whole = (log_probs * (position <= end)).sum(-1)
    for name, each, pooled in (
        ("mean", last, np.log(last.mean(1))),
        ("trajectory", whole, whole.max(1)),
    ):
        best = np.argsort(-pooled)[:, :6]
        np.testing.assert_array_equal(found[f"{name}/items"], items[best])
        assert items[-1] in items[best]
        np.testing.assert_allclose(
            found[f"{name}/scores"], np.take_along_axis(pooled, best, 1), atol=1e-4
        )
        np.testing.assert_array_equal(
            found[f"{name}/trajectory"], np.take_along_axis(np.argmax(each, 1), best, 1)
        )


def test_the_intent_is_a_distribution_over_the_vocabulary_and_the_rare_items_of_the_history():
    spec, params = tiny_policy(items=30)
    history, rare = random_batch(spec, 2, rare=True).history, spec.tokens.size + 1

    @jax.jit
    def run(params):
        policy = spec.bind(params)
        return by_purchase_head(spec, list_head(policy, history), 30)

    for scores, items in zip(*jax.device_get(run(params)), strict=True):
        assert rare in items and set(items) < {*range(FIRST_ITEM, spec.tokens.size), rare}
        assert 0 < 1 - np.exp(scores).sum() < np.exp(scores[-1])  # One item is left over.
