import signal
import sys

import pytest

POD = ("--tpu=v5e:4x4", "--zone=z", "--poll_seconds=0.01")
RUN = ("--", "--run_dir=gs://bucket/run")
# Stands in for pip, and leaves a uv that makes an environment of this Python.
PIP = """#!/bin/sh
mkdir -p tools/bin venv/bin
cat >tools/bin/uv <<END
#!/bin/sh
test -f checkout/recpilot_jax/train.py -a -f checkout/gin_configs/grpo.gin && exit ${UV_STATUS:-0}
END
printf '#!/bin/sh\\nexec "%s" -S "$@"' "$PYTHON" >venv/bin/python
chmod +x tools/bin/uv venv/bin/python
"""


@pytest.fixture
def cloud(machine):
    machine.stand_in("gcloud")
    machine.install("python3", PIP)
    machine.env["PYTHON"] = sys.executable
    return machine


def calls(cloud):
    return [call[0] for call in cloud.records("gcloud") if call[0] != "list"]


def has_pod(cloud):
    return (cloud.log / "pod").exists()


def test_every_host_gets_the_flags_and_files_and_the_pod_is_deleted(cloud, awkward_flags):
    (cloud.work / "my rewards").mkdir()
    for name in ("my.gin", "my rewards/price.py", "my rewards/.secret", "left.txt"):
        (cloud.work / name).touch()
    flags = ["--gin_file=grpo.gin", "--gin_file", "my.gin", *awkward_flags]
    queue = "list:1:WAITING_FOR_RESOURCES list:2:error list:3:PROVISIONING"
    result = cloud.run("tpu", *POD, "--spot", "--include=my rewards", "--", *flags, CLOUD=queue)
    assert result.returncode == 0
    assert calls(cloud) == ["create", "scp", "install", "train", "delete"]
    assert {"--accelerator-type=v5litepod-16", "--spot"} <= set(cloud.records("gcloud")[1])
    assert [start["flags"] for start in cloud.records("train")] == [flags, flags]
    for start in cloud.records("train"):
        assert start["files"] == ["my rewards/price.py", "my.gin"]
        assert start["env"]["RECPILOT_COORDINATOR_ADDRESS"] == "auto"
        assert f"training on host {start['host']}" in result.stdout


def test_pre_emption_makes_a_new_pod_and_is_no_failure(cloud):
    events = "train:0:SUSPENDED delete:0:error"
    result = cloud.run("tpu", *POD, "--max_restarts=0", *RUN, PLAY="1,137 143 0", CLOUD=events)
    assert result.returncode == 0
    assert (calls(cloud).count("create"), len(cloud.records("train"))) == (2, 6)
    assert not has_pod(cloud)


def test_failures_are_retried_a_bounded_number_of_times(cloud):
    result = cloud.run("tpu", *POD, "--max_restarts=1", *RUN, PLAY="1 0,255 0")
    assert result.returncode == 1
    assert "status 255" in result.stderr and "after 2 failures" in result.stderr
    assert (calls(cloud).count("create"), len(cloud.records("train"))) == (1, 4)
    assert not has_pod(cloud)


def test_a_dropped_connection_finds_the_same_train_which_saves_on_ctrl_c(cloud):
    launcher = cloud.start("tpu", *POD, *RUN, PLAY="wait wait", CLOUD="train:0:drop")
    assert any("training on host" in line for line in launcher.stdout)
    cloud.wait_until(lambda: calls(cloud).count("train") == 2)
    launcher.send_signal(signal.SIGINT)
    assert launcher.wait(10) == 143
    assert len(cloud.records("train")) == len(cloud.records("saves")) == 2
    assert calls(cloud)[-2:] == ["stop", "delete"]
    assert not has_pod(cloud) and not cloud.running()


def test_a_new_attempt_ends_what_is_left_of_the_last(cloud):
    result = cloud.run("tpu", *POD, *RUN, PLAY="hang 0", CLOUD="train:0:drop70")
    assert result.returncode == 0
    assert len(cloud.records("train")) == 4 and not cloud.running()


def test_a_closed_terminal_deletes_a_request_that_is_still_queued(cloud):
    launcher = cloud.start("tpu", *POD, *RUN, CLOUD="create:0:WAITING_FOR_RESOURCES")
    assert "WAITING_FOR_RESOURCES" in launcher.stderr.readline()
    launcher.stderr.close()
    launcher.send_signal(signal.SIGHUP)
    launcher.wait(10)
    assert calls(cloud) == ["create", "delete"] and not has_pod(cloud)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"CLOUD": "list:0:error"}, "cannot list"),
        ({"CLOUD": "create:0:error"}, "refused the request"),
        ({"CLOUD": "create:0:FAILED"}, "request for the pod failed"),
        ({"CLOUD": "scp:*:error"}, "cannot be reached"),
        ({"CLOUD": "create:0:DELETING"}, "Someone else"),
        ({"UV_STATUS": "1"}, "Giving up"),
    ],
)
def test_a_launch_that_cannot_start_says_why_and_leaves_no_pod(cloud, env, message):
    result = cloud.run("tpu", *POD, "--max_restarts=0", *RUN, **env)
    assert result.returncode == 1 and message in result.stderr
    assert not has_pod(cloud) and not cloud.records("train")


def test_a_second_launch_leaves_the_pod_of_the_first_alone(cloud):
    first = cloud.start("tpu", *POD, *RUN, CLOUD="create:0:WAITING_FOR_RESOURCES")
    first.stderr.readline()
    result = cloud.run("tpu", *POD, "--", "--run_dir", "gs://bucket/run/")
    assert result.returncode == 1 and "already has a pod" in result.stderr
    assert calls(cloud) == ["create"]


def test_a_dry_run_needs_no_gcloud(machine):
    result = machine.run("tpu", "--tpu=v5p:4x4x8", "--zone=z", "--dry_run", *RUN)
    verbs = [line.split()[4] for line in result.stdout.splitlines() if not line.startswith("#")]
    assert verbs == ["create", "list", "scp", "ssh", "ssh", "delete"]
    assert "--accelerator-type=v5p-256 --runtime-version=v2-alpha-tpuv5 " in result.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (RUN, "gcloud is not on the PATH"),
        (["--tpu=v5e:3x3", *RUN], "It has 1x1, 2x2"),
        (["--tpu=v4:4x4", *RUN], "three multiples of 4"),
        (["--tpu=v5litepod-16", *RUN], "as in v5e:8x8"),
        (["--", "--run_dir=runs/here"], "--run_dir=gs://"),
        ([*RUN, "--data", "log.csv"], "cannot see --data=log.csv"),
        (["--include=missing.py", *RUN], "There is no missing.py"),
        (["--include=..", *RUN], "relative path inside the working folder"),
    ],
)
def test_bad_input_is_refused(machine, flags, message):
    result = machine.run("tpu", *POD, *flags)
    assert result.returncode and message in result.stderr
