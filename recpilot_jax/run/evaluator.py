"""Validating and testing a run's weights."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.split import Role
from recpilot_jax.evaluation import baselines
from recpilot_jax.evaluation.metrics import PerUser, interval, paired
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.evaluation.trajectories import real_measures, simulated_measures
from recpilot_jax.learner.cluster import by_leader
from recpilot_jax.learner.progress import Progress
from recpilot_jax.policy.network import Params
from recpilot_jax.run.folder import Run
from recpilot_jax.run.metric_log import read_metrics
from recpilot_jax.run.ranker import Outputs, PolicyRanker
from recpilot_jax.run.summary.page import sampled_users, write_page
from recpilot_jax.storage.files import write_json

RESULTS_VERSION = 1
SAMPLED_USERS = 1000
"""Trajectories are measured on at most this many test users."""


class _Answers(NamedTuple):
    """Each stage's, in the test."""

    some: HeldOut
    for_some: dict[str, Outputs]
    for_all: dict[str, Ranked]
    """Empty if those are all."""


class Evaluator:
    def __init__(self, run: Run) -> None:
        self._run, config = run, run.config
        self._validation = HeldOut(run.dataset, Role.VALIDATION, config.validation_users)
        self._test = HeldOut(run.dataset, Role.TEST)
        sessions = np.concatenate([self._validation.sessions, self._test.sessions])
        examples = Examples(run.dataset, config.policy, sessions)
        self.ranker = PolicyRanker(run.spec, config.candidates, examples, run.mesh, config.seed)
        self.settings = dataclasses.asdict(config.candidates) | {"users": config.validation_users}
        """Validation scores can be compared only if these are equal."""

    def validate(self, params: Params) -> dict[str, float]:
        """Empty if nothing is held out."""
        if not len(sessions := self._validation.sessions):
            return {}
        return _means(self._validation.score(self.ranker.rank(params, sessions)))

    def rescore(self, progress: Progress, best: dict[str, Params]) -> None:
        """Brings the scores of each stage's kept weights up to date."""
        if progress.validated_by != self.settings:
            for stage, params in sorted(best.items()):
                progress.best[stage]["ndcg@10"] = self.validate(params).get("ndcg@10")
            progress.validated_by = self.settings

    def test(self, progress: Progress, best: dict[str, Params]) -> dict[str, Any]:
        """Writes `results.json` and `summary.html`, and returns the results."""
        some = HeldOut(self._run.dataset, Role.TEST, SAMPLED_USERS)
        stages, everyone = sorted(best) if len(some.sessions) else [], self._test.sessions
        found = {stage: self.ranker.explore(best[stage], some.sessions) for stage in stages}
        left_out = len(some.sessions) < len(everyone)
        ranked = {stage: self.ranker.rank(best[stage], everyone) for stage in stages * left_out}
        return by_leader(lambda: self._publish(progress, _Answers(some, found, ranked)))

    def _publish(self, progress: Progress, answers: _Answers) -> dict[str, Any]:
        run, chosen = self._run, self._run.chosen_stage(progress)
        results = {
            "version": RESULTS_VERSION,
            "made_up_data": run.dataset.made_up,
            "carried_on": run.init_from is not None,
            "test_users": len(self._test.sessions),
            "scoring": run.config.candidates.scoring,
            "test": {},
            "validation_users": len(self._validation.sessions),
            "validation": progress.best,
            "best": chosen,
        }
        measured, users = self._measure(answers, chosen) if results["test_users"] else ({}, [])
        results |= measured
        write_json(run.folder / "results.json", results)
        write_page(
            run.folder / "summary.html", results, read_metrics(run.folder), run.dataset, users
        )
        return results

    def _measure(
        self, answers: _Answers, chosen: str
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The test's figures, and a few users to show."""
        run, test, scoring = self._run, self._test, self._run.config.candidates.scoring
        (some, found, for_all), counting = answers, baselines.Baselines(run.dataset)
        lists = {
            f"{stage}/{name.removesuffix('/items')}": tokens - run.dataset.tokens.first_item
            for stage in found
            for name, tokens in found[stage].items()
            if name.endswith("/items")
        }
        ranked = {stage: lists.pop(f"{stage}/{scoring}") for stage in found}
        users = sampled_users(some, found[chosen]["tokens"], ranked[chosen])
        if for_all:
            ranked, lists = for_all, {}
        ranked |= {name: counting.rank(name, test.sessions) for name in baselines.NAMES}

        scores = {name: test.score(items) for name, items in (ranked | lists).items()}
        ndcg, grammar = {name: scores[name]["ndcg@10"] for name in ranked}, run.spec.grammar
        pairs = [(chosen, max(baselines.NAMES, key=lambda name: ndcg[name].mean()))]
        pairs += [("grpo", "sl")] * ("grpo" in found)
        return {
            "test": {name: _means(per_user) for name, per_user in scores.items()},
            "intervals": {
                name: {metric: interval(values) for metric, values in per_user.items()}
                for name, per_user in scores.items()
            },
            "paired": [{"method": a, "against": b, **paired(ndcg[a], ndcg[b])} for a, b in pairs],
            "recall_by_kind": {name: _means(test.recall_by_kind(ranked[name])) for name in ranked},
            "trajectories": {"real": real_measures(some, grammar)}
            | {s: simulated_measures(some, grammar, found[s]["tokens"]) for s in found},
        }, users


def _means(per_user: dict[str, PerUser]) -> dict[str, float]:
    return {metric: float(values.mean()) for metric, values in per_user.items()}
