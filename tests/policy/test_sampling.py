import re

import jax
import numpy as np
import pytest

from recpilot_jax.policy.sampling import sample_group, score_sessions
from tests.fixtures import ending_early, random_batch, tiny_policy


def sample_and_rescore(spec, params, history):
    def run(params, history):
        policy = spec.bind(params)
        encoding = policy.encode(history)
        keys = jax.random.split(jax.random.key(0), len(history.tokens))
        samples = sample_group(policy, encoding, keys, 16, 0.7, 0.9)
        allowed = spec.grammar.along(samples.tokens)
        scored, _ = score_sessions(policy, encoding, samples.tokens, allowed, 0.7)
        return samples, scored, policy.decode(encoding, samples.tokens)

    return jax.device_get(jax.jit(run)(params, history))


@pytest.mark.parametrize("network", ["causal", "copy", "paper"])
def test_cached_decoding_gives_the_uncached_states_and_log_probs(network):
    paper = network == "paper"
    spec, params = tiny_policy(items=12, decoder_layers=2, network=network, grammar=not paper)
    history = random_batch(spec, 5, rare=not paper).history
    samples, scored, states = sample_and_rescore(spec, ending_early(params), history)
    assert (samples.tokens >= spec.tokens.size).any() != paper
    live = samples.tokens > 0
    assert 0 < live.mean() < 1
    np.testing.assert_allclose(samples.states[live], states[live], atol=1e-5)
    np.testing.assert_allclose(samples.log_probs, scored, atol=1e-4)
    assert not samples.log_probs[~live].any()

    texts = ["".join("_.??cfkbi"[min(t, 8)] for t in s) for s in samples.tokens.reshape(-1, 8)]
    assert all(re.fullmatch(r"[cfkbi]*(\._*)?", text) for text in texts)
    assert all(re.fullmatch(r"([cfkb]i+)+bi+\._*", text) for text in texts) != paper
