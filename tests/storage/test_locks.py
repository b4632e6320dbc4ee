import fcntl
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from recpilot_jax.errors import RecPilotError
from recpilot_jax.storage import buckets, lease
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.files import write_text
from recpilot_jax.storage.scratch import scratch_folder
from tests.emulator import stored, write_as_another_host


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    for name, seconds in {"RENEW": 0.1, "TRUST": 0.5, "TAKEOVER": 1.5}.items():
        monkeypatch.setattr(lease, f"{name}_SECONDS", seconds)


def test_a_file_lock_is_on_a_file_open_for_writing_as_nfs_needs(tmp_path, monkeypatch):
    flock, modes = fcntl.flock, []

    def watched(file, operation):
        modes.append(fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE)
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", watched)
    with locked(tmp_path / "lock", wait=False):
        assert modes == [os.O_RDWR]
    assert not any(tmp_path.iterdir())


def test_a_file_lock_and_the_plain_flock_of_an_older_release_exclude_each_other(tmp_path):
    with (path := tmp_path / ".lock").open("ab") as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX)
        with pytest.raises(BlockingIOError), locked(path, wait=False):
            pass
        assert path.exists()
    with locked(path, wait=False), path.open("ab") as theirs, pytest.raises(BlockingIOError):
        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_file_lock_has_one_holder_although_each_removes_its_file(tmp_path):
    inside = []

    def hold(_):
        with locked(tmp_path / "lock", wait=True):
            inside.append(None)
            time.sleep(0.001)
            holders = len(inside)
            inside.pop()
        return holders

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(hold, range(100))) == {1}


def test_scratch_is_cleared_once_its_process_has_been_killed_and_not_before():
    program = (
        "from recpilot_jax.storage.scratch import scratch_folder\n"
        "with scratch_folder() as folder: print(folder.name, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        name = process.stdout.readline().strip()
        with scratch_folder() as ours:
            assert (ours.parent / name).is_dir()
        process.kill()
    with scratch_folder() as ours:
        assert not list(ours.parent.glob(f"{name}*"))


def test_a_live_holder_keeps_its_lease_and_leaves_none_behind(bucket):
    with lease.leased(bucket / "run"):
        with pytest.raises(BlockingIOError), lease.leased(bucket / "run"):
            pass
        write_text(bucket / "run/a", "1")
    assert stored(bucket) == {"run/a": b"1"}


def test_of_those_who_wait_out_a_dead_holder_one_takes_over(bucket):
    write_as_another_host(bucket / "run" / lease.LOCK, b"{}")
    began, all_know = time.monotonic(), threading.Barrier(3)

    def contend(_):
        try:
            with lease.leased(bucket / "run"):
                waited = time.monotonic() - began
                all_know.wait(20)
                return waited
        except BlockingIOError:
            all_know.wait(20)

    with ThreadPoolExecutor(3) as pool:
        (waited,) = filter(None, pool.map(contend, range(3)))
    assert waited >= lease.TAKEOVER_SECONDS


def test_a_holder_that_has_lost_its_lease_writes_nothing_more(bucket):
    with lease.leased(bucket / "run"):
        write_as_another_host(bucket / "run" / lease.LOCK, b"theirs")
        time.sleep(3 * lease.RENEW_SECONDS)
        with pytest.raises(RecPilotError, match="has taken over"):
            write_text(bucket / "run/results.json", "late")
        write_text(bucket / "run2/a", "1")
    assert stored(bucket) == {"run/.lock": b"theirs", "run2/a": b"1"}


def test_a_holder_whose_renewals_have_stalled_renews_before_it_writes(bucket, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 60)
    with lease.leased(bucket / "run"):
        before = buckets.listing(bucket / "run")[lease.LOCK]["generation"]
        time.sleep(lease.TRUST_SECONDS)
        lease.require_held(bucket / "run/a")
        assert buckets.listing(bucket / "run")[lease.LOCK]["generation"] != before


def test_a_renewal_whose_answer_is_lost_does_not_lose_the_lease(bucket, monkeypatch):
    pipe_file, answers = buckets.client().pipe_file, iter([True, False])

    def answered_or_not(*args, **options):
        entry = pipe_file(*args, **options)
        if not next(answers, True):
            raise ConnectionResetError
        return entry

    monkeypatch.setattr(buckets.client(), "pipe_file", answered_or_not)
    with lease.leased(bucket / "run"):
        time.sleep(2 * lease.TRUST_SECONDS)
        write_text(bucket / "run/a", "1")
    assert stored(bucket) == {"run/a": b"1"}
