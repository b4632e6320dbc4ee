"""Trying forms on the device at hand: each is checked against the formula, and then timed."""

import functools
import math
import statistics
import textwrap
import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.kernels import checks
from recpilot_jax.kernels.choice import forms_to_try
from recpilot_jax.kernels.forms.form import KERNELS, Form

TIMINGS = 7
CLEAR_LEAD = 1.2
"""A later form must be this much faster, so that noise seldom gives two runs different rounding."""


class Verdict(NamedTuple):
    seconds: float | None = None
    fault: str | None = None


Verdicts = dict[str, dict[str, Verdict]]
"""By kernel, and then by form, in order of preference."""


def trial_sizes(
    items: int, width: int, histories: int, group: int, length: int, dtype: jnp.dtype
) -> checks.Sizes:
    """A run's own sizes, cut to what the formula can hold and the device can time in a moment."""
    on_cpu = jax.default_backend() == "cpu"
    most_items = max(1000, 2 ** (21 if on_cpu else 27) // (group * length))
    # Similar catalogues share one trial's compiled programs. Its size fits no tile.
    items = min(2 ** max(items, 1000).bit_length(), most_items) - 3
    return checks.Sizes(items, width, 8 if on_cpu else max(histories, 8), group, length, dtype.name)


def try_forms(forms: Sequence[Form], sizes: checks.Sizes) -> Verdicts:
    problem = checks.make_problem(sizes)
    return {
        kernel: _try_kernel(kernel, [form for form in forms if kernel in form.kernels], problem)
        for kernel in KERNELS
    }


def _try_kernel(kernel: str, forms: Sequence[Form], problem: checks.Problem) -> dict[str, Verdict]:
    faults = {form: _fault(kernel, form, problem) for form in forms}
    passed = [form for form in forms if not faults[form]]
    turns = [{form: _seconds(kernel, form, problem) for form in passed} for _ in range(TIMINGS)]
    return {
        form.name: Verdict(fault=fault)
        if fault
        else Verdict(statistics.median(turn[form] for turn in turns))
        for form, fault in faults.items()
    }


def _fault(kernel: str, form: Form, problem: checks.Problem) -> str:
    try:
        form.require_usable(problem.head.hidden.dtype)
        return "; ".join(checks.faults(kernel, checks.answer(kernel, form, problem), problem))
    except RecPilotError as error:
        return str(error)
    except Exception as error:  # A kernel that a compiler rejects can raise anything.
        return textwrap.shorten(f"{type(error).__name__}: {error}", 300)


def _seconds(kernel: str, form: Form, problem: checks.Problem) -> float:
    start = time.perf_counter()
    jax.block_until_ready(checks.answer(kernel, form, problem))
    return time.perf_counter() - start


def on_slowest_host(verdicts: Verdicts) -> Verdicts:
    """Every host gets the same times, and a form that failed on one has failed on all."""

    def agreed(own: Verdict) -> Verdict:
        mine = np.float32(math.inf if own.seconds is None else own.seconds)
        slowest = float(multihost_utils.process_allgather(mine).max())
        if slowest < math.inf:
            return Verdict(slowest)
        return Verdict(fault=own.fault or "it failed on another host")

    return {
        kernel: {name: agreed(verdict) for name, verdict in by_form.items()}
        for kernel, by_form in verdicts.items()
    }


def winner(by_form: dict[str, Verdict]) -> str:
    """XLA's if the kernel has none of the forms that were tried."""
    times = {name: seconds for name, (seconds, _) in by_form.items() if seconds is not None}
    faults = "; ".join(f"{name}: {verdict.fault}" for name, verdict in by_form.items())
    require(
        bool(times or not by_form),
        f"A kernel failed its check ({faults}). RunConfig.kernels = 'xla' skips the check.",
    )
    return functools.reduce(
        lambda a, b: b if CLEAR_LEAD * times[b] < times[a] else a, times or ["xla"]
    )


def choose(setting: str, sizes: checks.Sizes) -> tuple[dict[str, str], Verdicts]:
    """Each kernel's form by name, as `RunConfig.kernels` asks. `xla` is taken on trust."""
    verdicts = {} if setting == "xla" else on_slowest_host(try_forms(forms_to_try(setting), sizes))
    return {kernel: winner(verdicts.get(kernel, {})) for kernel in KERNELS}, verdicts
