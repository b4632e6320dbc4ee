"""A policy's candidates for held-out sessions, on all local devices."""

import dataclasses
import functools

import jax
import numpy as np
from jax.sharding import Mesh

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.timeline import Rows
from recpilot_jax.errors import Diverged
from recpilot_jax.evaluation.metrics import DEPTH
from recpilot_jax.learner.mesh import SPLIT, WHOLE, on_each_device, split_rows
from recpilot_jax.policy.candidates import explore
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.network import Params, PolicySpec

ROWS_ON_A_DEVICE = 32


class PolicyRanker:
    """Compiles once, and serves any weights."""

    def __init__(
        self, spec: PolicySpec, config: CandidateConfig, examples: Examples, mesh: Mesh, seed: int
    ) -> None:
        function = functools.partial(explore, spec, dataclasses.replace(config, k=DEPTH))
        self._explore = jax.jit(on_each_device(function, mesh, (WHOLE, SPLIT, WHOLE), SPLIT))
        self._examples, self._mesh, self._seed = examples, mesh, np.uint32(seed)

    def __call__(self, params: Params, sessions: Rows) -> dict[str, np.ndarray]:
        """What `explore` returns, in global tokens, with a row for each session."""
        size = ROWS_ON_A_DEVICE * self._mesh.size
        padded = np.pad(sessions, (0, -len(sessions) % size), "edge").reshape(-1, size)
        parts = [self._explore_batch(params, rows) for rows in padded]
        found = jax.tree.map(lambda *rows: np.concatenate(rows)[: len(sessions)], *parts)
        if not all(np.isfinite(values).all() for values in found.values()):
            raise Diverged("The policy's scores are not finite")
        return found

    def _explore_batch(self, params: Params, sessions: Rows) -> dict[str, np.ndarray]:
        history, local = self._examples.history(sessions)
        found = jax.device_get(self._explore(params, split_rows(history, self._mesh), self._seed))
        named = [name for name in found if name.endswith(("tokens", "items"))]
        return found | {name: local.to_global(found[name]) for name in named}
