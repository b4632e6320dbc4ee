"""Checks each back end's kernels against reference formulas on this device, and times them."""

import contextlib
import functools
import hashlib
import json
import math
import os
import statistics
import textwrap
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.kernels import attention, checks
from recpilot_jax.kernels.backends.interface import KERNELS, Backend
from recpilot_jax.kernels.choice import backends_to_try
from recpilot_jax.storage.caches import cache_folder

TIMINGS = 7
MIN_SPEEDUP = 1.2
"""A back end must be this many times as fast as a preferred one to be chosen in its place.

Otherwise timing noise would often give two runs different back ends, and so different rounding.
"""


class BackendVerdict(NamedTuple):
    """How a back end did on one kernel: its median time, or why it failed its check."""

    seconds: float | None = None
    fault: str | None = None


Verdicts = dict[str, dict[str, BackendVerdict]]
"""The results of autotuning, keyed by kernel and then by back end in order of preference."""


def trial_sizes(
    items: int, width: int, histories: int, group: int, length: int, dtype: jnp.dtype
) -> checks.Sizes:
    """Returns the problem size to autotune on: a training run's, cut until all the logits fit."""
    on_cpu = jax.default_backend() == "cpu"
    max_items = max(1000, 2 ** (21 if on_cpu else 27) // (group * length))
    # Rounding to a power of two lets similar catalogues share compiled programs. Subtracting 3
    # leaves a partial last tile, so that the check covers that case.
    items = min(2 ** max(items, 1000).bit_length(), max_items) - 3
    return checks.Sizes(items, width, 8 if on_cpu else max(histories, 8), group, length, dtype.name)


def try_backends(backends: Sequence[Backend], sizes: checks.Sizes) -> Verdicts:
    """Checks and times each back end on every kernel that it implements."""
    problem = checks.make_problem(sizes)

    def check(kernel: str) -> dict[Backend, str]:
        return {own: _fault(kernel, own, problem) for own in backends if kernel in own.kernels}

    # On a GPU the checks are nearly all compiling, and its host has cores to spare.
    with ThreadPoolExecutor(len(KERNELS)) as pool:
        faults = list((pool.map if jax.default_backend() == "gpu" else map)(check, KERNELS))
    return {
        kernel: _timed(kernel, own, problem) for kernel, own in zip(KERNELS, faults, strict=True)
    }


def _timed(
    kernel: str, faults: dict[Backend, str], problem: checks.Problem
) -> dict[str, BackendVerdict]:
    passed = [backend for backend, fault in faults.items() if not fault]
    rounds = [
        {backend: _seconds(kernel, backend, problem) for backend in passed} for _ in range(TIMINGS)
    ]
    return {
        backend.name: BackendVerdict(fault=fault)
        if fault
        else BackendVerdict(statistics.median(scale[backend] for scale in rounds))
        for backend, fault in faults.items()
    }


def _fault(kernel: str, backend: Backend, problem: checks.Problem) -> str:
    """Returns why a back end cannot run a kernel correctly on this device, or "" if it can."""

    def check() -> list[str]:
        backend.require_usable(problem.head.hidden.dtype)
        return checks.faults(kernel, checks.run_kernel(kernel, backend, problem), problem)

    return _faults_of(check)


def _faults_of(check: Callable[[], list[str]]) -> str:
    try:
        return "; ".join(check())
    except RecPilotError as error:
        return str(error)
    except Exception as error:  # A kernel that a compiler rejects can raise anything.
        return textwrap.shorten(f"{type(error).__name__}: {error}", 300)


def _seconds(kernel: str, backend: Backend, problem: checks.Problem) -> float:
    start = time.perf_counter()
    jax.block_until_ready(checks.run_kernel(kernel, backend, problem))
    return time.perf_counter() - start


def on_slowest_host(verdicts: Verdicts) -> Verdicts:
    """Merges the hosts' kernel timings by taking the slowest. A failure on one fails on all."""

    def agreed(own: BackendVerdict) -> BackendVerdict:
        mine = np.float32(math.inf if own.seconds is None else own.seconds)
        slowest = float(multihost_utils.process_allgather(mine).max())
        if slowest < math.inf:
            return BackendVerdict(slowest)
        return BackendVerdict(fault=own.fault or "it failed on another host")

    return {
        kernel: {name: agreed(verdict) for name, verdict in by_backend.items()}
        for kernel, by_backend in verdicts.items()
    }


def winner(by_backend: dict[str, BackendVerdict]) -> str:
    """Picks a kernel's back end from each one's timing or failure, or `xla` if none was tried."""
    scale = {name: seconds for name, (seconds, _) in by_backend.items() if seconds is not None}
    faults = "; ".join(f"{name}: {verdict.fault}" for name, verdict in by_backend.items())
    require(
        bool(scale or not by_backend),
        f"A kernel failed its check ({faults}). RunConfig.kernels = 'xla' skips the check.",
    )
    return functools.reduce(
        lambda a, b: b if MIN_SPEEDUP * scale[b] < scale[a] else a, scale or ["xla"]
    )


def choose(setting: str, sizes: checks.Sizes) -> tuple[dict[str, str], Verdicts]:
    """Picks each kernel's back end under a `RunConfig.kernels` setting. `xla` skips the checks."""
    verdicts = {} if setting == "xla" else on_slowest_host(_remembered(setting, sizes))
    return {kernel: winner(verdicts.get(kernel, {})) for kernel in KERNELS}, verdicts


def choose_attention(
    heads: int, head_width: int, dtype: jnp.dtype
) -> tuple[str, dict[str, BackendVerdict]]:
    """Returns the device's fused attention if it passes its check, or else `xla` and the fault."""
    if (fused := attention.FUSED.get(jax.default_backend())) is None:
        return "xla", {}
    fault = _faults_of(lambda: checks.attention_faults(fused, heads, head_width, dtype))
    if multihost_utils.process_allgather(np.bool_(fault)).any():
        return "xla", {fused: BackendVerdict(fault=fault or "it failed on another host")}
    return fused, {}


def _remembered(setting: str, sizes: checks.Sizes) -> Verdicts:
    """Tries the back ends, unless the cache folder says that they all passed on such a device."""
    backends, path = backends_to_try(setting), None
    with contextlib.suppress(RecPilotError, OSError, ValueError, ImportError):
        path = cache_folder() / f"kernels-{_fingerprint(backends, sizes)}.json"
        stored = json.loads(path.read_bytes())
        return {k: {name: BackendVerdict(*x) for name, x in stored[k].items()} for k in stored}
    # XLA has never been as fast as the C++ kernels, so a CPU compiles it only if they fail.
    is_a_race = len(backends) > 1 and jax.default_backend() != "cpu"
    verdicts = try_backends(backends if is_a_race else backends[:1], sizes)
    if any(x.fault for by_backend in verdicts.values() for x in by_backend.values()):
        return verdicts if is_a_race or len(backends) == 1 else try_backends(backends, sizes)
    if path:
        with contextlib.suppress(OSError):  # A file that is cut short is read as none.
            path.write_text(json.dumps(verdicts))
    return verdicts


def _fingerprint(backends: Sequence[Backend], sizes: checks.Sizes) -> str:
    """Hashes all that a check depends on: the device, its software, our kernels and the sizes."""
    device, sources = jax.local_devices()[0], sorted(Path(__file__).parent.rglob("*.py"))
    machine = device.device_kind, device.client.platform_version, jax.__version__
    settings = sizes, os.environ.get("XLA_FLAGS"), [x.fingerprint() for x in backends]
    identity = repr((machine, settings)).encode() + b"".join(x.read_bytes() for x in sources)
    return hashlib.sha256(identity).hexdigest()[:16]
