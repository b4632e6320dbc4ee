import dataclasses
import json
import socket
import subprocess
import sys

import pytest

from recpilot_jax.errors import RecPilotError
from recpilot_jax.kernels import autotune, checks
from recpilot_jax.kernels.autotune import BackendVerdict, try_backends, winner
from recpilot_jax.kernels.backends.xla import Xla

SIZES = checks.Sizes(301, 8, 8, 8, 2, "float32")


@dataclasses.dataclass(frozen=True)
class Broken(Xla):
    name = "broken"

    def gradients(self, rows, normaliser, weight):
        d_hidden, d_table = super().gradients(rows, normaliser, weight)
        return d_hidden, d_table.at[-45:].set(0)

    def likelier_mass(self, rows, proposals):
        return 0 * proposals.thresholds

    def max_sim(self, table, sets, columns):
        raise NotImplementedError("no such\ninstruction")


def test_a_back_end_that_is_wrong_or_does_not_compile_is_named_and_loses():
    verdicts = try_backends([Broken(), Xla()], SIZES)
    faults = {kernel: by_backend["broken"].fault for kernel, by_backend in verdicts.items()}
    assert faults["log_probs"].startswith("table gradient off by")
    assert faults["draw"] == "it drew a token outside the top-p set"
    assert faults["max_sim"] == "NotImplementedError: no such instruction"
    assert {winner(by_backend) for by_backend in verdicts.values()} == {"xla"}


@pytest.mark.parametrize(("seconds", "chosen"), [(2, "fused"), (0.9, "fused"), (0.5, "xla")])
def test_the_preferred_back_end_gives_way_only_to_a_clearly_faster_one(seconds, chosen):
    assert winner({"fused": BackendVerdict(1), "xla": BackendVerdict(seconds)}) == chosen


def test_with_no_sound_back_end_the_faults_are_the_error():
    with pytest.raises(RecPilotError, match="fused: wrong; xla: worse"):
        winner({"fused": BackendVerdict(fault="wrong"), "xla": BackendVerdict(fault="worse")})


def test_two_hosts_that_measure_differently_choose_alike():
    script = """import json, sys, jax
address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, host, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
from recpilot_jax.kernels.autotune import BackendVerdict, on_slowest_host, winner
failed = BackendVerdict(fault="no")
own = {
    "slow": {"fused": BackendVerdict([1, 9][host]), "xla": BackendVerdict(2)},
    "failed": {"fused": [BackendVerdict(1), failed][host], "xla": BackendVerdict(2)},
    "fast": {"fused": BackendVerdict(1), "xla": BackendVerdict(2)},
}
print(json.dumps([winner(by_form) for by_form in on_slowest_host(own).values()]))"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-c", script, address]
    hosts = [subprocess.Popen([*command, host], stdout=subprocess.PIPE) for host in "01"]
    try:
        for host in hosts:
            last_line = host.communicate(timeout=120)[0].splitlines()[-1]
            assert json.loads(last_line) == ["xla", "xla", "fused"]
    finally:
        for host in hosts:
            host.kill()


def test_a_check_that_passed_is_remembered_and_a_failure_is_not(monkeypatch, tmp_path):
    tried, verdict = [], BackendVerdict(fault="wrong")

    def trying(backends, sizes):
        tried.append(sizes.width)
        return {"draw": {"xla": verdict}}

    monkeypatch.setattr(autotune, "try_backends", trying)
    monkeypatch.setattr(autotune, "backends_to_try", lambda _: [Xla()])
    monkeypatch.setattr(autotune, "cache_folder", lambda: tmp_path)
    with pytest.raises(RecPilotError, match="wrong"):
        autotune.choose("auto", SIZES)
    verdict = BackendVerdict(0.5)
    for sizes in (SIZES, SIZES, dataclasses.replace(SIZES, width=16)):
        assert autotune.choose("auto", sizes)[1] == {"draw": {"xla": verdict}}
    assert tried == [8, 8, 16]
