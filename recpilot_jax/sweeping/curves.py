"""Measures reward against accuracy on validation users, for GRPO and for re-ranking baselines."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from recpilot_jax.data.split import Role
from recpilot_jax.evaluation.metrics import PerUser, interval
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.learner.checkpoints import Checkpoint
from recpilot_jax.learner.mesh import on_mesh
from recpilot_jax.learner.own_rewards import OwnRewards
from recpilot_jax.policy.spec import Params
from recpilot_jax.policy.steering import GAIN, STEERING
from recpilot_jax.run.folder import Run
from recpilot_jax.run.results.evaluator import Evaluator, most_sampled_users
from recpilot_jax.run.rewards import held_out
from recpilot_jax.run.rewards.user_rewards import boost_scores, first_steering

Point = dict[str, Any]
PER_USER = "per_user"
"""The key of a point's values for each user, which pair it with other points and are not stored."""
BOOSTS = 0.0, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0
BASKET_BOOSTS = -0.5, 0.0, 0.25, 0.5, 1.0, 2.0
BASKET_SIZES = 2, 4, 8
CANDIDATES = 32
"""The re-ranking baselines fill a basket from this many of the supervised model's top items."""


class Curves:
    """Measures a custom reward and the accuracy on validation users, for GRPO and re-ranking."""

    def __init__(self, run: Run, own: OwnRewards, trained: Checkpoint) -> None:
        (self._reward,), self._own, self._run = own.rewards, own, run
        self.on_lists, most = self._reward.about.kind == "item", run.config.validation_users
        if not self.on_lists:
            deeper = dataclasses.replace(run.config.evaluation, k=CANDIDATES)
            run = dataclasses.replace(
                run, config=dataclasses.replace(run.config, evaluation=deeper)
            )
            most = most_sampled_users(run.dataset)
        evaluator = Evaluator(run)
        evaluator.rescore(trained.progress, trained.best)
        self._ranker, self.users = evaluator.ranker, HeldOut(run.dataset, Role.VALIDATION, most)
        self._steering, self._sl = first_steering(own, run.spec), trained.best["sl"]

    def spread(self) -> float:
        """Returns the reward's standard deviation over the supervised model's items or sessions."""
        if self.on_lists:
            listed = self._lists(self._boosted(0))
            return float(np.std(np.asarray(self._reward.values)[listed[listed >= 0]]))
        tokens = self._ranker.explore(self._boosted(0), self.users.sessions)["tokens"]
        batch = held_out.real_batch(self.users, self._own.grammar)
        return float(self._own.parts(jnp.asarray(tokens), batch)[self._reward.about.name].std())

    def of_policy(self, weight: float, params: Params | None = None) -> Point:
        """Measures reward and accuracy for `params`, which GRPO trained at this reward `weight`.

        With no `params`, it measures the supervised model.
        """
        params = params or self._boosted(0)
        if self.on_lists:
            return self._of_lists(weight, self._lists(params))
        found = self._ranker.explore(params, self.users.sessions)
        sampled = held_out.own_on_sessions(self._own, self.users, found["tokens"])
        point = self._of_baskets(weight, held_out.suggested_baskets(self._own, found))
        return point | {"sessions": float(sampled[self._reward.about.name].mean())}

    def re_ranks(self) -> dict[str, list[Point]]:
        """Returns the reward-accuracy curve of each way to re-rank the supervised model's list."""
        if self.on_lists:
            return {
                "boost": [self._of_lists(x, self._lists(self._boosted(x))) for x in self._boosts()]
            }
        boosts = [0.0] if self._reward.about.kind == "variety" else BASKET_BOOSTS
        lists = {boost: self._lists(self._boosted(boost)) for boost in boosts}
        sizes = [*(x for x in BASKET_SIZES if x < self._largest), self._largest]
        full = {x: self._filled(ranked, self._largest) for x, ranked in lists.items() if x > 0}
        curves = {
            "boost": [self._best_top(boost, ranked) for boost, ranked in lists.items()],
            "greedy": [self._of_baskets(size, self._filled(lists[0], size)) for size in sizes],
            "boosted_greedy": [self._of_baskets(*own) for own in full.items()],
        }
        return {name: points for name, points in curves.items() if points}

    @property
    def _largest(self) -> int:
        return self._own.grammar.length - 2

    def _boosts(self) -> Iterator[float]:
        values = np.asarray(self._reward.values)
        return (x / (values.std() if values.min() < 0 else 1) for x in BOOSTS)

    def _boosted(self, boost: float) -> Params:
        """Returns the supervised params, set to add `boost` * log(reward) to each item's score."""
        spread = boost_scores(np.asarray(self._reward.values, float)).std()
        gates = {"list": np.array([boost * spread / GAIN, 0], np.float32)}
        steering = self._steering | {STEERING: self._steering[STEERING] | gates}
        return self._sl | on_mesh(steering, self._run.mesh)

    def _lists(self, params: Params) -> Ranked:
        return self._ranker.rank(params, self.users.sessions)

    def _of_lists(self, setting: float, ranked: Ranked) -> Point:
        k = self._run.config.evaluation.k
        earned = held_out.own_on_lists(self._own, self.users, ranked[:, :k])
        accuracy = self.users.score(ranked, [k])[f"ndcg@{k}"]
        return _point(setting, earned[self._reward.about.name], accuracy)

    def _of_baskets(self, setting: float, baskets: list[list[int]]) -> Point:
        earned, f1, size = held_out.score_baskets(self._own, self.users, baskets)
        return _point(setting, earned[self._reward.about.name], f1) | {"items": float(size.mean())}

    def _best_top(self, boost: float, ranked: Ranked) -> Point:
        """Measures baskets of each user's top n items, at the n with the highest mean reward."""
        tops = (
            [row[row >= 0].tolist() for row in ranked[:, :n]] for n in range(1, self._largest + 1)
        )
        return max((self._of_baskets(boost, top) for top in tops), key=lambda x: x["reward"])

    def _filled(self, ranked: Ranked, most: int) -> list[list[int]]:
        """Fills baskets of up to `most` items by rank, skipping any that lowers the reward."""
        grammar, name = self._own.grammar, self._reward.about.name
        batch = held_out.real_batch(self.users, grammar)
        batch = batch._replace(bought=np.zeros_like(batch.bought))
        baskets, earned = [list[int]() for _ in ranked], np.full(len(ranked), -np.inf)
        for items in ranked.T.tolist():
            tried = [[*basket, item][:most] for basket, item in zip(baskets, items, strict=True)]
            sessions = np.stack([held_out.as_session(x, grammar) for x in tried])
            found = np.asarray(self._own.parts(jnp.asarray(sessions[:, None]), batch)[name])[:, 0]
            for row in np.flatnonzero((found >= earned) & (np.array(items) >= 0)):
                baskets[row], earned[row] = tried[row], found[row]
        return baskets


def _point(setting: float, reward: PerUser, accuracy: PerUser) -> Point:
    most = 2 * float(np.abs(reward).max())
    return {
        "setting": float(setting),
        "reward": float(reward.mean()),
        "reward_interval": interval(reward, -most, most),
        "accuracy": float(accuracy.mean()),
        "accuracy_interval": interval(accuracy),
        PER_USER: {"reward": reward, "accuracy": accuracy},
    }
