"""Runs a recommender against simulated shoppers for several visits, and records what happens."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from recpilot_jax.simulation.environment import Observation, Shop
from recpilot_jax.simulation.recommenders.base import (
    Event,
    PageRecommender,
    Request,
    ask,
    events_of,
)
from recpilot_jax.simulation.shoppers.base import BOUGHT, CLICKED, EMPTY, LIKED, WATCHED, Pages
from recpilot_jax.simulation.world import CLICK, DAY, FAVORITE, PURCHASE, Interactions, Numbers

NOON = 43_200
LOGGED = {CLICKED: CLICK, LIKED: FAVORITE, BOUGHT: PURCHASE}
"""Maps a shopper's reaction to the action written to the simulated log. Others are not logged."""


class Impressions(NamedTuple):
    """A table with a row for each item that was shown to a shopper, and their reaction."""

    member: Numbers
    item: Numbers
    time: Numbers
    did: Bool[np.ndarray, "_ kinds"]
    rating: Numbers


@dataclasses.dataclass
class Visits:
    """The impressions, metrics and events of all simulated visits to one recommender."""

    members: Numbers
    shown: Impressions
    measures: dict[str, Float[np.ndarray, "visits members"]]
    """Each metric, such as reward, by visit and shopper. It is 0 for a visit not finished."""
    words: list[dict[str, Any]]
    """The text that simulated shoppers wrote: instructions, comments and visit summaries."""
    events: list[Interactions]
    """The simulated clicks, likes and purchases, including purchases of unrecommended items."""

    def pairs(self, rows: Bool[np.ndarray, "_"] | slice = slice(None)) -> Interactions:
        """Returns the impressions that `rows` selects, by default all, as training interactions."""
        member, item, time, did, rating = (column[rows] for column in self.shown)
        action = (did[:, list(LOGGED)] * list(LOGGED.values())).max(1, initial=CLICK)
        return Interactions(self.members[member], item, action, time, rating.clip(1), rating > 0)

    @property
    def watched(self) -> Bool[np.ndarray, "_"]:
        return self.shown.did[:, WATCHED]


class VisitRunner:
    """Runs a recommender against simulated shoppers, one visit a day, and records what happens.

    The recommender may read `history`. The simulated days follow both that and the real log.
    """

    def __init__(self, shop: Shop, history: Interactions) -> None:
        self._world, self._shop, self._members = shop.world, shop, shop.members
        self._history = history
        self._first_day = int(max(shop.world.pairs.time.max(), history.time.max())) // DAY + 1
        self._later: list[list[Event]] = [[] for _ in shop.members]
        self._shown: list[Impressions] = []
        self._events: list[Interactions] = []
        self._words: list[dict[str, Any]] = []

    def run(
        self, name: str, recommender: PageRecommender, visits: int, seed: int, afresh: bool = False
    ) -> Visits:
        """Simulates `visits` visits. With `afresh` each is a first visit, so no shopper churns."""
        seeds = [seed + n if afresh or not n else None for n in range(visits)]
        ends = [self._visit(name, recommender, n, own) for n, own in enumerate(seeds)]
        shown = Impressions(*map(np.concatenate, zip(*self._shown, strict=True)))
        keys = [key for key, value in ends[0].items() if np.shape(value) == self._members.shape]
        measures = {key: np.array([end[key] for end in ends], float) for key in keys}
        return Visits(self._members, shown, measures, self._words, self._events)

    def _visit(self, name: str, recommender: PageRecommender, visit: int, seed: int | None) -> Any:
        """Simulates one visit by all shoppers, and returns the environment's last info dict."""
        observation, info = self._shop.reset(seed=seed, options={"next_visit": seed is None})
        time, is_over, ids = (self._first_day + visit) * DAY + NOON, False, self._world.item_ids
        said: dict[int, tuple[str, list[int]]] = {}
        while not is_over:
            pages = np.full(self._shop.page_shape, EMPTY)
            if rows := np.flatnonzero(observation["present"]).tolist():
                pages[rows] = ask(name, recommender, [self._request(row, said) for row in rows])
            observation, _, is_over, _, info = self._shop.step(pages)
            self._keep_page(info["pages"], observation, time := time + 60)
            for row, text in info["instructions"].items():
                said[row] = text, pages[row].tolist()
                page = [ids[item] for item in pages[row] if item != EMPTY]
                self._keep_words(visit, row, instruction=text, page=page)
            for (row, slot), text in info["comments"].items():
                self._keep_words(visit, row, comment=text, item=ids[pages[row, slot]])
        for row, text in info["summaries"].items():
            self._keep_words(visit, row, summary=text, score=int(info["satisfaction"][row]))
        if (baskets := info.get("bought_elsewhere")) is not None:
            member, _ = filled = np.nonzero(baskets != EMPTY)
            columns = (np.full(len(member), value) for value in (PURCHASE, time + 60, 0))
            self._keep_events(member, baskets[filled], *columns)
        return info

    def _request(self, row: int, said: dict[int, tuple[str, list[int]]]) -> Request:
        user, seen, later = int(self._members[row]), self._shop.seen[row], self._later[row]
        k = self._shop.page_shape[1]
        return Request(self._world, user, k, self._history, seen, later, *said.get(row, (None, ())))

    def _keep_page(self, pages: Pages, observation: Observation, time: int) -> None:
        member, slot = filled = np.nonzero(pages != EMPTY)
        did, rating = observation["did"][filled].astype(bool), observation["rating"][filled]
        self._shown.append(shown := Impressions(member, pages[filled], time + slot, did, rating))
        row, kind = np.nonzero(did[:, list(LOGGED)])
        action = np.array(list(LOGGED.values()))[kind]
        self._keep_events(member[row], shown.item[row], action, shown.time[row], rating[row])

    def _keep_events(
        self, member: Numbers, item: Numbers, action: Numbers, time: Numbers, rating: Numbers
    ) -> None:
        """Adds events to the simulated log, and to the histories that recommenders are given."""
        new = Interactions(self._members[member], item, action, time, rating, rating > 0)
        self._events.append(new)
        for row, event in zip(member.tolist(), events_of(self._world, new), strict=True):
            self._later[row].append(event)

    def _keep_words(self, visit: int, row: int, **words: Any) -> None:
        self._words.append({"user": self._shop.user_ids[row], "visit": visit + 1} | words)
