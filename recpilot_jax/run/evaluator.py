"""The evaluator, which runs a run's weights on its validation and test users."""

import dataclasses
from typing import Any

import numpy as np

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.split import Role
from recpilot_jax.evaluation.metrics import means
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.learner.cluster import by_leader
from recpilot_jax.learner.progress import Progress
from recpilot_jax.policy.network import Params
from recpilot_jax.run.folder import Run
from recpilot_jax.run.ranker import PolicyRanker
from recpilot_jax.run.results import PolicyOutputs, why_no_live_test, write_results

SAMPLED_USERS = 1000
"""Trajectories are measured on at most this many test users."""


class Evaluator:
    """Validates weights during training, and tests each stage's kept weights after it."""

    def __init__(self, run: Run) -> None:
        self._run, config = run, run.config
        self._validation = HeldOut(run.dataset, Role.VALIDATION, config.validation_users)
        self._test = HeldOut(run.dataset, Role.TEST)
        sessions = np.concatenate([self._validation.sessions, self._test.sessions])
        self.ranker = PolicyRanker(
            run.spec,
            config.ranking,
            Examples(run.dataset, config.policy, sessions),
            run.mesh,
            config.seed,
            seen_in=run.dataset if config.evaluation.deny_seen else None,
        )
        self.settings = dataclasses.asdict(config.candidates) | {"users": config.validation_users}
        """The settings that must be equal for two validation scores to be compared."""
        if config.evaluation.deny_seen:
            self.settings["deny_seen"] = True

    def validate(self, params: Params) -> dict[str, float]:
        """Returns the weights' validation metrics, which are empty if nothing is held out."""
        if not len(sessions := self._validation.sessions):
            return {}
        return means(self._validation.score(self.ranker.rank(params, sessions)))

    def rescore(self, progress: Progress, best: dict[str, Params]) -> None:
        """Validates each stage's kept weights again, if the settings for validation changed."""
        if progress.validated_by != self.settings:
            for stage, params in sorted(best.items()):
                progress.best[stage]["ndcg@10"] = self.validate(params).get("ndcg@10")
            progress.validated_by = self.settings

    def test(self, progress: Progress, best: dict[str, Params]) -> dict[str, Any]:
        """Tests each stage's kept weights, writes the results and returns them."""
        sample, everyone = HeldOut(self._run.dataset, Role.TEST, SAMPLED_USERS), self._test.sessions
        new, live = self._test.only_new(), self._test.before_checkout()
        outputs = PolicyOutputs(self._test, sample, {}, {}, new, {}, live, {})
        for stage in sorted(best) if len(everyone) else ():
            outputs.sampled[stage] = self.ranker.explore(best[stage], sample.sessions)
            if len(sample.sessions) < len(everyone):
                outputs.ranked[stage] = self.ranker.rank(best[stage], everyone)
            if len(new.sessions) and self._run.config.item_shards == 1:
                ranker = self.ranker.denying_seen(self._run.dataset)
                outputs.ranked_new[stage] = ranker.rank(best[stage], new.sessions)
            if not why_no_live_test(self._run, live):
                ranker = self.ranker.reading(
                    Examples(live.dataset, self._run.config.policy, live.sessions)
                )
                outputs.ranked_live[stage] = ranker.rank(best[stage], live.sessions)
        validation_users = len(self._validation.sessions)
        return by_leader(lambda: write_results(self._run, progress, outputs, validation_users))
