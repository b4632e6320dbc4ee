"""Runs train on a new Cloud TPU pod, recreates the pod after pre-emption, and then deletes it."""

import argparse
import contextlib
import io
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

from cloud_run import add_include_option, files_under, own_files, run_name
from flags import SAVED, TRAIN, add_cluster_options, make_parser, parse, require, require_posix
from queued_resource import ABSENT, UNKNOWN, QueuedResource, run, say
from slices import add_slice_option

CHECKOUT = Path(__file__).resolve().parents[1]
PACKAGE = ("pyproject.toml", "README.md", "requirements.lock", "recpilot_jax", "gin_configs")
BUNDLE = "recpilot.tgz"
HOST = "bash recpilot/tpu_host.sh"
INSTALL = f"tar --skip-old-files -xzf {BUNDLE} && {HOST} install"
FAILED = 70
"""The status of tpu_host.sh when the installation or train has failed."""
CONNECTION_TRIES = 5
SAVE_SECONDS = 180


def main() -> int:
    require_posix()
    options, train_flags = parse(_parser())
    require(0 < options.poll_seconds <= 3600, "--poll_seconds must be above 0, up to 3600.")
    pod = _pod(run_name(train_flags), options)
    files = own_files(options.include, train_flags)
    if options.dry_run:
        _print_plan(pod, files, train_flags)
        return 0

    require(shutil.which("gcloud"), "gcloud is not on the PATH. Install the Google Cloud CLI.")
    state = pod.state()
    require(state != UNKNOWN, "gcloud cannot list the queued resources; see above.")
    require(
        state == ABSENT,
        f"This run folder already has a pod, which is {state}. If no launcher is looking after it, "
        f"delete it: {shlex.join(pod.delete_command())}",
    )
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, BUNDLE)
        _write_bundle(bundle, files, train_flags)
        _handle_stop_signals(signal.default_int_handler)
        try:
            while not _train_on_new_pod(pod, bundle, options.max_restarts):
                say(f"{pod.name} was pre-empted. Asking for another.")
                pod.delete()
            return 0
        except KeyboardInterrupt:
            _save(pod)
            return SAVED
        finally:
            _handle_stop_signals(signal.SIG_IGN)
            pod.delete()


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__)
    add_slice_option(parser)
    parser.add_argument("--zone", required=True)
    parser.add_argument("--project", help="default: gcloud's current project")
    parser.add_argument(
        "--spot", action="store_true", help="use Spot TPUs, which can be pre-empted"
    )
    parser.add_argument("--runtime_version", help="default: the JAX runtime for that kind of TPU")
    parser.add_argument(
        "--create_flag",
        action="append",
        default=[],
        metavar="FLAG",
        help="for `queued-resources create`, as in --create_flag=--reserved; can repeat",
    )
    parser.add_argument("--internal_ip", action="store_true", help="ssh to the hosts' internal IPs")
    parser.add_argument(
        "--poll_seconds",
        type=float,
        default=30,
        metavar="S",
        help="between checks of the pod; default: 30",
    )
    add_include_option(parser)
    add_cluster_options(parser)
    return parser


def _pod(name: str, options: argparse.Namespace) -> QueuedResource:
    project = [f"--project={options.project}"] if options.project else []
    request = [
        f"--accelerator-type={options.tpu.accelerator_type}",
        f"--runtime-version={options.runtime_version or options.tpu.generation.runtime}",
        *(["--spot"] if options.spot else []),
        *options.create_flag,
    ]
    place = [f"--zone={options.zone}", *project]
    return QueuedResource(name, place, request, options.internal_ip, options.poll_seconds)


def _print_plan(pod: QueuedResource, files: list[Path], train_flags: list[str]) -> None:
    steps = {
        "Ask for the pod": pod.create_command(),
        "Until it is ACTIVE": pod.list_command(),
        f"Send {', '.join(map(str, [CHECKOUT, *files]))}": pod.copy_command(Path(BUNDLE)),
        "Install": pod.ssh_command(INSTALL),
        f"Run python {[*TRAIN, *train_flags]}": pod.ssh_command(f"{HOST} train 0"),
        "At the end, and before starting over after pre-emption": pod.delete_command(),
    }
    for purpose, command in steps.items():
        print(f"# {purpose}\n{shlex.join(command)}")


def _write_bundle(bundle: Path, files: list[Path], train_flags: list[str]) -> None:
    """Packs the code and the user's files, once, so that every pod of a run gets the same code."""
    with tarfile.open(bundle, "w:gz", dereference=True, compresslevel=1) as tar:
        tar.add(CHECKOUT / "launch/tpu_host.sh", "recpilot/tpu_host.sh")
        for part in PACKAGE:
            for file in files_under(CHECKOUT / part):
                tar.add(file, f"recpilot/checkout/{file.relative_to(CHECKOUT)}")
        for file in files:
            tar.add(file, f"recpilot/work/{file}")
        # The flags travel in a file, so that no shell interprets them.
        words = "".join(f"{word}\0" for word in (*TRAIN, *train_flags)).encode()
        entry = tarfile.TarInfo("recpilot/arguments")
        entry.size, entry.mtime = len(words), int(time.time())
        tar.addfile(entry, io.BytesIO(words))


def _train_on_new_pod(pod: QueuedResource, bundle: Path, max_restarts: int) -> bool:
    """Creates a pod and trains on it. Returns False if it was pre-empted before the run ended."""
    require(run(pod.create_command()).returncode == 0, "gcloud refused the request; see above.")
    state = pod.wait_while_pending()
    require(state != "FAILED", "The request for the pod failed; see above.")
    attempt = failures = unreachable = 0
    while state == "ACTIVE":
        require(failures <= max_restarts, f"Giving up after {failures} failures; see above.")
        require(unreachable < CONNECTION_TRIES, "The pod is ACTIVE, but cannot be reached by ssh.")
        status = run(pod.copy_command(bundle)).returncode
        status = status or run(pod.ssh_command(INSTALL)).returncode
        unreachable = 0 if status in (0, FAILED) else unreachable + 1
        status = status or run(pod.ssh_command(f"{HOST} train {attempt}")).returncode
        if status == 0:
            return True
        # Any other status is a lost connection, and the same attempt may still be running.
        attempt += status in (SAVED, FAILED)
        failures += status == FAILED
        # Pre-emption can look like a failure, and takes a while to show in the state.
        time.sleep(pod.poll_seconds)
        state = pod.wait_while_pending()
    require(state not in (ABSENT, "DELETING"), f"Someone else has deleted {pod.name}.")
    return False


def _save(pod: QueuedResource) -> None:
    with contextlib.suppress(KeyboardInterrupt, subprocess.TimeoutExpired):
        if pod.state() == "ACTIVE":
            say("Saving, before the pod is deleted. Ctrl-C again skips the save.")
            run(pod.ssh_command(f"{HOST} stop"), capture=True, timeout=SAVE_SECONDS)


def _handle_stop_signals(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # A signal that nohup ignores stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


if __name__ == "__main__":
    sys.exit(main())
