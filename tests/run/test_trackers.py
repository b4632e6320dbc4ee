import json
import os
import socket
import sys
import threading

import pytest

from recpilot_jax import train
from recpilot_jax.run.tracking import clients, tracker
from recpilot_jax.run.training.metric_log import read_metrics
from tests.fixtures import refusal
from tests.run.sameness import assert_same_run


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Neither client may call home."""
    monkeypatch.chdir(tmp_path)
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")


@pytest.mark.slow
def test_mlflow_gets_one_run_across_a_resume(tiny_flags, stand_in_network, tmp_path):
    client = pytest.importorskip("mlflow").MlflowClient
    flags = *tiny_flags, "--run_dir=run", "--track=mlflow"
    train.main([*flags, "--gin.GRPO_STEPS=0"])
    train.main(list(flags))
    (run,) = client().search_runs([client().get_experiment_by_name("recpilot").experiment_id])
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert run.info.status == "FINISHED" and run.data.params["PolicyConfig.width"] == "16"
    assert (run.data.params["GrpoConfig.steps"], run.data.tags["GrpoConfig.steps"]) == ("0", "6")
    assert run.data.metrics["results/test/grpo/ndcg_at_10"] == results["test"]["grpo"]["ndcg@10"]
    rows = [x for x in read_metrics(tmp_path / "run") if x["stage"] == "grpo" and "loss" in x]
    sent = client().get_metric_history(run.info.run_id, "grpo/loss")
    assert [(x.step, x.value) for x in sent] == [(12 + x["step"], x["loss"]) for x in rows]


@pytest.mark.slow
def test_mlflow_with_no_server_leaves_the_run_as_it_is(
    tiny_flags, stand_in_run, tmp_path, monkeypatch, caplog
):
    pytest.importorskip("mlflow")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        train.main([*tiny_flags, "--run_dir=run", "--track=mlflow"])
    assert_same_run(tmp_path / "run", stand_in_run)
    assert caplog.text.count("mlflow has missed some of this run") == 1


@pytest.mark.slow
def test_wandb_gets_the_settings_metrics_and_results_of_a_finished_run(
    tiny_flags, stand_in_copy, tmp_path, caplog
):
    wandb = pytest.importorskip("wandb")
    train.main([*tiny_flags, "--run_dir=run", "--track=wandb"])
    wandb.teardown()
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert json.loads((tmp_path / "run/wandb.json").read_text())["id"] in file.name
    content = file.read_bytes()
    for name in (b"PolicyConfig.width", b"grpo/loss", b"results/test/sl/ndcg@10", b"run_step"):
        assert name in content
    assert "has missed" not in caplog.text and b"Sessions " not in content


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
def test_a_tracker_in_trouble_never_stops_a_run(
    trouble, tiny_flags, stand_in_run, tmp_path, monkeypatch, caplog
):
    released = threading.Event()

    class Troubled:
        id = "one"

        def __init__(self, *_): ...

        def log(self, *_):
            released.wait(60 * (trouble == "hangs"))
            raise OSError("no route")

        conclude = end = log

    monkeypatch.setitem(clients.CLIENTS, "os", Troubled)
    monkeypatch.setattr(tracker, "LAST_WAIT", 0.1)
    train.main([*tiny_flags, "--run_dir=run", f"--track={os.__name__}"])
    released.set()
    assert_same_run(tmp_path / "run", stand_in_run)
    assert caplog.text.count("has missed some of this run") == 1


def test_an_unknown_or_missing_tracker_is_refused_before_training(
    tiny_flags, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "is wandb or mlflow, not 'comet'" in refusal(train, *tiny_flags, "--track=comet")
    assert "pip install '.[wandb]'" in refusal(train, *tiny_flags, "--track=wandb")
    assert not (tmp_path / "runs").exists()
