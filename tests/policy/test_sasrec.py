import jax
import numpy as np

from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.tokens import BOS
from tests.fixtures import tiny_policy

SPEC, WEIGHTS = tiny_policy(network="sasrec", encoder_layers=2)
PARAMS = jax.device_put(WEIGHTS)


@jax.jit
def states_and_query(tokens):
    network, history = SPEC.bind(PARAMS), SPEC.empty_history(1)._replace(tokens=tokens[None])
    return network.states(history, Dropout())[0], network.list_head(history).hidden[0, 0]


def test_a_packed_users_state_is_that_of_their_history_alone():
    packed, _ = states_and_query(np.array([20, 21, BOS, 9, 10, 11, 12, BOS, 13, 14, 15, 16]))
    _, alone = states_and_query(np.array([BOS, 9, 10, 11] + [0] * 8))
    _, reordered = states_and_query(np.array([BOS, 10, 9, 11] + [0] * 8))
    np.testing.assert_allclose(alone, packed[5], atol=1e-5)
    assert np.abs(reordered - alone).max() > 1e-3
