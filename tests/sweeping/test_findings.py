import numpy as np
import pytest

from recpilot_jax.sweeping.curves import _point
from recpilot_jax.sweeping.findings import earned_at, findings

USERS = np.resize([-1.0, 1.0], 100)


def point(setting, reward, accuracy):
    """Users differ far more than methods do, so only a paired interval tells those apart."""
    return _point(setting, reward + 9 * USERS, accuracy + USERS / 100)


BOOST = [point(0, 1, 0.3), point(1, 3, 0.2), point(2, 2, 0.1)]


@pytest.mark.parametrize(("accuracy", "earned"), [(0.35, 1), (0.3, 1), (0.25, 2), (0.05, 3)])
def test_a_curve_earns_its_best_at_an_accuracy_or_above(accuracy, earned):
    assert earned_at(BOOST, accuracy) == pytest.approx(earned + 9 * USERS)


@pytest.mark.parametrize(
    ("reward", "accuracy", "advice"),
    [
        (2.1, 0.25, "Train with this reward. At the weight 0.5, GRPO earns +0.100"),
        (1.9, 0.25, "Use the boost, which needs no training. GRPO never clearly earns more"),
        (9, 0.02, "Try smaller weights."),
    ],
)
def test_the_advice_comes_first_and_each_weight_has_its_gain_and_cost(reward, accuracy, advice):
    curves = {"grpo": [BOOST[0], point(0.5, reward, accuracy)], "boost": BOOST}
    first, second = findings({"curves": curves, "accuracy": "F1"})
    assert first.startswith(advice)
    assert f"the reward went from 1.000 to {reward:.3f}" in second
    assert f"The cost: F1 went from 0.300 to {accuracy:.3f}" in second
