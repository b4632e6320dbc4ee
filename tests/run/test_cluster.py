"""Two processes of two CPU devices each, joined on the loopback address."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import faults
import pytest
from hosts import TRAIN, finish, running

from recpilot_jax import evaluate, load, train
from recpilot_jax.learner import cluster
from recpilot_jax.model.bundle import read_model
from recpilot_jax.run.training.metric_log import read_metrics
from tests import stand_ins
from tests.appliance_shop import write_appliance_shop
from tests.fixtures import assert_trees_close, refusal
from tests.run.sameness import untimed_metrics

LOCAL = Path(__file__).parents[2] / "launch/local.py"


@pytest.fixture(scope="module")
def flags(tiny_flags, tmp_path_factory):
    """Of a shop whose items fill more than one shard, and a batch with dead rows on one host."""
    shop = write_appliance_shop(tmp_path_factory.mktemp("shop"), shoppers=150)
    steps = ["--gin.SL_STEPS=24", "--gin.GRPO_STEPS=12", "--gin.MIN_ITEM_EVENTS=1"]
    return [tiny_flags[0], f"--data={shop.log}", *steps]


@pytest.fixture
def stand_in_hosts(stand_in_network, monkeypatch):
    monkeypatch.setattr(faults, "TRAIN", stand_ins.TRAIN)


def on_one_host(flags, folder):
    train.main([*flags, f"--run_dir={folder}"])
    assert json.loads((folder / "data/summary.json").read_text())["items"] > 256
    return folder


def on_two_hosts(flags, shards):
    return faults.Trial([*flags, f"--gin.RunConfig.item_shards={shards}"], 2, 2)


def assert_trained_alike(folder, alone):
    """A row that two hosts wrote, or a user counted twice, would show."""
    for found, expected in zip(*map(untimed_metrics, (folder, alone)), strict=True):
        assert found.pop("stage") == expected.pop("stage")
        assert found == pytest.approx(expected, rel=2e-3, abs=1e-4)
    found, expected = (json.loads((x / "results.json").read_text()) for x in (folder, alone))
    assert found["test_users"] == expected["test_users"]
    for method in ("sl", "grpo", "grpo/trajectory", "recent"):
        assert found["test"][method] == pytest.approx(expected["test"][method], abs=0.01)
    answers = [load(x / "export").recommend([])["candidates"] for x in (folder, alone)]
    assert [x["item"] for x in answers[0]] == [x["item"] for x in answers[1]]
    assert len(list((folder / "tensorboard").iterdir())) == 1


@pytest.mark.cluster
def test_losses_gradients_and_samples_are_one_devices_however_the_table_is_split():
    with running(["-m", "tests.learner.on_two_hosts"], 2, 2) as hosts:
        finish(hosts)
        assert all(host.said().count("are like one device") == 3 for host in hosts)


@pytest.mark.cluster
def test_launched_and_split_both_ways_it_trains_as_one_host_does_and_one_can_test_it(
    flags, tmp_path
):
    own = ["--gin.RunConfig.item_shards=2", f"--run_dir={(folder := tmp_path / 'two')}"]
    command = [sys.executable, LOCAL, "--processes=2", "--cpu_devices=2", "--", *flags, *own]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("on 4 x cpu of 2 hosts") == done.stdout.count("Model: ") == 1
    assert_trained_alike(folder, on_one_host(flags, tmp_path / "one"))
    before = json.loads((folder / "results.json").read_text())
    evaluate.main([f"--run_dir={folder}"])
    assert json.loads((folder / "results.json").read_text()) == before


@pytest.mark.cluster
@pytest.mark.parametrize("shards", [1, 4], ids=["by data", "by items"])
def test_split_one_way_it_trains_as_one_host_does(flags, stand_in_hosts, tmp_path, shards):
    flags = [*flags, f"--gin.RunConfig.refit={shards > 1}"]
    on_two_hosts(flags, shards).run_out(two := tmp_path / "two")
    assert_trained_alike(two, one := on_one_host(flags, tmp_path / "one"))
    if shards > 1:
        assert_trees_close(*(read_model(x / "final").weights for x in (two, one)), atol=1e-3)


@pytest.mark.cluster
def test_after_sigterm_to_one_host_and_the_death_of_each_it_ends_as_an_unbroken_run(
    flags, stand_in_hosts, tmp_path, tmp_path_factory
):
    trial = on_two_hosts(flags, 2)
    trial.run_out(unbroken := tmp_path_factory.mktemp("unbroken"))
    with trial.running(tmp_path) as hosts:
        faults.wait_until(lambda: read_metrics(tmp_path), hosts)
        hosts[1].process.send_signal(signal.SIGTERM)
        hosts[1].process.send_signal(signal.SIGHUP)  # As systemd does at a shutdown.
        finish(hosts, status=143)
        assert "Stopped, and saved at supervised step" in hosts[0].said()
    for host, step, in_a_save in ((1, 14, True), (0, 26, False)):
        kill = trial.kill(tmp_path, step, in_a_save, 0, host)
        assert kill.in_a_save >= in_a_save
        # A bound for a hang, and not a measure: that is the fault benchmark's.
        assert kill.others_ended_after < 4 * cluster.HEARTBEAT_SECONDS
    trial.run_out(tmp_path)
    assert faults.outcome(tmp_path) == faults.outcome(unbroken)


@pytest.mark.cluster
def test_bad_input_is_an_error_on_every_host(flags, tmp_path):
    with running([*TRAIN, *flags, "--data=missing.csv", f"--run_dir={tmp_path}"], 2, 1) as hosts:
        finish(hosts, status=1)
        assert all("no file missing.csv" in x.said() and "Traceback" not in x.said() for x in hosts)


@pytest.mark.cluster
def test_a_host_that_sees_another_folder_says_so(flags, tmp_path):
    script = (
        "import os, sys; from recpilot_jax import train; "
        "train.main([*sys.argv[2:], f'--run_dir={sys.argv[1]}/{os.getpid()}'])"
    )
    with running(["-c", script, tmp_path, *flags], 2, 1) as hosts:
        assert all(host.process.wait(300) for host in hosts)
        assert "a file system that all hosts share" in hosts[1].said()


def test_with_no_address_no_cluster_is_looked_for(tiny_flags, run_copy, monkeypatch, capsys):
    monkeypatch.setattr(cluster.jax.distributed, "initialize", pytest.fail)
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    train.main([*tiny_flags, f"--run_dir={run_copy}"])
    assert "Nothing is left to do" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["--process_count=2"], "need --coordinator_address"),
        (["--coordinator_address=127.0.0.1"], "HOST:PORT or auto"),
        (["--coordinator_address=127.0.0.1:9", "--process_count=2"], "They are 2 and None"),
        (["--gin.RunConfig.item_shards=3"], "must divide the 4 devices"),
    ],
)
def test_a_cluster_that_cannot_be_is_refused(given, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster.jax.distributed, "initialize", pytest.fail)
    assert cause in refusal(train, *given, f"--run_dir={tmp_path}/run")
    assert not (tmp_path / "run").exists()


def test_a_port_that_is_taken_is_named(monkeypatch):
    monkeypatch.setattr(cluster.jax.distributed, "initialize", pytest.fail)
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"--coordinator_address=127.0.0.1:{other.getsockname()[1]}"
        said = refusal(train, address, "--process_count=2", "--process_index=0")
    assert "Cannot join the cluster" in said and "in use" in said
