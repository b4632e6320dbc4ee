"""Sampling and candidate scoring as a `jax.export` artefact. Only building one needs Flax."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Int, UInt32

from recpilot_jax.batch import History
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.kernels.forms.xla import Xla
from recpilot_jax.policy.candidates import explore
from recpilot_jax.policy.network import Params, PolicySpec
from recpilot_jax.serving.card import Card

PLATFORMS = ("cpu", "cuda", "tpu")
BATCH = 16
"""Every call has this many rows, so that no answer depends on how many others are asked for."""


def flatten(params: Params) -> dict[str, np.ndarray]:
    return traverse_util.flatten_dict(jax.device_get(params), sep="/")


def build(card: Card) -> jax.export.Exported:
    """Takes the flat weights, the four [BATCH, L] arrays of a `History`, and a seed."""
    policy = card.policy
    if policy.dtype == "auto":  # One program has to suit all three platforms.
        policy = dataclasses.replace(policy, dtype="float32")
    spec = PolicySpec(policy, card.tokens, card.opens_with_purchase, Kernels.of(Xla()))

    def program(
        weights: dict[str, Array], history: tuple[Int[Array, "B L"], ...], seed: UInt32[Array, ""]
    ) -> dict[str, Array]:
        params = traverse_util.unflatten_dict(weights, sep="/")
        found = explore(spec, card.candidates, params, History(*history), seed)
        ranking = ("items", "scores", "trajectory")
        return {name: found[name] for name in ("tokens", "log_prob")} | {
            name: found[f"{card.candidates.scoring}/{name}"] for name in ranking
        }

    weights = traverse_util.flatten_dict(spec.shapes(), sep="/")
    column = jax.ShapeDtypeStruct((BATCH, policy.history_length), jnp.int32)
    seed = jax.ShapeDtypeStruct((), jnp.uint32)
    return jax.export.export(jax.jit(program), platforms=PLATFORMS)(weights, (column,) * 4, seed)
