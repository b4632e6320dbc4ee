"""Checks that run each kernel on random inputs, and compare it with its reference formula."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Key

from recpilot_jax.kernels import attention
from recpilot_jax.kernels.backends.interface import Backend, ItemSets
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.kernels.head import MASKED, Head, whole_logits
from recpilot_jax.kernels.log_probs import log_probs, log_probs_formula
from recpilot_jax.kernels.max_sim import max_sim, max_sim_formula
from recpilot_jax.kernels.shards import Shards
from recpilot_jax.kernels.top_p import draw

TOP_P = 0.8
"""The checks sample with a top-p low enough that many proposed tokens are rejected."""


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The dimensions and dtype of a random problem on which the kernels are checked or timed."""

    items: int
    width: int
    histories: int
    group: int
    length: int
    dtype: str
    extras: int = 8
    closed_share: float = 0.25
    """The fraction of queries whose softmax leaves out the item table (`Head.table_open` False)."""


class Problem(NamedTuple):
    """Random inputs for all the kernels."""

    head: Head
    tokens: Int[Array, "B GT"]
    weights: Float[Array, "B GT"]
    keys: Key[Array, "B G"]
    sets: ItemSets

    def first_step(self) -> Head:
        """Returns the problem's softmaxes cut to one per sampled session, as in a decoding step."""
        head, rows = self.head, np.s_[:, : self.keys.shape[1]]
        return head._replace(
            hidden=head.hidden[rows],
            table_open=head.table_open[rows],
            extra_logits=head.extra_logits[rows],
        )


def make_problem(sizes: Sizes, seed: int = 0) -> Problem:
    """Builds random kernel inputs whose values are exact in bfloat16, so no device rounds them."""
    random, items = np.random.default_rng(seed), sizes.items
    lists = sizes.histories, sizes.group, sizes.length
    shape, extras = (sizes.histories, sizes.group * sizes.length), min(sizes.extras, items - 1)

    def normal(spread: float, *shape: int) -> np.ndarray:
        values = spread * random.standard_normal(shape, np.float32)
        return values.astype(jnp.bfloat16).astype(np.float32)

    ids = np.array([random.choice(items, extras, replace=False) for _ in range(shape[0])], np.int32)
    is_open = random.random(shape) >= sizes.closed_share
    # The extra tokens get about as much probability as the whole table, whose own is uneven.
    extra_logits = normal(1, *shape, extras) + np.float32(math.log(items / extras))
    ids[:, 1::3], extra_logits[..., 1::3] = -1, MASKED
    hidden = normal(2 * sizes.width**-0.5, *shape, sizes.width).astype(jnp.dtype(sizes.dtype))
    table = normal(1, items, sizes.width)
    head = Head._make((hidden, table, is_open, ids, extra_logits, Shards(), None))
    tokens = np.where(is_open, random.integers(items, size=shape, dtype=np.int32), ids[:, :1])
    generated, true = (random.integers(items, size=x, dtype=np.int32) for x in (lists, lists[::2]))
    is_generated, is_true = random.random(lists) < 0.7, random.random(true.shape) < 0.7
    is_generated[..., 0] = is_true[:, 0] = True
    sets = ItemSets._make((generated, is_generated, true, is_true))
    keys = jax.random.split(jax.random.key(seed), lists[:2])
    return jax.device_put(Problem._make((head, tokens, normal(1, *shape), keys, sets)))


def _with_gradients(kernel: Callable[..., Any], problem: Problem) -> dict[str, Array]:
    def total(hidden: Array, table: Array, extra_logits: Array) -> tuple[Array, Any]:
        head = problem.head._replace(hidden=hidden, table=table, extra_logits=extra_logits)
        found = kernel(head, problem.tokens)
        return (found[0] * problem.weights).sum(), found

    head = problem.head
    gradients, values = jax.grad(total, (0, 1, 2), has_aux=True)(*head[:2], head.extra_logits)
    names = "log-probs", "entropy", "hidden gradient", "table gradient", "extras' gradient"
    return dict(zip(names, (*values, *gradients), strict=True))


@functools.cache
def _compiled(function: Callable[..., Any], *settings: Any) -> Callable[..., dict[str, Array]]:
    return quick_jit(functools.partial(function, *settings), is_brief=True)


def run_kernel(kernel: str, backend: Backend, problem: Problem) -> dict[str, Array]:
    """Compiles and runs a kernel on the problem with a back end. Returns its outputs by name."""
    return _compiled(outputs, kernel, backend)(problem)


def outputs(kernel: str, backend: Backend, problem: Problem) -> dict[str, Array]:
    if kernel == "log_probs":
        return _with_gradients(
            functools.partial(log_probs, backend=backend, with_entropy=True), problem
        )
    if kernel == "max_sim":
        table = problem.head.table
        return {"reward": max_sim(table, problem.sets, backend, table.shape[1])}
    head = problem.first_step()
    cut, uncut = (draw(head, problem.keys, p, backend, with_entropy=True) for p in (TOP_P, 1.0))
    tokens = jnp.stack([cut.tokens, uncut.tokens], -1)
    return {"tokens": tokens, "log-probs": cut.log_probs, "entropy": cut.sums.entropy}


def _by_history(formula: Callable[..., Any], head: Head, *rest: Any) -> Any:
    """Applies a reference formula to one history at a time, since full logits take much memory."""

    def one(own: tuple[Head, tuple[Array, ...]]) -> Any:
        alone, others = jax.tree.map(lambda x: x[None], own)
        alone = alone._replace(hidden=alone.hidden.astype(jnp.float32), table=head.table)
        return jax.tree.map(lambda x: x[0], formula(alone, *others))

    return lax.map(jax.checkpoint(one), (head._replace(table=None), rest))  # type: ignore[arg-type]


def _formula(kernel: str, problem: Problem, tokens: Int[Array, "B G 2"] | None) -> dict[str, Array]:
    if kernel == "log_probs":
        return _with_gradients(functools.partial(_by_history, log_probs_formula), problem)
    if kernel == "max_sim":
        table, (generated, is_generated, true, is_true) = problem.head.table, problem.sets
        true = jnp.where(is_true, true, true[:, :1])  # A repeat changes no maximum.
        each = jnp.vectorize(max_sim_formula, excluded={0}, signature="(n),(m)->()")
        best = each(table, generated[..., None], true[:, None, None])
        return {"reward": best.mean(-1, where=is_generated)}

    def about(head: Head, tokens: Int[Array, "1 G 2"]) -> dict[str, Array]:
        probs = jax.nn.softmax(whole_logits(head))
        own = jnp.take_along_axis(probs, tokens, -1)
        above = jnp.where(probs[:, :, None] > own[..., None], probs[:, :, None], 0).sum(-1)
        chosen, entropy = log_probs_formula(head, tokens[..., 0])
        return {"log-probs": chosen, "entropy": entropy, "above": above, "own": own}

    return _by_history(about, problem.first_step(), tokens)


def faults(kernel: str, found: dict[str, Array], problem: Problem) -> list[str]:
    """Lists how a kernel's outputs `found` differ from its reference formula's, if at all."""
    with jax.default_matmul_precision("highest"):
        expected = jax.device_get(_compiled(_formula, kernel)(problem, found.get("tokens")))
    exact = jax.default_backend() == "cpu" and problem.head.hidden.dtype == jnp.float32
    listed: list[str] = []
    for name in sorted(found.keys() & expected.keys()):
        # Accelerators round probabilities and unit rows to bfloat16 before a product.
        limit = 1e-4 if exact else 2e-2 if "gradient" in name or name == "reward" else 1e-3
        listed += filter(None, [_error(name, found[name], expected[name], limit)])
    if kernel == "draw":
        listed += _drawing_faults(np.asarray(found["tokens"]), expected["above"], expected["own"])
    return listed


def attention_faults(backend: str, heads: int, head_width: int, dtype: jnp.dtype) -> list[str]:
    """Lists how attention's values and gradients by a back end differ from its formula's."""
    random, shape = np.random.default_rng(0), (2, 3 * attention.BLOCK + 8, heads)
    users = (random.random(shape[:2]) < 0.02).cumsum(1)
    widths = *[head_width - attention.USER_COLUMNS] * 2, head_width, head_width
    *inputs, weights = ((0.5 * random.normal(size=(*shape, x))).astype(dtype) for x in widths)

    def outputs(attend: Callable[..., Array], *inputs: Array) -> list[Array]:
        mixed, pull_back = jax.vjp(lambda *heads: attend(*heads, users), *inputs)
        return [mixed, *pull_back(jnp.asarray(weights, mixed.dtype))]

    fused = functools.partial(attention.attention, backend=backend)
    found = quick_jit(functools.partial(outputs, fused))(*inputs)
    with jax.default_matmul_precision("highest"):
        formula = quick_jit(functools.partial(outputs, attention.attention_formula))
        expected = formula(*(x.astype(np.float32) for x in inputs))
    names = "attention", "queries' gradient", "keys' gradient", "values' gradient"
    limit = 1e-3 if jax.default_backend() == "cpu" and dtype == jnp.float32 else 3e-2
    errors = (_error(*own, limit) for own in zip(names, found, expected, strict=True))
    return list(filter(None, errors))


def _error(name: str, found: Array, expected: Array, limit: float) -> str:
    """Says how far an output is from its formula's, or returns "" if that is within `limit`."""
    ours, theirs = (np.asarray(x, np.float64) for x in (found, expected))
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    return "" if error <= limit else f"{name} off by a relative {error:.1e}, over {limit:.0e}"


def _drawing_faults(
    tokens: Int[np.ndarray, "B G 2"],
    above: Float[np.ndarray, "B G 2"],
    own: Float[np.ndarray, "B G 2"],
) -> list[str]:
    """Lists what is wrong with a top-p draw, given an unrestricted draw from the same keys.

    The last axis of `tokens` has the two draws. The unrestricted one is the top-p draw's first try.
    `own` is a drawn token's probability, and `above` is the total probability of likelier tokens.
    """
    # A token's place in the cumulative distribution has mean 1/2, and variance at most 1/12.
    places = (above + own / 2)[..., 1]
    holds = {
        "it drew a token outside the top-p set": (above[..., 0] < TOP_P + 1e-3).all(),
        "it rejected a token of the top-p set": (
            (tokens[..., 0] == tokens[..., 1]) | (above[..., 1] > TOP_P - 1e-3)
        ).all(),
        "its samples do not follow the softmax": (
            abs(places.mean() - 0.5) < 4 / math.sqrt(12 * places.size)
        ),
    }
    return [fault for fault, sound in holds.items() if not sound]
