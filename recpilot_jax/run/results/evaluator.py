"""The evaluator, which runs a run's weights on its validation and test users."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.count_fitting import NamedWeights, as_weights, by_name, fitted
from recpilot_jax.evaluation.metrics import means, paired
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.evaluation.stored_ranks import RANKS_FILE, StoredRanks
from recpilot_jax.evaluation.trajectories import hit_rates
from recpilot_jax.learner.cluster import by_leader, is_leader
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.learner.mesh import TABLE, on_host, on_mesh
from recpilot_jax.learner.progress import HIT_RATE, Progress
from recpilot_jax.policy.count_tables import COUNTS
from recpilot_jax.policy.covisitation import COVISIT_WEIGHT, COVISITS
from recpilot_jax.policy.spec import Params
from recpilot_jax.run.background import started
from recpilot_jax.run.folder import Run
from recpilot_jax.run.results.ranker import PolicyRanker
from recpilot_jax.run.results.tested_lists import PolicyOutputs, baseline_lists, why_no_live_test
from recpilot_jax.run.results.writing import write_results
from recpilot_jax.run.setup.count_weights import blended_spread, fitting_sets, with_network_kept
from recpilot_jax.run.training.selection import count_weights, follower_weight

COVISIT_WEIGHTS = 0.0, 1.0, 2.0, 3.0
SAMPLED_USERS = 1000
"""Sessions are sampled, and compared with real ones, for at most this many test users."""
VALIDATED_SESSIONS = 384
"""GRPO's validation samples sessions for at most this many users."""
MOST_SAMPLED_SCORES, FEWEST_SAMPLED_USERS = 16_000_000, 64
"""Sessions are sampled for MOST / catalogue size test users, since each token scores every item."""


def most_sampled_users(dataset: Dataset) -> int:
    affordable = MOST_SAMPLED_SCORES // dataset.tokens.num_items
    return min(max(affordable, FEWEST_SAMPLED_USERS), SAMPLED_USERS)


def _test_of(run: Run) -> HeldOut:
    most = run.config.evaluation.most_test_users(len(run.dataset.item_ids))
    return HeldOut(run.dataset, Role.TEST, most)


class Evaluator:
    """Validates weights during training, and then tests the chosen supervised and GRPO weights."""

    def __init__(self, run: Run, every_scoring: bool = False) -> None:
        """`every_scoring` tests each `CandidateConfig.scoring`, as does sampling for all users."""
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
        self.ranker.note_users = run.stopwatch.note_users
        settings = dataclasses.asdict(config.candidates) | {"users": config.validation_users}
        self.settings = {name: value for name, value in settings.items() if value is not None}
        """The settings that must be equal for two validation scores to be compared."""
        if run.has_counts:
            self.ranker.counts = on_mesh({COUNTS: run.counted.counts._asdict()}, run.mesh)
        elif config.has_covisits:
            self.ranker.counts = on_mesh({COVISITS: run.covisits}, run.mesh)
        self._use_weights(Progress())
        if config.evaluation.deny_seen:
            self.settings["deny_seen"] = True

    def programs(self) -> Iterator[jax.stages.Lowered]:
        """Traces in turn the programs that validation and the test will call."""
        run, users = self._run, self._validation.sessions
        if len(users):
            yield self.ranker.lowered("rank", users)
        if run.spec.traits.decoder and len(self._sample.sessions):
            yield self.ranker.lowered("explore", self._sample.sessions)

    def validate(self, params: Params, *, sessions: bool = False) -> dict[str, float]:
        """Returns the weights' validation metrics, which are empty if nothing is held out.

        With `sessions`, they include the sampled sessions' hit rate.
        """
        users, scoring = self._validation, self._run.config.candidates.scoring
        if not len(users.sessions):
            return {}
        if sessions and scoring != "intent":  # One sampling gives both the lists and the sessions.
            found = self.ranker.explore(params, users.sessions)
            hits = {HIT_RATE: hit_rates(users, found["tokens"])}
            return means(users.score(self.ranker.listed(found)) | hits)
        scores = means(users.score(self.ranker.rank(params, users.sessions)))
        return scores | (self.validate_sessions(params) if sessions else {})

    def validate_sessions(self, params: Params) -> dict[str, float]:
        """Returns the hit rate of the sessions that the weights sample for validation users."""
        users = self._sampled_validation
        tokens = self.ranker.explore(params, users.sessions)["tokens"]
        return means({HIT_RATE: hit_rates(users, tokens)})

    @functools.cached_property
    def _sampled_validation(self) -> HeldOut:
        if self._run.config.candidates.scoring != "intent":
            return self._validation
        most = most_sampled_users(self._run.dataset), len(self._validation.sessions)
        return HeldOut(self._run.dataset, Role.VALIDATION, min(*most, VALIDATED_SESSIONS))

    def gain_over(self, tested: Run, stage: str, params: Params) -> dict[str, float] | None:
        """Returns the paired test NDCG gain of `params`, refitted on all sessions, over `tested`.

        The refit was trained on the test sessions, so a gain proves nothing, but a loss is a fault.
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

    def _use_weights(self, progress: Progress) -> None:
        if named := count_weights(self._run, progress):
            self.ranker.counts[COUNTS]["weights"] = as_weights(named)
        elif self.ranker.counts:
            self.ranker.counts[COVISIT_WEIGHT] = np.float32(follower_weight(self._run, progress))

    def weigh_counts(self, progress: Progress, params: Params) -> bool:
        """Chooses the weights of the counts on validation, and keeps them in `progress`.

        `params` are the chosen supervised weights, whose score in `progress` is replaced. It
        returns False if the run has no such weights to choose.
        """
        is_open = self.ranker.counts and self._run.config.candidates.follower_weight is None
        if not is_open or not len(self._validation.sessions):
            return False
        trials: Iterable[dict[str, Any]] = ({"follower_weight": x} for x in COVISIT_WEIGHTS)
        if first := self._run.count_weights:
            trials = [{"count_weights": x} for x in (self._fitted_weights(first, params), first)]
        highest = -1.0
        for trial in trials:
            self._use_weights(Progress(**trial))
            if (ndcg := self.validate(params)["ndcg@10"]) <= highest:
                break
            highest = ndcg
            vars(progress).update(trial)
        progress.best["sl"]["ndcg@10"] = highest
        self._use_weights(progress)
        return True

    def _fitted_weights(self, first: NamedWeights, params: Params) -> NamedWeights:
        self._use_weights(Progress())
        start, shortlists = as_weights(first), functools.partial(self.ranker.shortlists, params)
        spread = blended_spread(start, self._run.config.policy.hyper)
        weights = fitted(shortlists, fitting_sets(self._run.dataset), start, spread)
        # Hosts may round differently, and must all rank with the same weights.
        return by_leader(lambda: by_name(with_network_kept(weights)))

    def rescore(self, progress: Progress, best: dict[str, Params]) -> None:
        """Revalidates the `best` supervised and GRPO weights, if validation's settings changed."""
        sl, is_stale = self._run.config.sl, progress.validated_by != self.settings
        if is_stale:
            progress.follower_weight = progress.count_weights = None
        self._use_weights(progress)
        is_weighed = progress.follower_weight is not None or progress.count_weights
        if best and progress.has_ended_sl(sl) and not is_weighed:
            is_stale |= self.weigh_counts(progress, best["sl"])
        if is_stale:
            for stage, params in sorted(best.items()):
                kept = progress.best[stage]
                scores = self.validate(params, sessions=HIT_RATE in kept)
                kept |= {name: scores.get(name) for name in kept.keys() - {"step"}}
            progress.validated_by = self.settings

    def test(self, progress: Progress, best: dict[str, Params]) -> dict[str, Any]:
        """Tests the `best` supervised and GRPO weights, and writes and returns the results."""
        self._run.stopwatch.begin("test")
        new, live = self._test.only_new(), self._test.before_checkout()
        outputs = PolicyOutputs(self._test, self._sample, {}, {}, new, {}, live, {})
        run, users = self._run, len(self._validation.sessions)
        tested = {x: best[x] for x in STAGE_NAMES if x in best and len(self._test.sessions)}
        for stage in tested if run.spec.traits.decoder else ():
            outputs.sampled[stage] = self.ranker.explore(best[stage], self._sample.sessions)
        # The baselines wait for the sampling, since on a large log each needs much memory.
        baselines = started(lambda: baseline_lists(run, outputs) if is_leader() else None)
        self._rank(outputs, tested)
        if "grpo" in outputs.sampled:
            table = on_host(best["sl"], run.spec.shards, run.mesh)[TABLE]["embedding"]
            outputs = outputs._replace(table=table)
        run.stopwatch.begin("baselines")
        return by_leader(lambda: write_results(run, progress, outputs, baselines.result(), users))

    def _rank(self, outputs: PolicyOutputs, best: dict[str, Params]) -> None:
        """Adds top-k lists to `outputs` for the main, new-item and before-checkout tests."""
        dataset, everyone, sample = self._run.dataset, self._test.sessions, self._sample
        new, live = outputs.new, outputs.live
        for stage in best:
            if stage == "grpo" and self._run.config.grpo_keeps_the_list:
                for lists in (outputs.ranked, outputs.ranked_new, outputs.ranked_live):
                    lists.update({stage: lists["sl"]} if lists else {})
                continue
            if len(sample.sessions) < len(everyone) or not outputs.sampled:
                outputs.ranked[stage] = self.ranker.rank(best[stage], everyone)
            if len(new.sessions) and self._run.config.item_shards == 1:
                ranker = self.ranker.denying_seen(dataset)
                outputs.ranked_new[stage] = ranker.rank(best[stage], new.sessions)
            if not why_no_live_test(self._run, live):
                ranker = self.ranker.reading(
                    Examples(live.dataset, self._run.config.policy, live.sessions)
                )
                outputs.ranked_live[stage] = ranker.rank(best[stage], live.sessions)
