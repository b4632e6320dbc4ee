import os
import shutil
import signal
import threading

import faults
import jax
import pytest

from recpilot_jax import evaluate, train
from recpilot_jax.data.reading.database import connect
from recpilot_jax.learner.checkpoint_writer import CheckpointWriter
from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.progress import Progress
from recpilot_jax.model.bundle import read_model
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.training.stopping import StopNotice
from tests import stand_ins
from tests.fixtures import refusal
from tests.run.sameness import assert_same_run, untimed_metrics


def saved_steps(folder):
    return load_run(folder).checkpoints.steps()


def terminate_after(monkeypatch, steps, numbers=(signal.SIGTERM,)):
    """A real SIGTERM, while that many steps of the next command have been dispatched."""
    poll, polls = StopNotice.poll, []

    def poll_after_signal(self):
        polls.append(self)
        if polls.count(self) == steps:
            for number in numbers:
                os.kill(os.getpid(), number)
        return poll(self)

    monkeypatch.setattr(StopNotice, "poll", poll_after_signal)


def test_interrupted_in_each_stage_and_between_them_it_ends_as_an_unbroken_run(
    tiny_flags, stand_in_run, tmp_path, monkeypatch
):
    save, stops = CheckpointWriter.save, [8, 15, 18]

    def save_unless_stopped(self, checkpoint):
        if checkpoint.progress.total_steps in stops[:1]:
            stops.pop(0)
            raise KeyboardInterrupt
        save(self, checkpoint)

    monkeypatch.setattr(CheckpointWriter, "save", save_unless_stopped)
    for last_saved in (4, 12, 15):
        with pytest.raises(SystemExit, match="130"):
            train.main([*tiny_flags, f"--run_dir={tmp_path}"])
        assert saved_steps(tmp_path)[0] == last_saved
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"half a li')
    train.main([*tiny_flags, f"--run_dir={tmp_path}"])
    assert_same_run(tmp_path, stand_in_run)


def test_sigterm_saves_at_that_very_step_and_the_run_ends_as_an_unbroken_one(
    tiny_flags, stand_in_run, tmp_path, monkeypatch, capsys
):
    flags = [*tiny_flags, f"--run_dir={tmp_path}"]
    # Inside a row of the log and before any validation; at a stage's end; in GRPO's first row.
    for steps, total in ((3, 3), (9, 12), (1, 13)):
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
            terminate_after(patch, steps)
            train.main(flags)
        assert saved_steps(tmp_path)[0] == total
        if total == 3:
            assert "no validated checkpoint" in refusal(evaluate, flags[-1])
            assert "at least one step more" in refusal(train, *flags, "--gin.SL_STEPS=3")
    assert "Stopped, and saved at GRPO step 1." in capsys.readouterr().out
    evaluate.main(flags[-1:])
    train.main(flags)
    assert_same_run(tmp_path, stand_in_run)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_sigterm_then_sighup_saves_and_a_users_own_handler_is_left_alone(
    tiny_flags, stand_in_network, tmp_path, monkeypatch
):
    flags, heard = [*tiny_flags, f"--run_dir={tmp_path}"], []
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        terminate_after(patch, 3, (signal.SIGTERM, signal.SIGHUP))
        train.main(flags)
    assert saved_steps(tmp_path) == [3]
    terminate_after(monkeypatch, 1)
    earlier = signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    try:
        train.main(flags)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert heard == [signal.SIGTERM] and saved_steps(tmp_path)[0] == 18


@pytest.mark.slow
def test_the_real_network_resumes_in_each_stage_bit_for_bit(
    tiny_flags, finished_run, tmp_path, monkeypatch
):
    flags = [*tiny_flags, f"--run_dir={tmp_path}"]
    for steps, total in ((3, 3), (10, 13)):
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
            terminate_after(patch, steps)
            train.main(flags)
        assert saved_steps(tmp_path)[0] == total
    train.main(flags)
    assert_same_run(tmp_path, finished_run)


@pytest.mark.slow
@pytest.mark.longest
def test_it_resumes_on_another_mesh_with_microbatches(
    tiny_flags, finished_run, tmp_path, monkeypatch
):
    flags = [*tiny_flags, f"--run_dir={tmp_path}"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        terminate_after(patch, 5)
        train.main(flags)
    turns = [f"--gin.{stage}Config.microbatches=2" for stage in ("Supervised", "Grpo")]
    train.main([*flags, *turns, "--gin.RunConfig.item_shards=2"])
    for found, expected in zip(*map(untimed_metrics, (tmp_path, finished_run)), strict=True):
        assert found.pop("stage") == expected.pop("stage")
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-5)


@pytest.mark.slow
@pytest.mark.longest
def test_it_outlives_random_kills(tiny_flags, stand_in_run, tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "TRAIN", stand_ins.TRAIN)
    trial = faults.Trial(tiny_flags, 1, jax.device_count())
    kills = [trial.kill(tmp_path, *moment, host=0) for moment in faults.moments(3, 18, seed=1)]
    assert any(kill.in_a_save for kill in kills)
    train.main([*tiny_flags, f"--run_dir={tmp_path}"])
    assert faults.outcome(tmp_path) == faults.outcome(stand_in_run)


def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(
    tiny_flags, stand_in_run, stand_in_copy, caplog
):
    shutil.rmtree(stand_in_copy / "checkpoints/18/best")
    (stand_in_copy / "results.json").unlink()
    train.main([*tiny_flags, f"--run_dir={stand_in_copy}"])
    assert "18 is damaged" in caplog.text and "Using the one before" in caplog.text
    assert saved_steps(stand_in_copy) == [18, 15]
    assert_same_run(stand_in_copy, stand_in_run)


def test_a_stop_between_validations_does_not_use_up_patience():
    config = SupervisedConfig(patience=1, validate_every=4)
    progress = Progress(steps={"sl": 14, "grpo": 0}, best={"sl": {"step": 10}})
    assert progress.has_stalled(config)
    progress.between_validations = True
    assert not progress.has_stalled(config)


def test_ctrl_c_in_the_middle_of_a_librarys_query_cuts_it_short():
    with connect("1GB") as database:
        database.execute("CREATE SEQUENCE ends")
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            database.row("SELECT max(hash(i)), nextval('ends') FROM range(5_000_000_000) AS n(i)")
        assert database.row("SELECT nextval('ends')") == (1,)


def test_the_followers_weight_is_chosen_even_if_it_was_set_when_the_stage_ended(
    tiny_flags, stand_in_network, tmp_path, monkeypatch
):
    def validate(evaluator, _, **__):
        return {"ndcg@10": 1 - abs(float(evaluator.ranker.counts["follower_weight"]) - 2.2) / 9}

    monkeypatch.setattr(Evaluator, "validate", validate)
    flags = [*tiny_flags, f"--run_dir={tmp_path}", "--gin.GRPO_STEPS=0"]
    for more, weight in (["--gin.CandidateConfig.follower_weight=0.5"], 0.5), ([], 2):
        train.main([*flags, *more])
        model = read_model(tmp_path / "export")
        assert model.card.candidates.follower_weight == weight and "followers" in model.weights


def test_slow_saves_are_skipped_but_for_a_stop_and_a_stages_end(
    tiny_flags, stand_in_run, tmp_path, monkeypatch
):
    flags = [*tiny_flags, f"--run_dir={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr("recpilot_jax.learner.checkpoint_writer.FREE_SECONDS", -(10**6))
        terminate_after(patch, 17)
        with pytest.raises(SystemExit, match="143"):
            train.main(flags)
    assert saved_steps(tmp_path) == [17, 12]
    train.main([*flags, "--gin.BATCH_SIZE=None"])  # The run keeps its own.
    assert_same_run(tmp_path, stand_in_run)
