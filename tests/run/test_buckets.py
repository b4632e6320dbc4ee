import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import recpilot_jax
from recpilot_jax import add_items, evaluate, export, infer, train
from recpilot_jax.errors import RecPilotError
from recpilot_jax.learner.progress import Progress
from recpilot_jax.model.bundle import TABLE, read_model
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.setup.initial_weights import InitialWeights
from recpilot_jax.run.setup.opening import create_or_resume
from recpilot_jax.run.training.metric_log import MetricLog, read_metrics
from recpilot_jax.storage import buckets, lease
from recpilot_jax.storage.files import read_json
from tests import stand_ins
from tests.emulator import stored, write_as_another_host
from tests.fixtures import refusal, save
from tests.run.sameness import untimed


@pytest.fixture
def flags(bucket, shop, tiny_flags):
    """Of a run with everything in the bucket."""
    inputs = {
        "gin_file": Path(tiny_flags[0].partition("=")[2]),
        "data": shop.log,
        "items": shop.catalogue,
    }
    for file in inputs.values():
        buckets.upload(file, bucket / file.name)
    named = [f"--{flag}={bucket / file.name}" for flag, file in inputs.items()]
    return [*named, f"--run_dir={bucket}/run"]


def steps_logged(folder):
    return [(row["stage"], row["step"]) for row in read_metrics(folder)]


def test_metrics_reach_the_bucket_at_each_flush_and_are_cut_back_on_resuming(bucket):
    log = MetricLog(bucket, Progress())
    log.write("sl", 1, 1, {"loss": 3.0})
    log.flush()
    log.write("sl", 2, 2, {"loss": 2.0})
    assert steps_logged(bucket) == [("sl", 1)]
    log.close()
    assert b"".join(stored(bucket / "tensorboard").values()).count(b"sl/loss") == 2
    MetricLog(bucket, Progress(steps={"sl": 1, "grpo": 0})).close()
    assert steps_logged(bucket) == [("sl", 1)]


def test_a_second_run_is_refused_and_writes_nothing(bucket, flags, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    with lease.leased(bucket / "run"):
        assert "Another run is using" in refusal(train, *flags)
    assert not stored(bucket / "run")


def test_a_checkpoint_that_was_cut_off_is_passed_over_and_written_again(bucket, stand_in_run):
    run = load_run(stand_in_run)
    checkpoint, run = run.trained(), dataclasses.replace(run, folder=bucket / "run")
    save(run.checkpoints, checkpoint)
    checkpoint.progress.steps["grpo"] += 1
    save(run.checkpoints, checkpoint)
    (run.folder / "checkpoints/19/commit_success.txt").unlink()
    assert run.trained().progress.total_steps == 18
    save(run.checkpoints, checkpoint)
    assert run.trained().progress.total_steps == 19


def test_a_run_that_has_lost_its_lease_saves_no_checkpoint(bucket, stand_in_run):
    run = load_run(stand_in_run)
    checkpoint, run = run.trained(), dataclasses.replace(run, folder=bucket / "run")
    with lease.leased(run.folder), pytest.raises(RecPilotError, match="has taken over"):
        write_as_another_host(run.folder / lease.LOCK, b"theirs")
        save(run.checkpoints, checkpoint)
    assert list(stored(run.folder)) == [lease.LOCK]


def test_a_run_and_its_data_may_be_on_different_sides(bucket, stand_in_run, shop, tmp_path):
    config = load_run(stand_in_run).config
    with create_or_resume(bucket / "run", shop, config) as (remote, _):
        pass
    local = load_run(stand_in_run)
    for folder, data in ((tmp_path / "run", remote.dataset), (bucket / "other", local.dataset)):
        with create_or_resume(folder, data, config):
            assert load_run(folder).dataset.folder == data.folder


@pytest.mark.slow
@pytest.mark.longest
def test_with_everything_in_a_bucket_a_killed_run_resumes_and_serves(
    bucket, flags, stand_in_run, shop, tmp_path, monkeypatch, capsys
):
    folder, command = bucket / "run", [sys.executable, "-u", *stand_ins.TRAIN, *flags]
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", str(jax.device_count()))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if "12/12  validation NDCG" in line)
        finally:
            process.kill()
    saved = load_run(folder).trained().progress
    assert (saved.stage, saved.steps[saved.stage]) in steps_logged(folder)
    assert (folder / lease.LOCK).exists() and saved.total_steps < 18

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # As on another machine.
    monkeypatch.setattr(lease, "TAKEOVER_SECONDS", 1)
    train.main([*flags, "--profile"])
    assert f"Profile: {folder}/profile/grpo/" in capsys.readouterr().out
    assert steps_logged(folder) == steps_logged(stand_in_run)
    found, expected = (read_model(run / "export").weights for run in (folder, stand_in_run))
    jax.tree.map(np.testing.assert_array_equal, found, expected)
    assert set(buckets.listing(folder / "checkpoints")) == {"15", "18"}
    assert set(buckets.listing(folder)) == {path.name for path in stand_in_run.iterdir()} | {
        "profile"
    }
    assert b"grpo/reward" in b"".join(stored(folder / "tensorboard").values())

    before = stored(folder)
    train.main(flags)
    assert "Nothing is left to do" in capsys.readouterr().out
    assert "another seed" in refusal(train, *flags, "--gin.SEED=1")
    evaluate.main([f"--run_dir={folder}"])
    assert stored(folder).keys() == before.keys()
    results = json.loads(stored(folder)["results.json"])
    assert untimed(results) == untimed(read_json(stand_in_run / "results.json"))

    model = f"{bucket}/model"
    export.main([f"--run_dir={folder}", f"--out={model}"])
    (bucket / "new.csv").write_text("item,title\nnew,Blue kettle\n")
    add_items.main([f"--model={model}", f"--items={bucket}/new.csv", f"--out={model}"])
    assert list(read_model(bucket / "model").added) == ["new"]
    assert len(recpilot_jax.load(model).recommend([])["candidates"]) == 10
    infer.main([f"--model={folder}/export", flags[1], f"--out={bucket}/records.jsonl"])
    infer.main([f"--model={stand_in_run}/export", f"--data={shop.log}", f"--out={tmp_path}/local"])
    assert (bucket / "records.jsonl").read_bytes() == (tmp_path / "local").read_bytes()

    run = load_run(folder)
    with create_or_resume(bucket / "next", run.dataset, run.config, init_from=f"{folder}/export"):
        carried = InitialWeights.read(bucket / "next").weights
    for name in {x for x in found if not x.startswith("counts/")} - {TABLE}:
        np.testing.assert_array_equal(carried[name], found[name])


def test_credentials_that_tensorstore_cannot_use_are_refused_before_any_work(
    tiny_flags, bucket, monkeypatch
):
    def refuse(_):
        raise ValueError("UNKNOWN: Unexpected content of the JSON credentials file: a.json [x='y']")

    monkeypatch.setattr("tensorstore.KvStore.open", refuse)
    said = refusal(train, *tiny_flags, f"--run_dir={bucket}/run")
    assert "credentials file: a.json. TensorStore" in said and "no federated" in said
    assert not stored(bucket)
