import contextlib
import dataclasses
import errno
import json
import resource
import shutil
import threading

import aiohttp
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

from recpilot_jax import RecPilotError
from recpilot_jax.learner import checkpoints as reading
from recpilot_jax.learner.checkpoint_writer import CheckpointWriter
from recpilot_jax.learner.checkpoints import Checkpoint, Checkpoints
from recpilot_jax.learner.config import StageConfig
from recpilot_jax.learner.mesh import make_mesh, on_mesh
from recpilot_jax.learner.optimiser import initial_state, without_table
from recpilot_jax.learner.progress import Progress
from tests.fixtures import random_weights, save, tiny_policy

SPEC, _ = tiny_policy(items=600)

pytestmark = pytest.mark.usefixtures("stand_in_network")


def at_step(step, mesh=None):
    state = initial_state(random_weights(SPEC, 0), StageConfig(), jax.random.key(3), by_row=True)
    moments = {"mu": random_weights(SPEC, step), "nu": random_weights(SPEC, 2)}
    moments = {name: without_table(weights) for name, weights in moments.items()}
    adam = optax.tree.set(state.opt_state, **moments, count=np.int32(step))
    arrays = state._replace(opt_state=adam, step=np.int32(step)), {"sl": random_weights(SPEC, 3)}
    progress = Progress("sl", {"sl": step, "grpo": 0}, best={"sl": {"step": 5}})
    return Checkpoint(progress, *on_mesh(arrays, mesh or make_mesh()))


def assert_equal(found, expected):
    assert found.progress == expected.progress
    jax.tree.map(np.testing.assert_array_equal, found[1:], expected[1:])


@pytest.fixture
def checkpoints(tmp_path):
    save(found := Checkpoints(tmp_path, SPEC, make_mesh()), at_step(7))
    return found


@pytest.mark.parametrize(
    ("shards", "devices", "later_shards"), [(1, 1, 1), (1, 2, 2), (4, 1, 1), (2, 4, 4)]
)
def test_saved_on_four_devices_and_restored_on_another_mesh(
    tmp_path, shards, devices, later_shards
):
    mesh, later = make_mesh(item_shards=shards), make_mesh(jax.devices()[:devices], later_shards)
    save(Checkpoints(tmp_path, SPEC, mesh), at_step(7, mesh))
    restored = Checkpoints(tmp_path, SPEC, later).latest()
    assert_equal(restored, at_step(7, later))
    assert {len(leaf.devices()) for leaf in jax.tree.leaves(restored[1:])} == {devices}


def test_a_save_goes_on_behind_steps_that_overwrite_its_arrays(checkpoints, monkeypatch):
    let_go, finalize = threading.Event(), ocp.CompositeCheckpointHandler.finalize
    monkeypatch.setattr(
        ocp.CompositeCheckpointHandler, "finalize", lambda *x: let_go.wait(60) and finalize(*x)
    )
    step = jax.jit(lambda state: jax.tree.map(lambda x: x + 1, state), donate_argnums=0)
    with contextlib.closing(CheckpointWriter(checkpoints, 7)) as writer:
        writer.save(checkpoint := at_step(9))
        jax.block_until_ready(step(checkpoint.state))
        assert checkpoints.steps() == [7]
        let_go.set()
    assert_equal(checkpoints.latest(), at_step(9))


def test_the_last_two_are_kept_with_the_best_weights_and_other_files_are_left(checkpoints):
    (checkpoints.folder / "notes.txt").touch()
    (checkpoints.folder / "8.orbax-checkpoint-tmp").mkdir()
    with contextlib.closing(CheckpointWriter(checkpoints, 7)) as writer:
        for step in (9, 10, 11):
            writer.save(at_step(step))
    assert {path.name for path in checkpoints.folder.iterdir()} == {"10", "11", "notes.txt"}
    assert_equal(checkpoints.latest(), at_step(11))


def test_a_full_disk_is_an_error_and_the_checkpoint_before_still_loads(checkpoints):
    limits, checkpoint = resource.getrlimit(resource.RLIMIT_FSIZE), at_step(9)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with contextlib.closing(CheckpointWriter(checkpoints, 7)) as writer:
            writer.save(checkpoint)
            with pytest.raises(RecPilotError, match=r"Cannot write a checkpoint.*too large"):
                for _ in range(6000):
                    writer.check()
                    threading.Event().wait(0.01)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_equal(checkpoints.latest(), at_step(7))


def largest_file(folder):
    return max(filter(lambda x: x.is_file(), folder.rglob("*")), key=lambda x: x.stat().st_size)


def flip_bits(folder):
    for path in folder.glob("state/*/d/*"):
        data = bytearray(path.read_bytes())
        data[500::1000] = bytes(byte ^ 1 for byte in data[500::1000])
        path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip_bits,
        lambda folder: largest_file(folder / "state").write_bytes(b""),
        lambda folder: largest_file(folder / "best").unlink(),
        lambda folder: (folder / "progress/metadata").write_text('{"version": 1, "sta'),
        lambda folder: (folder / "progress/metadata").write_text("[]"),
    ],
    ids=["flipped", "emptied", "missing", "cut off", "not a record"],
)
def test_a_damaged_checkpoint_is_passed_over_with_a_warning(checkpoints, damage, caplog):
    save(checkpoints, at_step(9))
    damage(checkpoints.folder / "9")
    assert_equal(checkpoints.latest(), at_step(7))
    assert "9 is damaged" in caplog.text and checkpoints.steps() == [9, 7]
    damage(checkpoints.folder / "7")
    with pytest.raises(RecPilotError, match=r"7 is damaged.*no undamaged one"):
        checkpoints.latest()


def test_arrays_that_read_well_but_are_not_those_saved_are_damage_too(checkpoints, caplog):
    save(checkpoints, at_step(9))
    shutil.rmtree(checkpoints.folder / "9/state")
    shutil.copytree(checkpoints.folder / "7/state", checkpoints.folder / "9/state")
    assert checkpoints.latest().progress.total_steps == 7 and "checksum" in caplog.text


@pytest.mark.parametrize(
    "fault",
    [
        ValueError("UNAVAILABLE: connection reset"),
        ValueError("UNKNOWN: Stale file handle [os_error_code='116']"),
        OSError(errno.EMFILE, "Too many open files"),
        aiohttp.ServerDisconnectedError(),
    ],
)
def test_a_fault_that_may_pass_is_not_taken_for_damage(checkpoints, monkeypatch, fault):
    def unreachable(*_, **__):
        raise Exception("Cannot read an array") from fault

    save(checkpoints, at_step(9))
    monkeypatch.setattr(ocp.StandardCheckpointHandler, "restore", unreachable)
    with pytest.raises(RecPilotError, match=r"Cannot read the checkpoint .*9: "):
        checkpoints.latest()


def test_a_later_version_is_refused_by_name(checkpoints):
    record = {"version": reading.VERSION + 1} | dataclasses.asdict(at_step(7).progress)
    (checkpoints.folder / "7/progress/metadata").write_text(json.dumps(record))
    with pytest.raises(RecPilotError, match="have format version 3"):
        checkpoints.latest()
