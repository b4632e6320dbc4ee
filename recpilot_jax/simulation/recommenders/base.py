"""The interface of recommenders in a simulation: a list of requests in, ranked item ids out."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import Bool, Float

from recpilot_jax.data.config import ACTIONS
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.ranking import highest
from recpilot_jax.simulation.shoppers.base import EMPTY, Pages
from recpilot_jax.simulation.world import Interactions, Numbers, World

Event = dict[str, Any]
SCORES_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    """A request to a recommender for the items on one simulated shopper's next page.

    A user's own recommender may read `user`, `k`, `history`, `allow`, `deny` and `instruction`.
    """

    world: World
    number: int
    k: int
    past: Interactions
    """The interactions of all users that the recommender may read."""
    seen: Collection[int]
    later: Sequence[Event] = ()
    """This shopper's simulated events so far."""
    instruction: str | None = None
    complained_of: Sequence[int] = ()
    """The item indices of the page that the shopper saw just before giving `instruction`."""
    permitted: Bool[np.ndarray, "items"] | None = None

    @property
    def user(self) -> str:
        return self.world.user_ids[self.number]

    @property
    def history(self) -> list[Event]:
        own = self.past.of(self.number)
        return [*events_of(self.world, own.only(np.argsort(own.time, kind="stable"))), *self.later]

    @property
    def deny(self) -> list[str]:
        return [self.world.item_ids[item] for item in sorted(self.seen)]

    @property
    def allow(self) -> list[str] | None:
        if self.permitted is None:
            return None
        return [self.world.item_ids[item] for item in np.flatnonzero(self.permitted)]


class PageRecommender(Protocol):
    def recommend(self, requests: Sequence[Request]) -> Sequence[Sequence[str]]: ...


def events_of(world: World, pairs: Interactions) -> list[Event]:
    rows = zip(pairs.action.tolist(), pairs.item.tolist(), pairs.time.tolist(), strict=True)
    return [{"action": ACTIONS[a], "item": world.item_ids[i], "time": t} for a, i, t in rows]


class Scoring:
    """Recommends the highest-scoring items. An item that scores minus infinity is never listed."""

    def __init__(self, scores: Callable[[Numbers], Float[np.ndarray, "users items"]]) -> None:
        """Takes a function from user indices to a new score matrix, which a subclass may define."""
        self.scores = scores

    def recommend(self, requests: Sequence[Request]) -> list[list[str]]:
        ids, lists = requests[0].world.item_ids, []
        step = max(SCORES_AT_ONCE // len(ids), 1)
        for first in range(0, len(requests), step):
            some = requests[first : first + step]
            table = self.scores(np.array([request.number for request in some]))
            for request, scores in zip(some, table, strict=True):
                scores[list(request.seen)] = -np.inf
                if request.permitted is not None:
                    scores[~request.permitted] = -np.inf
                best = highest(scores, request.k)
                lists.append([ids[item] for item in best[scores[best] > -np.inf]])
        return lists


def ask(name: str, recommender: PageRecommender, requests: Sequence[Request]) -> Pages:
    """Calls the recommender `name`, and returns its checked lists as a matrix of item indices."""
    numbers, pages = requests[0].world.item_numbers, np.full((len(requests), requests[0].k), EMPTY)
    try:
        lists = list(recommender.recommend(requests))
        require(len(lists) == len(pages), f"It gave {len(lists)} lists for {len(pages)} requests.")
        for page, request, items in zip(pages, requests, lists, strict=True):
            require(not isinstance(items, str), f"It gave {items!r:.40} in place of a list.")
            for slot, item in zip(range(request.k), items, strict=False):
                if item not in numbers:
                    raise RecPilotError(
                        f"It gave user {request.user!r:.40} the item {item!r:.80}, which is in "
                        "neither the log nor the catalogue. Ids are text."
                    )
                page[slot] = numbers[item]
    except (Exception, SystemExit) as error:  # It may be a user's code.
        raise failure(name, error) from error
    return pages


def failure(name: str, error: BaseException) -> RecPilotError:
    cause = str(error) if isinstance(error, RecPilotError) else f"{type(error).__name__}: {error}"
    return RecPilotError(f"The recommender {name} failed. {cause:.500}")
