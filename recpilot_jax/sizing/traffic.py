"""Counts the bytes that a program's collectives send, from its jaxpr and so for any compiler."""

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
"""For each collective, the bytes that a device in a ring of n sends, per byte of its operand."""


class Collective(NamedTuple):
    kind: str
    sent_bytes: float
    """The bytes that each device sends each time that the collective runs."""
    times: int
    devices: int


def collectives(traced: jax.stages.Traced, mesh: Mesh, session_length: int) -> list[Collective]:
    """Lists the collectives in one call of a traced program, with how often each runs.

    It assumes that sampling runs for all `session_length` tokens, and that the loop which draws
    each token by top-p runs once.
    """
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
