"""A policy's candidates and trajectories for held-out sessions, on all local devices."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from recpilot_jax.batch import History
from recpilot_jax.data.batches import Examples
from recpilot_jax.data.timeline import Rows
from recpilot_jax.errors import Diverged
from recpilot_jax.evaluation.metrics import DEPTH
from recpilot_jax.evaluation.protocol import Ranked
from recpilot_jax.learner.mesh import SPLIT, WHOLE, on_each_device, split_rows
from recpilot_jax.policy.candidates import by_intent, explore
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.network import Params, PolicySpec

ROWS_ON_A_DEVICE = 32

Found = dict[str, np.ndarray]


class PolicyRanker:
    """Compiles once, and serves any weights."""

    def __init__(
        self, spec: PolicySpec, config: CandidateConfig, examples: Examples, mesh: Mesh, seed: int
    ) -> None:
        def sampled(params: Params, history: History) -> dict[str, Array]:
            listed = dataclasses.replace(config, k=DEPTH)
            return explore(spec, listed, params, history, jax.numpy.uint32(seed))

        def direct(params: Params, history: History) -> dict[str, Array]:
            policy = spec.bind(params)
            scores, items = by_intent(policy, policy.encode(history), DEPTH)
            return {"intent/scores": scores, "intent/items": items}

        self._sampled, self._direct = (
            jax.jit(on_each_device(f, mesh, (WHOLE, SPLIT), SPLIT)) for f in (sampled, direct)
        )
        self._examples, self._mesh = examples, mesh
        self._scoring, self._first_item = config.scoring, spec.tokens.first_item

    def explore(self, params: Params, sessions: Rows) -> Found:
        """What `candidates.explore` returns, with a row for each session."""
        return self._in_batches(self._sampled, params, sessions)

    def rank(self, params: Params, sessions: Rows) -> Ranked:
        function = self._direct if self._scoring == "intent" else self._sampled
        return (
            self._in_batches(function, params, sessions)[f"{self._scoring}/items"]
            - self._first_item
        )

    def _in_batches(self, function: Callable[..., dict], params: Params, sessions: Rows) -> Found:
        size = ROWS_ON_A_DEVICE * self._mesh.size
        padded = np.pad(sessions, (0, -len(sessions) % size), "edge").reshape(-1, size)
        histories = (split_rows(self._examples.history(rows), self._mesh) for rows in padded)
        parts = [jax.device_get(function(params, history)) for history in histories]
        found = jax.tree.map(lambda *rows: np.concatenate(rows)[: len(sessions)], *parts)
        if not all(np.isfinite(values).all() for values in found.values()):
            raise Diverged("The policy's scores are not finite")
        return found
