"""The evaluator, which runs a run's weights on its validation and test users."""

import dataclasses
from typing import Any

import numpy as np

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.metrics import means, paired
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.evaluation.stored_ranks import RANKS_FILE, StoredRanks
from recpilot_jax.learner.cluster import by_leader, is_leader
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.learner.mesh import TABLE, on_host, on_mesh
from recpilot_jax.learner.progress import Progress
from recpilot_jax.policy.followers import FOLLOWER_WEIGHT, FOLLOWERS
from recpilot_jax.policy.network import Params
from recpilot_jax.run.background import started
from recpilot_jax.run.folder import Run
from recpilot_jax.run.ranker import PolicyRanker
from recpilot_jax.run.results import write_results
from recpilot_jax.run.tested_lists import PolicyOutputs, baseline_lists, why_no_live_test

FOLLOWER_WEIGHTS = 0.0, 1.0, 2.0, 3.0
SAMPLED_USERS = 1000
"""Trajectories are measured on at most this many test users."""
MOST_SAMPLED_SCORES, FEWEST_SAMPLED_USERS = 16_000_000, 64
"""With many items they are measured on fewer, since each sampled token reads the whole table."""


def most_sampled_users(dataset: Dataset) -> int:
    affordable = MOST_SAMPLED_SCORES // dataset.tokens.num_items
    return min(max(affordable, FEWEST_SAMPLED_USERS), SAMPLED_USERS)


def _test_of(run: Run) -> HeldOut:
    most = run.config.evaluation.most_test_users(len(run.dataset.item_ids))
    return HeldOut(run.dataset, Role.TEST, most)


class Evaluator:
    """Validates weights during training, and tests each stage's kept weights after it."""

    def __init__(self, run: Run, every_scoring: bool = False) -> None:
        """Sampling ranks by `every_scoring` anyway, if it is done for all the test's users."""
        self._run, config = run, run.config
        self._validation = HeldOut(run.dataset, Role.VALIDATION, config.validation_users)
        self._test = _test_of(run)
        most = min(most_sampled_users(run.dataset), len(self._test.sessions))
        self._sample = HeldOut(run.dataset, Role.TEST, most)
        sessions = np.concatenate(
            [x.sessions for x in (self._validation, self._test, self._sample)]
        )
        self.ranker = PolicyRanker(
            run.spec,
            config.ranking,
            Examples(run.dataset, config.policy, sessions),
            run.mesh,
            config.seed,
            seen_in=run.dataset if config.evaluation.deny_seen else None,
            every_scoring=every_scoring or len(self._sample.sessions) == len(self._test.sessions),
        )
        self.settings = dataclasses.asdict(config.candidates) | {"users": config.validation_users}
        """The settings that must be equal for two validation scores to be compared."""
        if config.candidates.follower_weight is None:  # The first release has no such setting.
            del self.settings["follower_weight"]
        if config.has_followers:
            self.ranker.followers = on_mesh({FOLLOWERS: run.followers}, run.mesh)
            self._follow(run.follower_weight(Progress()))
        if config.evaluation.deny_seen:
            self.settings["deny_seen"] = True

    def validate(self, params: Params) -> dict[str, float]:
        """Returns the weights' validation metrics, which are empty if nothing is held out."""
        if not len(sessions := self._validation.sessions):
            return {}
        return means(self._validation.score(self.ranker.rank(params, sessions)))

    def gain_over(self, tested: Run, stage: str, params: Params) -> dict[str, float] | None:
        """Pairs a refit's weights with the export of the run that it refits, on that run's test.

        The refit has learnt that test, so a gain proves nothing, but a clear loss is a fault.
        """
        test, k = _test_of(tested).in_view(self._run.dataset), tested.config.evaluation.k
        examples = Examples(test.dataset, tested.config.policy, test.sessions)
        ours = test.score(self.ranker.reading(examples).rank(params, test.sessions), [k])

        def on_the_leader() -> dict[str, float] | None:
            if not (tested.folder / RANKS_FILE).exists():
                return None
            theirs = StoredRanks.read(tested.folder / RANKS_FILE).score(stage, k)
            return paired(ours[f"ndcg@{k}"], theirs[f"ndcg@{k}"])

        return by_leader(on_the_leader)

    def _follow(self, weight: float) -> None:
        if self.ranker.followers:
            self.ranker.followers[FOLLOWER_WEIGHT] = np.float32(weight)

    def weigh_followers(self, progress: Progress, params: Params) -> bool:
        """Raises the followers' weight while validation gains. Returns False if none is to choose.

        `params` are the supervised stage's kept weights, whose score it replaces.
        """
        is_open = self.ranker.followers and self._run.config.candidates.follower_weight is None
        if not is_open or not len(self._validation.sessions):
            return False
        highest = -1.0
        for weight in FOLLOWER_WEIGHTS:
            self._follow(weight)
            if (ndcg := self.validate(params)["ndcg@10"]) <= highest:
                break
            highest, progress.follower_weight = ndcg, weight
        progress.best["sl"]["ndcg@10"] = highest
        self._follow(self._run.follower_weight(progress))
        return True

    def rescore(self, progress: Progress, best: dict[str, Params]) -> None:
        """Validates each stage's kept weights again, if the settings for validation changed."""
        sl, is_stale = self._run.config.sl, progress.validated_by != self.settings
        if is_stale:
            progress.follower_weight = None
        self._follow(self._run.follower_weight(progress))
        has_ended = progress.steps["sl"] >= sl.length or progress.has_stalled(sl)
        if best and has_ended and progress.follower_weight is None:
            is_stale |= self.weigh_followers(progress, best["sl"])
        if is_stale:
            for stage, params in sorted(best.items()):
                progress.best[stage]["ndcg@10"] = self.validate(params).get("ndcg@10")
            progress.validated_by = self.settings

    def test(self, progress: Progress, best: dict[str, Params]) -> dict[str, Any]:
        """Tests each stage's kept weights, writes the results and returns them."""
        self._run.stopwatch.begin("test")
        new, live = self._test.only_new(), self._test.before_checkout()
        outputs = PolicyOutputs(self._test, self._sample, {}, {}, new, {}, live, {})
        run, users = self._run, len(self._validation.sessions)
        for stage in sorted(best, key=list(STAGE_NAMES).index) if len(self._test.sessions) else ():
            outputs.sampled[stage] = self.ranker.explore(best[stage], self._sample.sessions)
        # The baselines wait for the sampling, since on a large log each needs much memory.
        rivals = started(lambda: baseline_lists(run, outputs) if is_leader() else None)
        self._rank(outputs, best)
        if "grpo" in outputs.sampled:
            table = on_host(best["sl"], run.spec.shards, run.mesh)[TABLE]["embedding"]
            outputs = outputs._replace(table=table)
        run.stopwatch.begin("baselines")
        return by_leader(lambda: write_results(run, progress, outputs, rivals.result(), users))

    def _rank(self, outputs: PolicyOutputs, best: dict[str, Params]) -> None:
        """Puts each stage's lists into the outputs."""
        dataset, everyone, sample = self._run.dataset, self._test.sessions, self._sample
        new, live = outputs.new, outputs.live
        for stage in sorted(best, key=list(STAGE_NAMES).index) if len(everyone) else ():
            if stage == "grpo" and self._run.config.grpo_keeps_the_list:
                for lists in filter(
                    None, (outputs.ranked, outputs.ranked_new, outputs.ranked_live)
                ):
                    lists[stage] = lists["sl"]
                continue
            if len(sample.sessions) < len(everyone):
                outputs.ranked[stage] = self.ranker.rank(best[stage], everyone)
            if len(new.sessions) and self._run.config.item_shards == 1:
                ranker = self.ranker.denying_seen(dataset)
                outputs.ranked_new[stage] = ranker.rank(best[stage], new.sessions)
            if not why_no_live_test(self._run, live):
                ranker = self.ranker.reading(
                    Examples(live.dataset, self._run.config.policy, live.sessions)
                )
                outputs.ranked_live[stage] = ranker.rank(best[stage], live.sessions)
