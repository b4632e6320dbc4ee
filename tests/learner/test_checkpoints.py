import resource

import jax
import numpy as np
import optax
import pytest

from recpilot_jax import RecPilotError
from recpilot_jax.learner.checkpoints import Checkpoints, Progress
from recpilot_jax.learner.config import StageConfig
from recpilot_jax.learner.mesh import data_mesh, replicate
from recpilot_jax.learner.optimiser import initial_state
from tests.fixtures import random_weights, tiny_policy

SPEC, PARAMS = tiny_policy()
PROGRESS = Progress("sl", {"sl": 7, "grpo": 0}, best={"sl": {"step": 5}})


@pytest.fixture
def saved(tmp_path):
    state = initial_state(PARAMS, StageConfig(), jax.random.key(3))
    moments = {"mu": random_weights(SPEC, 1), "nu": random_weights(SPEC, 2), "count": np.int32(7)}
    state = state._replace(opt_state=optax.tree.set(state.opt_state, **moments), step=np.int32(7))
    state, best = replicate((state, {"sl": random_weights(SPEC, 3)}), data_mesh())
    Checkpoints(tmp_path, SPEC, data_mesh()).save(PROGRESS, state, best)
    return state, best


@pytest.mark.parametrize("devices", [1, 2])
def test_saved_on_four_devices_and_restored_on_fewer(saved, tmp_path, devices):
    checkpoints = Checkpoints(tmp_path, SPEC, data_mesh(jax.devices()[:devices]))
    assert checkpoints.progress() == PROGRESS
    restored = checkpoints.state(PROGRESS), checkpoints.best(PROGRESS)
    jax.tree.map(np.testing.assert_array_equal, restored, saved)
    assert {len(leaf.devices()) for leaf in jax.tree.leaves(restored)} == {devices}


def test_a_full_disk_is_an_error_and_the_checkpoint_before_still_loads(saved, tmp_path):
    checkpoints = Checkpoints(tmp_path, SPEC, data_mesh())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(RecPilotError, match="Cannot write a checkpoint"):
            checkpoints.save(Progress(steps={"sl": 9, "grpo": 0}), *saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoints.progress() == PROGRESS
    jax.tree.map(np.testing.assert_array_equal, checkpoints.state(PROGRESS), saved[0])


def test_a_damaged_checkpoint_is_named(saved, tmp_path):
    for path in (tmp_path / "7/state").rglob("*"):
        if path.is_file() and path.parent.name == "d":
            path.write_bytes(b"")
    with pytest.raises(RecPilotError, match="7 is damaged"):
        Checkpoints(tmp_path, SPEC, data_mesh()).state(PROGRESS)
