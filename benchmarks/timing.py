"""Timing several implementations: in interleaved rounds on a CPU, and in turn on an accelerator.

Each runs in a process of its own, so that its peak memory can be measured.
"""

import contextlib
import importlib
import multiprocessing
import os
import platform
import resource
import statistics
import sys
import textwrap
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, NamedTuple

from implementations import Call

SHORTEST_TIMING = 0.1
"""The least seconds of one timing. Quicker work is repeated, and its mean time is taken."""
Figures = dict[str, Any]
_call: Call


class Implementation(NamedTuple):
    """One implementation to time, as a recipe that a worker process can build."""

    maker: str
    """The dotted name of a function that returns a `Call`."""
    arguments: tuple[Any, ...]


def _worker() -> ProcessPoolExecutor:
    # The torch peer's weights are made by JAX, which must leave it the accelerator's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function in a short-lived process, so that this one never holds a device."""
    with _worker() as worker:
        return worker.submit(function, *arguments).result()


def machine() -> Figures:
    import jax

    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return {
        "platform": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "cores": cores,
        "architecture": platform.machine(),
        "python": platform.python_version(),
        "jax": jax.__version__,
    }


def _start(implementation: Implementation) -> float:
    """Builds the implementation's call, and returns the time of a first one, which compiles."""
    from recpilot_jax.learner.cpu import use_one_heap

    global _call
    use_one_heap()
    module, _, name = implementation.maker.rpartition(".")
    _call = getattr(importlib.import_module(module), name)(*implementation.arguments)
    start = time.perf_counter()
    _call()
    return time.perf_counter() - start


def _time_once() -> tuple[float, float]:
    start, tokens = time.perf_counter(), []
    while (seconds := time.perf_counter() - start) < SHORTEST_TIMING or not tokens:
        tokens.append(_call())
    return seconds / len(tokens), statistics.mean(tokens)


def _peak_memory() -> Figures:
    import jax

    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_available():
        device = sys.modules["torch"].cuda.max_memory_allocated()
    return {
        "peak_host_memory_gb": host * (1 if sys.platform == "darwin" else 1024) / 1e9,
        "peak_device_memory_gb": device / 1e9 or None,
    }


def measure(
    implementations: dict[str, Implementation], repeats: int, host: Figures
) -> dict[str, Figures]:
    """Times each implementation `repeats` times, and returns its figures or only an `error`.

    `host` is what `machine` returned.
    """
    if host["platform"] == "cpu":
        return _together(implementations, repeats, host["cores"])
    # A TPU serves one process at a time, and an H100 does not hold two peers' logits on `paper`.
    return {
        name: _together({name: implementation}, repeats, 1)[name] | {"timed_alone": True}
        for name, implementation in implementations.items()
    }


def _together(
    implementations: dict[str, Implementation], repeats: int, cores: int
) -> dict[str, Figures]:
    errors: dict[str, str] = {}

    def outcome(name: str, future: Future) -> Any:
        if (error := future.exception()) is None:
            return future.result()
        errors[name] = textwrap.shorten(f"{type(error).__name__}: {error}", 300)
        workers[name].shutdown()

    def ask(name: str, *task: Any) -> Any:
        return None if name in errors else outcome(name, workers[name].submit(*task))

    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(_worker()) for name in implementations}
        if cores >= 4 * len(implementations):  # There are enough cores to compile in parallel.
            starting = {
                name: workers[name].submit(_start, implementation)
                for name, implementation in implementations.items()
            }
            first = {name: outcome(name, future) for name, future in starting.items()}
        else:
            first = {
                name: ask(name, _start, implementation)
                for name, implementation in implementations.items()
            }
        rounds = [{name: ask(name, _time_once) for name in implementations} for _ in range(repeats)]
        memory = {name: ask(name, _peak_memory) for name in implementations}

    def figures(name: str) -> Figures:
        seconds, tokens = zip(*(timings[name] for timings in rounds), strict=True)
        median = statistics.median(seconds)
        return {
            "median_s": median,
            "min_s": min(seconds),
            "max_s": max(seconds),
            "compile_s": max(first[name] - median, 0),
            "tokens": statistics.mean(tokens),
        } | memory[name]

    return {
        name: {"error": errors[name]} if name in errors else figures(name)
        for name in implementations
    }


def print_table(title: str, found: dict[str, Figures]) -> None:
    """Prints the figures, with each time also as a multiple of the first implementation's."""
    heads = "median ms", "min ms", "max ms", "x first", "compile s", "tokens", "peak GB"
    print(f"\n{title}\n{'':15}" + "".join(f"{head:>11}" for head in heads))
    unit = next((row["median_s"] for row in found.values() if "median_s" in row), 1)
    for name, row in found.items():
        if "error" in row:
            print(f"{name:15}failed: {row['error']}", flush=True)
            continue
        times = "".join(f"{1000 * row[key]:11.2f}" for key in ("median_s", "min_s", "max_s"))
        memory = row["peak_device_memory_gb"] or row["peak_host_memory_gb"]
        share = f"  {row['roofline_share']:.0%} of the roofline" if "roofline_share" in row else ""
        print(
            f"{name:15}{times}{row['median_s'] / unit:11.1f}{row['compile_s']:11.1f}"
            f"{row['tokens']:11.0f}{memory:11.2f}{share}",
            flush=True,
        )
