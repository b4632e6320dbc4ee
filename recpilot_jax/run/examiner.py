"""Validating and testing a run's weights."""

import dataclasses
from typing import Any

import numpy as np

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.split import Role
from recpilot_jax.evaluation import baselines
from recpilot_jax.evaluation.metrics import PerUser, interval
from recpilot_jax.evaluation.page import write_page
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.evaluation.ranker import PolicyRanker
from recpilot_jax.files import write_json
from recpilot_jax.learner.checkpoints import Progress
from recpilot_jax.policy.candidates import SCORINGS
from recpilot_jax.policy.network import Params
from recpilot_jax.run.folder import Run
from recpilot_jax.run.metric_log import read_metrics

RESULTS_VERSION = 1


class Examiner:
    def __init__(self, run: Run) -> None:
        self._run, config = run, run.config
        self._validation = HeldOut(run.dataset, Role.VALIDATION, config.validation_users)
        self._test = HeldOut(run.dataset, Role.TEST)
        sessions = np.concatenate([self._validation.sessions, self._test.sessions])
        examples = Examples(run.dataset, config.policy, sessions)
        self._rank = PolicyRanker(run.spec, config.candidates, examples, run.mesh, config.seed)
        self._scoring = config.candidates.scoring
        self.settings = dataclasses.asdict(config.candidates) | {"users": config.validation_users}
        """Validation scores can be compared only if these are equal."""

    def validate(self, params: Params) -> dict[str, float]:
        found = self._rank(params, self._validation.sessions)
        return _means(self._validation.score(self._ranked(found, self._scoring)))

    def best(self, progress: Progress) -> dict[str, Params]:
        """Each stage's best weights. Their scores in `progress` are brought up to date."""
        best = self._run.checkpoints.best(progress) if progress.best else {}
        if progress.validated_by != self.settings:
            for stage, params in best.items():
                progress.best[stage]["ndcg@10"] = self.validate(params)["ndcg@10"]
            progress.validated_by = self.settings
        return best

    def test(self, progress: Progress, best: dict[str, Params]) -> dict[str, Any]:
        """Writes `results.json` and `summary.html`, and returns the results."""
        run, test = self._run, self._test
        found = {stage: self._rank(best[stage], test.sessions) for stage in sorted(best)}
        ranked = {stage: self._ranked(found[stage], self._scoring) for stage in found}
        counting = baselines.Baselines(run.dataset)
        ranked |= {name: counting.rank(name, test.sessions) for name in baselines.NAMES}
        (other,) = set(SCORINGS) - {self._scoring}
        ranked |= {f"{stage}/{other}": self._ranked(found[stage], other) for stage in found}
        scores = {name: test.score(items) for name, items in ranked.items()}
        results = {
            "version": RESULTS_VERSION,
            "made_up_data": run.dataset.made_up,
            "test_users": len(test.sessions),
            "scoring": self._scoring,
            "test": {name: _means(per_user) for name, per_user in scores.items()},
            "intervals": {
                name: {metric: interval(values) for metric, values in per_user.items()}
                for name, per_user in scores.items()
            },
            "validation_users": len(self._validation.sessions),
            "validation": progress.best,
            "best": progress.best_stage,
        }
        write_json(run.folder / "results.json", results)
        shown = found[progress.best_stage]["tokens"], ranked[progress.best_stage]
        write_page(run.folder / "summary.html", results, read_metrics(run.folder), test, *shown)
        return results

    def _ranked(self, found: dict[str, np.ndarray], scoring: str) -> np.ndarray:
        return found[f"{scoring}/items"] - self._run.dataset.tokens.first_item


def _means(per_user: dict[str, PerUser]) -> dict[str, float]:
    return {metric: float(values.mean()) for metric, values in per_user.items()}
