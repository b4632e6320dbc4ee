"""A policy's candidates and trajectories for held-out sessions, on the whole mesh."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.timeline import Rows
from recpilot_jax.errors import Diverged
from recpilot_jax.evaluation.metrics import DEPTH
from recpilot_jax.evaluation.protocol import Ranked
from recpilot_jax.kernels.shards import ITEMS
from recpilot_jax.learner.mesh import AXES, SPLIT, WHOLE, Share, layout, on_each_device
from recpilot_jax.policy.batch import History
from recpilot_jax.policy.candidates import by_purchase_head, explore
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.network import Params, PolicySpec

ROWS_FOR_A_TABLE = 32
"""Histories in a call, for each copy of the table, if its devices are no more than that."""

Outputs = dict[str, np.ndarray]


def ranking_programs(
    spec: PolicySpec, config: CandidateConfig, mesh: Mesh, seed: int
) -> tuple[Any, Any]:
    """One that samples and one that reads the intent. Every host gets all of their answers."""

    def sampled(params: Params, history: History) -> dict[str, Array]:
        listed = dataclasses.replace(config, k=DEPTH)
        return explore(spec, listed, params, history, jax.numpy.uint32(seed))

    def direct(params: Params, history: History) -> dict[str, Array]:
        policy = spec.bind(params)
        scores, items = by_purchase_head(policy, policy.encode(history), DEPTH)
        return {"intent/scores": scores, "intent/items": items}

    def for_every_host(function: Callable[..., dict]) -> Any:
        def gathered(params: Params, history: History) -> dict[str, Array]:
            return lax.all_gather(function(params, history), AXES, tiled=True)

        return jax.jit(on_each_device(gathered, mesh, (layout(spec.shapes()), SPLIT), WHOLE))

    return for_every_host(sampled), for_every_host(direct)


def rows_in_a_call(mesh: Mesh) -> int:
    return max(ROWS_FOR_A_TABLE // mesh.shape[ITEMS], 1) * mesh.size


class PolicyRanker:
    """Compiles once, and serves any weights."""

    def __init__(
        self, spec: PolicySpec, config: CandidateConfig, examples: Examples, mesh: Mesh, seed: int
    ) -> None:
        self._sampled, self._direct = ranking_programs(spec, config, mesh, seed)
        self._examples, self._share = examples, Share(mesh, rows_in_a_call(mesh))
        self._scoring, self._first_item = config.scoring, spec.tokens.first_item

    def explore(self, params: Params, sessions: Rows) -> Outputs:
        """What `candidates.explore` returns, with a row for each session."""
        return self._in_batches(self._sampled, params, sessions)

    def rank(self, params: Params, sessions: Rows) -> Ranked:
        function = self._direct if self._scoring == "intent" else self._sampled
        return (
            self._in_batches(function, params, sessions)[f"{self._scoring}/items"]
            - self._first_item
        )

    def _in_batches(self, function: Callable[..., dict], params: Params, sessions: Rows) -> Outputs:
        share, size = self._share, self._share.padded_size
        padded = np.pad(sessions, (0, -len(sessions) % size), "edge").reshape(-1, size)
        histories = (share.spread(self._examples.history(rows[share.rows])) for rows in padded)
        parts = [jax.device_get(function(params, history)) for history in histories]
        found = jax.tree.map(lambda *rows: np.concatenate(rows)[: len(sessions)], *parts)
        if not all(np.isfinite(values).all() for values in found.values()):
            raise Diverged("The policy's scores are not finite")
        return found
