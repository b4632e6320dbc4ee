"""A resumed run's settings, as several hosts pass them to each other."""

import json

from recpilot_jax.run.setup.gin_config import SIZES, GinSettings, settings_of


def test_stored_settings_are_the_same_after_a_trip_through_json():
    policy = GinSettings(["grpo.gin"], ["Hyperparameters.mean_decays = (0.5, 0.9)"]).config().policy
    stored = json.loads(json.dumps(settings_of(policy, SIZES)))
    assert GinSettings(["grpo.gin"]).config(stored).policy == policy
