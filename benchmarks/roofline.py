"""The machine's own rates, and the least time in which they could do each kernel's work."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from workloads import Workload

EXPS = 16


class Work(NamedTuple):
    """Amounts of the three kinds of work, or a machine's rates at them in amounts a second."""

    matmul_flops: float
    exps: float
    memory_bytes: float


def _best_seconds(function: Callable[[Array], Array], values: Array) -> float:
    """Returns the best of 12 timings. The input is donated, so no call waits for new pages."""
    program, times = jax.jit(function, donate_argnums=0), []
    for _ in range(12):
        start = time.perf_counter()
        values = program(values).block_until_ready()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_rates(workload: Workload) -> Work:
    on_cpu = jax.default_backend() == "cpu"
    size, cached, streamed = (3072, 2**21, 2**27) if on_cpu else (8192, 2**28, 2**29)
    # Random numbers, as a GPU multiplies constants faster.
    square = jax.random.normal(jax.random.key(0), (size, size), workload.spec.dtype)

    def exps(x: Array) -> Array:
        """Computes exps that are independent, so that none waits for another's result."""
        return sum(jnp.exp(x * (-0.1 * i)) for i in range(1, EXPS + 1)) / EXPS

    def product(x: Array) -> Array:
        return jnp.tanh(x @ x)

    return Work(
        2 * size**3 / _best_seconds(product, square),
        EXPS * cached / _best_seconds(exps, jnp.ones(cached)),
        2 * 4 * streamed / _best_seconds(lambda x: x + 1, jnp.ones(streamed)),
    )


def least_work(workload: Workload, case: str) -> Work:
    """Returns a kernel's work in the fewest passes that hold no full logits.

    A top-p draw is allowed only one pass.
    """
    sizes, rows = workload.sizes, workload.rows(case)
    if case == "max_sim":
        gathered = rows + sizes.histories * sizes.length
        return Work(2 * rows * sizes.length * sizes.width, 0, 4 * gathered * sizes.width)
    # The gradient takes the logits twice and two more products. It reads the table twice, and
    # writes it once.
    products, exps, sweeps = {"log_probs_gradient": (4, 2, 3), "top_k": (1, 0, 1)}.get(
        case, (1, 1, 1)
    )
    logits, table = rows * sizes.items, 4 * sizes.items * sizes.width
    return Work(products * 2 * logits * sizes.width, exps * logits, sweeps * table)


def rooflines(workload: Workload, cases: list[str]) -> tuple[Work, dict[str, tuple[float, str]]]:
    """Returns the machine's rates, and each case's least time with the work that limits it."""
    rates = measure_rates(workload)

    def bound(work: Work) -> tuple[float, str]:
        return max((a / b, kind) for a, b, kind in zip(work, rates, Work._fields, strict=True))

    return rates, {case: bound(least_work(workload, case)) for case in cases}
