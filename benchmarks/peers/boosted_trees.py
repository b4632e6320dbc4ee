"""A LightGBM ranker over a user's own items, their neighbours and the best sellers."""

import os
from collections.abc import Iterator
from typing import Any, ClassVar

import lightgbm
import numpy as np

from peers import Snapshot
from peers.tree_features import Statistics, describe
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.evaluation.metrics import DEPTH

MOST_SESSIONS = 15_000
FOLDS = 5
TREES_BETWEEN_SNAPSHOTS, MOST_TREES = 25, 600


class BoostedTrees:
    SEEDED, PATIENCE = True, 3
    GRID: ClassVar = [
        {"objective": objective, "num_leaves": leaves}
        for objective in ("lambdarank", "binary")
        for leaves in (7, 31)
    ]

    def __init__(self, dataset: Dataset, sessions: Rows) -> None:
        training = dataset.sessions(Role.TRAIN)
        targets = dataset.training_sessions(browsing=False)
        start, end = dataset.history_span(targets)
        targets = targets[end > start]
        # Each user weighs the same, as in the test, so a heavy user's sessions are thinned first.
        weight = 1 / np.bincount(dataset.user[targets])[dataset.user[targets]]
        size = min(MOST_SESSIONS, len(targets))
        targets = np.random.default_rng(0).choice(targets, size, False, weight / weight.sum())

        features, labels = [], []
        for fold in range(FOLDS):  # A target's statistics come from other users, or it would leak.
            statistics = Statistics(dataset, training[dataset.user[training] % FOLDS != fold])
            for session in targets[dataset.user[targets] % FOLDS == fold]:
                candidates, columns = describe(dataset, statistics, session)
                steps = slice(*dataset.span(session))
                bought = dataset.timeline.action[steps] == dataset.purchase
                label = np.isin(candidates, dataset.timeline.item[steps][bought])
                if label.any():
                    features.append(columns)
                    labels.append(label)
        self._examples = lightgbm.Dataset(
            np.concatenate(features),
            np.concatenate(labels),
            group=list(map(len, labels)),
            params={"max_bin": 63, "verbose": -1},
        )
        statistics = Statistics(dataset, training)
        self._candidates, columns = zip(
            *(describe(dataset, statistics, s) for s in sessions), strict=True
        )
        self._held_out = np.concatenate(columns)

    def fit(self, settings: dict[str, Any], seed: int) -> Iterator[Snapshot]:
        fixed = {"learning_rate": 0.06, "feature_fraction": 0.5, "min_data_in_leaf": 50}
        machine = {"seed": seed, "num_threads": len(os.sched_getaffinity(0)), "verbose": -1}
        booster = lightgbm.Booster(fixed | machine | settings, self._examples)
        scores = np.zeros(len(self._held_out))
        edges = np.cumsum(list(map(len, self._candidates)))[:-1]
        for trees in range(0, MOST_TREES, TREES_BETWEEN_SNAPSHOTS):
            for _ in range(TREES_BETWEEN_SNAPSHOTS):
                booster.update()
            scores += booster.predict(self._held_out, start_iteration=trees, raw_score=True)
            ranked = [
                items[np.argsort(-own, kind="stable")[:DEPTH]]
                for items, own in zip(self._candidates, np.split(scores, edges), strict=True)
            ]
            yield Snapshot(np.array(ranked), {"trees": trees + TREES_BETWEEN_SNAPSHOTS})


METHODS = {"lightgbm": BoostedTrees}
