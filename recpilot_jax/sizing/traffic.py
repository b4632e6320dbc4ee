"""What a program's collectives send, counted from its trace, and so the same for every compiler."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core
from jax.interpreters import partial_eval
from jax.sharding import Mesh

_SENT = {
    "all_gather": lambda n: n - 1,
    "reduce_scatter": lambda n: (n - 1) / n,
    "all_to_all": lambda n: (n - 1) / n,
    "psum": lambda n: 2 * (n - 1) / n,
    "pmax": lambda n: 2 * (n - 1) / n,
}
"""The bytes that each device of a ring of n sends, as a multiple of its own operand."""


class Collective(NamedTuple):
    kind: str
    sent_bytes: float
    """The bytes that each device sends each time that the collective runs."""
    times: int
    devices: int


def collectives(traced: jax.stages.Traced, mesh: Mesh, session_length: int) -> list[Collective]:
    """Lists one call's collectives, assuming full-length sessions and one round a top-p draw."""
    whole = traced.jaxpr.jaxpr
    needed, _ = partial_eval.dce_jaxpr(whole, [True] * len(whole.outvars))
    return list(_within(needed, mesh, 1, session_length))


def _within(jaxpr: Any, mesh: Mesh, times: int, rounds: int) -> Iterator[Collective]:
    for equation in jaxpr.eqns:
        kind, params = equation.primitive.name, equation.params
        if kind in _SENT:
            axes = jax.tree.leaves(params.get("axes") or params["axis_name"])
            size = sum(x.aval.size * x.aval.dtype.itemsize for x in equation.invars)
            if (devices := math.prod(mesh.shape[axis] for axis in axes)) > 1:
                yield Collective(kind, size * _SENT[kind](devices), times, devices)
        # The only loop of unknown length that is not inside another is the sampler's.
        repeats = {"while": rounds, "scan": params.get("length")}.get(kind, 1)
        for inner in core.jaxprs_in_params(params):
            yield from _within(inner, mesh, times * repeats, 1 if kind == "while" else rounds)
