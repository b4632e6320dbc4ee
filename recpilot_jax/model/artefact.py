"""Sampling and candidate scoring as `jax.export` artefacts. Only building one needs Flax."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, UInt32

from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.kernels.head import MASKED, WORD, Bits, is_set
from recpilot_jax.kernels.rows import ceil_div
from recpilot_jax.model.card import Card
from recpilot_jax.policy.candidates import explore
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.network import Params, PolicySpec

PLATFORMS = ("cpu", "cuda", "tpu")


def flatten(params: Params) -> dict[str, np.ndarray]:
    return traverse_util.flatten_dict(jax.device_get(params), sep="/")


def build(card: Card, items: int, rows: int) -> jax.export.Exported:
    """Takes the flat weights, the arrays of a history of that many rows, a seed and barred bits.

    `items` counts the rare ones too. It ranks `card.most_k` items, with -1 where none is left.
    """
    policy = card.policy
    if policy.dtype == "auto":  # One program has to suit all three platforms.
        policy = dataclasses.replace(policy, dtype="float32")
    spec = PolicySpec(
        policy,
        card.tokens,
        card.opens_with_purchase,
        Kernels.of(Xla()),
        features=len(card.format.features),
    )
    return _traced(spec, dataclasses.replace(card.candidates, k=card.most_k), items, rows)


@functools.lru_cache(32)
def _traced(
    spec: PolicySpec, config: CandidateConfig, items: int, rows: int
) -> jax.export.Exported:
    empty = spec.empty_history(rows)

    def program(
        weights: dict[str, Array],
        history: tuple[Array, ...],
        seed: UInt32[Array, ""],
        barred: Bits,
    ) -> dict[str, Array]:
        params = traverse_util.unflatten_dict(weights, sep="/")
        found = explore(
            spec,
            config,
            params,
            jax.tree.unflatten(jax.tree.structure(empty), history),
            seed,
            barred,
        )
        ids, scores, trajectory = (
            found[f"{config.scoring}/{name}"] for name in ("items", "scores", "trajectory")
        )
        # With every item barred, the normaliser is as low as the logits, and scores look sound.
        is_left = (ids >= spec.tokens.first_item) & ~is_set(barred, ids) & (scores > MASKED / 2)
        ranking = {"items": jnp.where(is_left, ids, -1), "scores": scores, "trajectory": trajectory}
        return ranking | {name: found[name] for name in ("tokens", "log_prob")}

    weights = traverse_util.flatten_dict(spec.shapes(), sep="/")
    seed = jax.ShapeDtypeStruct((), jnp.uint32)
    barred = jax.ShapeDtypeStruct((ceil_div(rows, WORD), spec.tokens.first_item + items), jnp.int32)
    exporting = jax.export.export(jax.jit(program), platforms=PLATFORMS)
    return exporting(weights, tuple(empty), seed, barred)
