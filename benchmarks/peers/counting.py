"""The project's own baselines, with their settings open to tuning."""

from collections.abc import Iterator
from typing import Any, ClassVar

from peers import Snapshot
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.evaluation.baselines import Baselines


class Popularity:
    NAME, SEEDED, PATIENCE = "popularity", False, 1
    GRID: ClassVar = [{"drops_seen": drops} for drops in (False, True)]

    def __init__(self, dataset: Dataset, sessions: Rows) -> None:
        self._baselines, self._sessions = Baselines(dataset), sessions

    def fit(self, settings: dict[str, Any], seed: int) -> Iterator[Snapshot]:
        yield Snapshot(self._baselines.rank(self.NAME, self._sessions, **settings), {})


class Recent(Popularity):
    NAME = "recent"
    GRID: ClassVar = [{"half_life": days} for days in (1, 2, 3, 5, 7, 14, 30, 60, 120, 365)]


class ItemKnn(Popularity):
    NAME = "item_knn"
    GRID: ClassVar = [
        {"half_life": days, "neighbours": neighbours, "drops_seen": drops}
        for days in (1, 3, 14, 60)
        for neighbours in (5, 20, 200)
        for drops in (False, True)
    ]


METHODS = {method.NAME: method for method in (Popularity, Recent, ItemKnn)}
