"""Runs a recommender against a population for several visits, and records what happens."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from recpilot_jax.data.config import ACTIONS
from recpilot_jax.simulation.environment import Shop
from recpilot_jax.simulation.recommenders.base import Event, Recommender, Request, ask
from recpilot_jax.simulation.shoppers.base import BOUGHT, CLICKED, EMPTY, LIKED, WATCHED, Pages
from recpilot_jax.simulation.world import CLICK, DAY, FAVORITE, PURCHASE, Numbers, Pairs, World

NOON = 43_200
LOGGED = {CLICKED: CLICK, LIKED: FAVORITE, BOUGHT: PURCHASE}
"""The log's action for each kind of reaction that has one."""


class Shown(NamedTuple):
    """A table with a row for each item that was shown to a member, and their reaction."""

    member: Numbers
    item: Numbers
    time: Numbers
    did: Bool[np.ndarray, "_ deeds"]
    rating: Numbers


@dataclasses.dataclass
class Visits:
    """Everything that happened in one arm of a study."""

    members: Numbers
    shown: Shown
    measures: dict[str, Float[np.ndarray, "visits members"]]
    """Each measure by visit and member, with 0 where the member did not finish that visit."""
    words: list[dict[str, Any]]
    """The shoppers' instructions, comments and summaries."""
    bought_elsewhere: list[Pairs]
    """What a shop's shoppers bought at each visit besides the items on its pages."""

    def pairs(self, rows: Bool[np.ndarray, "_"]) -> Pairs:
        """Returns the chosen rows of `shown` as interactions that a recommender can train on."""
        member, item, time, did, rating = (column[rows] for column in self.shown)
        action = (did[:, list(LOGGED)] * list(LOGGED.values())).max(1, initial=CLICK)
        return Pairs(self.members[member], item, action, time, rating.clip(1), rating > 0)

    @property
    def watched(self) -> Bool[np.ndarray, "_"]:
        return self.shown.did[:, WATCHED]


class Visiting:
    """Drives the environment with a recommender's pages, one visit on each simulated day.

    The recommender is told `history`. The simulated days come after that, and after the real log.
    """

    def __init__(self, world: World, shop: Shop, members: Numbers, history: Pairs) -> None:
        self._world, self._shop, self._members, self._history = world, shop, members, history
        self._first_day = int(max(world.pairs.time.max(), history.time.max())) // DAY + 1
        self._later: list[list[Event]] = [[] for _ in members]
        self._shown: list[Shown] = []
        self._elsewhere: list[Pairs] = []
        self._words: list[dict[str, Any]] = []

    def run(
        self, name: str, recommender: Recommender, visits: int, seed: int, afresh: bool = False
    ) -> Visits:
        """Runs the visits. If each starts `afresh`, everyone comes to all of them."""
        seeds = [seed + n if afresh or not n else None for n in range(visits)]
        ends = [self._visit(name, recommender, n, own) for n, own in enumerate(seeds)]
        shown = Shown(*map(np.concatenate, zip(*self._shown, strict=True)))
        keys = [key for key, value in ends[0].items() if np.shape(value) == self._members.shape]
        measures = {key: np.array([end[key] for end in ends], float) for key in keys}
        return Visits(self._members, shown, measures, self._words, self._elsewhere)

    def _visit(self, name: str, recommender: Recommender, visit: int, seed: int | None) -> Any:
        observation, info = self._shop.reset(seed=seed, options={"next_visit": seed is None})
        time, is_over = (self._first_day + visit) * DAY + NOON, False
        said: dict[int, tuple[str, list[int]]] = {}
        while not is_over:
            pages, rows = (
                np.full(self._shop.page_shape, EMPTY),
                observation["present"].nonzero()[0],
            )
            if requests := [
                self._request(row, self._shop.page_shape[1], said) for row in rows.tolist()
            ]:
                pages[rows] = ask(name, recommender, requests)
            observation, _, is_over, _, info = self._shop.step(pages)
            said |= {r: (text, pages[r].tolist()) for r, text in info["instructions"].items()}
            self._keep_page(info["pages"], observation, time := time + 60)
            for row, text in info["instructions"].items():
                self._keep_words(visit, row, instruction=text, page=self._ids(pages[row]))
            for (row, slot), text in info["comments"].items():
                self._keep_words(
                    visit, row, comment=text, item=self._world.item_ids[pages[row, slot]]
                )
        for row, text in info["summaries"].items():
            self._keep_words(visit, row, summary=text, score=int(info["satisfaction"][row]))
        if "bought_elsewhere" in info:
            self._keep_purchases(info["bought_elsewhere"], time + 60)
        return info

    def _keep_purchases(self, baskets: Pages, time: int) -> None:
        member, _ = filled = np.nonzero(baskets != EMPTY)
        same = (np.full(len(member), x) for x in (PURCHASE, time, 5, False))
        self._elsewhere.append(Pairs(self._members[member], baskets[filled], *same))
        for row, item in zip(member.tolist(), self._ids(baskets[filled]), strict=True):
            self._later[row].append({"action": ACTIONS[PURCHASE], "item": item, "time": time})

    def _request(self, row: int, k: int, said: dict[int, tuple[str, list[int]]]) -> Request:
        user, seen, later = int(self._members[row]), self._shop.seen[row], self._later[row]
        return Request(self._world, user, k, self._history, seen, later, *said.get(row, (None, ())))

    def _keep_page(self, pages: Any, observation: dict[str, np.ndarray], time: int) -> None:
        member, slot = filled = np.nonzero(pages != EMPTY)
        did, rating = observation["did"][filled].astype(bool), observation["rating"][filled]
        self._shown.append(shown := Shown(member, pages[filled], time + slot, did, rating))
        for index, deed in zip(*np.nonzero(did[:, list(LOGGED)]), strict=True):
            action, item = (
                ACTIONS[list(LOGGED.values())[deed]],
                self._world.item_ids[shown.item[index]],
            )
            self._later[member[index]].append(
                {"action": action, "item": item, "time": int(shown.time[index])}
            )

    def _keep_words(self, visit: int, row: int, **words: Any) -> None:
        self._words.append({"user": self._shop.user_ids[row], "visit": visit + 1} | words)

    def _ids(self, page: Numbers) -> list[str]:
        return [self._world.item_ids[item] for item in page if item != EMPTY]
