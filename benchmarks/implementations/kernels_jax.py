"""Each kernel on its own in JAX: on one of our back ends, or written plainly with full logits."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float
from workloads import INFERENCE, Workload

from implementations import Call
from implementations.plain_jax import cut_to_top_p
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.checks import Problem, make_problem
from recpilot_jax.kernels.choice import backend_named
from recpilot_jax.kernels.head import Head
from recpilot_jax.kernels.log_probs import log_probs
from recpilot_jax.kernels.max_sim import max_sim
from recpilot_jax.kernels.top_k import top_k
from recpilot_jax.kernels.top_p import draw

Kernel = Callable[[Problem], Any]


def our_kernels(name: str) -> dict[str, Kernel]:
    backend = backend_named(name)

    def chosen(problem: Problem) -> Array:
        return log_probs(problem.head, problem.tokens, backend)[0]

    def drawn(top_p: float, problem: Problem) -> Array:
        return draw(problem.first_step(), problem.keys, top_p, backend).tokens

    def best(problem: Problem) -> Array:
        head = problem.first_step()
        offsets = jnp.zeros(head.table_open.shape)
        return top_k(head, offsets, jnp.max, INFERENCE.k, Xla.for_backend())[1]

    def reward(problem: Problem) -> Array:
        return max_sim(problem.head.table, problem.sets, backend, problem.head.table.shape[1])

    return _named(chosen, drawn, reward, best)


def plain_kernels() -> dict[str, Kernel]:
    """Returns the kernels written with full logits. They skip the extras, which ours merge in."""

    def logits(head: Head) -> Float[Array, "B R V"]:
        flat, table = lax.collapse(head.hidden, 0, 2), head.table.astype(head.hidden.dtype)
        product = jnp.matmul(flat, table.T, preferred_element_type=jnp.float32)
        return product.reshape(*head.hidden.shape[:2], -1)

    def chosen(problem: Problem) -> Array:
        return -optax.softmax_cross_entropy_with_integer_labels(
            logits(problem.head), problem.tokens
        )

    def drawn(top_p: float, problem: Problem) -> Array:
        whole = logits(problem.first_step())
        kept = cut_to_top_p(whole, top_p) if top_p < 1 else whole
        return jax.random.categorical(problem.keys[0, 0], kept)

    def best(problem: Problem) -> Array:
        return lax.top_k(logits(problem.first_step()).max(1), INFERENCE.k)[1]

    return _named(chosen, drawn, our_kernels("xla")["max_sim"], best)


def _named(
    chosen: Kernel, drawn: Callable[..., Array], reward: Kernel, best: Kernel
) -> dict[str, Kernel]:
    def gradient(problem: Problem) -> tuple[Array, Array]:
        def total(hidden: Array, table: Array) -> Array:
            head = problem.head._replace(hidden=hidden, table=table)
            return (chosen(problem._replace(head=head)) * problem.weights).sum()

        return jax.grad(total, (0, 1))(problem.head.hidden, problem.head.table)

    return {
        "log_probs": chosen,
        "log_probs_gradient": gradient,
        "draw_top_p_1": functools.partial(drawn, 1.0),
        "draw_top_p_0.95": functools.partial(drawn, 0.95),
        "max_sim": reward,
        "top_k": best,
    }


def kernel(workload: Workload, case: str, backend: str) -> Call:
    kernels = plain_kernels() if backend == "plain_jax" else our_kernels(backend)
    if backend != "plain_jax":
        backend_named(backend).require_usable(workload.spec.dtype)
    program, problem = jax.jit(kernels[case]), make_problem(workload.sizes)
    rows = workload.rows(case)

    def call() -> int:
        jax.block_until_ready(program(problem))
        return rows

    return call
