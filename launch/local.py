"""Runs train on this machine as several processes that form one JAX cluster."""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

from flags import SAVED, TRAIN, at_least, make_parser, parse, require, require_posix

GRACE_SECONDS = 3
"""After one process fails, the others have this long to print their errors, and are then killed."""
PR_SET_PDEATHSIG = 1


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--processes", type=at_least(1), required=True, metavar="N")
    parser.add_argument(
        "--cpu_devices",
        type=at_least(1),
        metavar="N",
        help="run on this many CPU devices per process; default: one GPU per process",
    )
    options, train_flags = parse(parser)
    require_posix()
    if not options.cpu_devices:
        gpus = _gpu_count()
        require(
            gpus >= options.processes,
            f"Each of {options.processes} processes needs a GPU, and this machine shows {gpus}. "
            "Give --cpu_devices N to run on the CPU.",
        )

    cluster = {
        "RECPILOT_COORDINATOR_ADDRESS": f"127.0.0.1:{_free_port()}",
        "RECPILOT_PROCESS_COUNT": str(options.processes),
    }
    processes = [
        subprocess.Popen(
            [sys.executable, *TRAIN, *train_flags],
            env=os.environ | cluster | _process_environment(index, options.cpu_devices),
            # A new session keeps Ctrl-C away, so that train gets the launcher's SIGTERM and saves.
            start_new_session=True,
            preexec_fn=_die_with_parent,
        )
        for index in range(options.processes)
    ]
    _pass_signals_on(processes)
    try:
        return _wait(processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _process_environment(index: int, cpu_devices: int | None) -> dict[str, str]:
    devices = (
        {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(cpu_devices)}
        if cpu_devices
        else {"JAX_LOCAL_DEVICE_IDS": str(index)}
    )
    return {"RECPILOT_PROCESS_INDEX": str(index)} | devices


def _gpu_count() -> int:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return sum(name not in ("", "-1") for name in visible.split(","))
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _die_with_parent() -> None:
    """Asks Linux to kill this process when the launcher dies, as SIGKILL cannot be passed on."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))


def _pass_signals_on(processes: list[subprocess.Popen]) -> None:
    def send(number: int) -> None:
        for process in processes:
            process.send_signal(number)

    def save(*_: object) -> None:
        signal.signal(signal.SIGINT, lambda *_: send(signal.SIGKILL))
        send(signal.SIGTERM)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # A signal that nohup ignores stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, save)


def _wait(processes: list[subprocess.Popen]) -> int:
    """Waits for the processes, and returns the status of the first to fail, which is the cause."""
    while True:
        statuses = [process.poll() for process in processes]
        failed = [(i, status) for i, status in enumerate(statuses) if status and status != SAVED]
        if failed:
            break
        if None not in statuses:
            return SAVED if SAVED in statuses else 0
        time.sleep(0.05)
    deadline = time.monotonic() + GRACE_SECONDS
    while time.monotonic() < deadline and any(process.poll() is None for process in processes):
        time.sleep(0.05)
    index, status = failed[0]
    status = status if status > 0 else 128 - status
    print(f"Process {index} ended with status {status}.", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
