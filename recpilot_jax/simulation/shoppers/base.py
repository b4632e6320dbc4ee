"""The interface of simulated shoppers, and a visit's reward. Arrays have a row for each shopper."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from recpilot_jax.simulation.world import Numbers

REACTION_KINDS = ("click", "watch", "like", "share", "comment", "buy")
"""A shopper's possible reactions to an item. None means a skip. The last four need a "watch"."""
CLICKED, WATCHED, LIKED, SHARED, COMMENTED, BOUGHT = range(len(REACTION_KINDS))
EMPTY = -1

Pages = Int[np.ndarray, "members slots"]
"""The item index in each slot of each simulated shopper's page, or -1 for an empty slot."""
Flags = Bool[np.ndarray, "members"]
Answers = Float[np.ndarray, "members slots"]
"""Each shopper's rating or yes/no for each item, with NaN for an empty slot or a bad LLM reply."""

SECONDS_FOR_A_PAGE = 10
SECONDS = {"click": 15, "watch": 120, "like": 2, "share": 10, "comment": 30, "buy": 30}
FOR_A_MINUTE, FOR_A_PAGE, FOR_COMING_BACK, FOR_A_USUAL_BASKET = 0.1, 0.2, 1.0, 1.0

PerMember = Float[Any, "members"]
"""One value per simulated shopper, in NumPy or JAX, so the environment and GRPO share a reward."""


@dataclasses.dataclass
class Reactions:
    """Each simulated shopper's reactions to one page of recommended items."""

    did: Bool[np.ndarray, "members slots kinds"]
    rating: Int[np.ndarray, "members slots"]
    """The rating from 1 to 5, or 0 for an item that was not watched."""
    leaves: Flags
    lost: Flags
    """For each shopper, whether the LLM playing them gave no valid reply, voiding their visit."""
    instructions: dict[int, str] = dataclasses.field(default_factory=dict)
    """Requests such as "less horror" from shoppers who are about to leave, by shopper index."""
    comments: dict[tuple[int, int], str] = dataclasses.field(default_factory=dict)
    """The text of each comment on an item, by shopper index and position on the page."""

    @staticmethod
    def none(pages: Pages) -> "Reactions":
        did = np.zeros((*pages.shape, len(REACTION_KINDS)), bool)
        return Reactions(did, np.zeros(pages.shape, np.int8), *np.zeros((2, len(pages)), bool))


class ExitSurvey(NamedTuple):
    """Each shopper's satisfaction, decision to come back and summary, at the end of a visit."""

    satisfaction: Float[np.ndarray, "members"]
    """Each shopper's satisfaction from 1 to 10, or NaN if the LLM playing them gave no reply."""
    comes_back: Flags
    summaries: dict[int, str]


class Shoppers(Protocol):
    """A population of simulated shoppers, which the environment shows one page at a time."""

    members: Numbers
    """For each simulated shopper, the index of the real user whom they imitate."""

    def start(self, seed: int) -> None:
        """Resets the simulated shoppers, who forget every earlier visit."""

    def arrive(self) -> None:
        """Begins the simulated shoppers' next visit to the recommender."""

    def look(self, present: Flags, pages: Pages) -> Reactions:
        """Shows a page to each shopper who is present, and returns their reactions."""

    def depart(self, came: Flags) -> ExitSurvey:
        """Ends the visit of the shoppers in the mask `came`, and returns their exit survey."""

    def close(self) -> None: ...


class Played(NamedTuple):
    """The reward and the number of pages seen, for B shoppers who are each shown G rankings."""

    reward: Float[Array, "B G"]
    """Each visit's reward, in expectation over the shopper's purchases and their coming back."""
    pages: Float[Array, "B G"]


class Compiled(Shoppers):
    """The base class of shoppers written in JAX, whose visits can run inside a training step.

    Random keys depend only on the seed, the visit and the page, so that all recommenders are
    compared under the same random numbers.
    """

    people: Any
    """A pytree of the simulated shoppers' fitted parameters, the first argument of `play`."""
    play: Callable[[Any, Int[Array, "B"], Int[Array, "B G P S"], Array], Played]
    """Simulates visits from `people`, B shopper indices, G rankings each (P pages of S), a key."""

    def start(self, seed: int) -> None:
        self._seed, self._visits, self._turns = seed, 0, 0

    def arrive(self) -> None:
        self._visits, self._turns = self._visits + 1, 0
        rng = np.random.default_rng([self._seed, self._visits])
        self._return_draws = rng.random(len(self.members))

    def close(self) -> None:
        """Does nothing, since these shoppers hold no connection."""

    def _next_key(self) -> UInt32[Array, "2"]:
        self._turns += 1
        return jnp.array([self._seed, self._visits << 16 | self._turns], jnp.uint32)


def seconds_on(pages: PerMember, did: Bool[Any, "members slots kinds"]) -> PerMember:
    """Returns each viewer's assumed seconds for a count of `pages` and the reactions in `did`."""
    return pages * SECONDS_FOR_A_PAGE + did.sum(1) @ np.array([SECONDS[x] for x in REACTION_KINDS])


def viewer_reward(minutes: PerMember, pages: PerMember, comes_back: PerMember) -> PerMember:
    return FOR_A_MINUTE * minutes + FOR_A_PAGE * pages + FOR_COMING_BACK * comes_back


def shop_reward(baskets: PerMember, pages: PerMember, comes_back: PerMember) -> PerMember:
    """Returns a visit's reward for spend, pages and returning. `baskets` is spend / mean spend."""
    return FOR_A_USUAL_BASKET * baskets + FOR_A_PAGE * pages + FOR_COMING_BACK * comes_back
