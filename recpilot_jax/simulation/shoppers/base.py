"""The interface of simulated shoppers, and a visit's reward. Arrays have a row for each shopper."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from recpilot_jax.simulation.world import Numbers

REACTION_KINDS = ("click", "watch", "like", "share", "comment", "buy")
"""The reactions to an item. With none it was skipped, and the last four need a watch."""
CLICKED, WATCHED, LIKED, SHARED, COMMENTED, BOUGHT = range(len(REACTION_KINDS))
EMPTY = -1

Pages = Int[np.ndarray, "members slots"]
"""The item in each slot of each shopper's page, or `EMPTY`."""
Flags = Bool[np.ndarray, "members"]
Answers = Float[np.ndarray, "members slots"]
"""Each shopper's answer about each item, with NaN for an empty slot or an invalid LLM reply."""

SECONDS_FOR_A_PAGE = 10
SECONDS = {"click": 15, "watch": 120, "like": 2, "share": 10, "comment": 30, "buy": 30}
FOR_A_MINUTE, FOR_A_PAGE, FOR_COMING_BACK, FOR_A_USUAL_BASKET = 0.1, 0.2, 1.0, 1.0

PerMember = Float[Any, "members"]
"""A NumPy or JAX array, so that the environment and the training step share one reward."""


@dataclasses.dataclass
class Reactions:
    """Each shopper's reactions to one page."""

    did: Bool[np.ndarray, "members slots kinds"]
    rating: Int[np.ndarray, "members slots"]
    """The rating from 1 to 5, or 0 for an item that was not watched."""
    leaves: Flags
    lost: Flags
    """Whether the LLM gave no valid reply, so that this shopper's visit is left out."""
    instructions: dict[int, str] = dataclasses.field(default_factory=dict)
    """What shoppers who are about to leave ask of the recommender, by row."""
    comments: dict[tuple[int, int], str] = dataclasses.field(default_factory=dict)
    """The text of each comment, by row and slot."""

    @staticmethod
    def none(pages: Pages) -> "Reactions":
        did = np.zeros((*pages.shape, len(REACTION_KINDS)), bool)
        return Reactions(did, np.zeros(pages.shape, np.int8), *np.zeros((2, len(pages)), bool))


class ExitSurvey(NamedTuple):
    """Each shopper's satisfaction, decision to come back and summary, at the end of a visit."""

    satisfaction: Float[np.ndarray, "members"]
    """The satisfaction from 1 to 10, or NaN where an LLM gave no valid reply."""
    comes_back: Flags
    summaries: dict[int, str]


class Shoppers(Protocol):
    """A population of simulated shoppers, which the environment shows one page at a time."""

    members: Numbers
    """The number of the real user that each row simulates."""

    def start(self, seed: int) -> None:
        """Forgets every earlier visit."""

    def arrive(self) -> None:
        """Begins a visit."""

    def look(self, present: Flags, pages: Pages) -> Reactions:
        """Shows a page to each shopper who is present, and returns their reactions."""

    def depart(self, came: Flags) -> ExitSurvey:
        """Ends the visit of the shoppers who came."""

    def close(self) -> None: ...


class Played(NamedTuple):
    """The reward and the pages seen, for B shoppers who each visit G planned sequences of pages."""

    reward: Float[Array, "B G"]
    """The visit's reward, with purchases and the return counted by their probabilities."""
    pages: Float[Array, "B G"]


class Compiled(Shoppers):
    """The base class of shoppers written in JAX, whose visits can run inside a training step.

    Random keys depend only on the seed, the visit and the page, so that all recommenders are
    compared under the same random numbers.
    """

    people: Any
    """The shoppers' fitted arrays, which `play` takes."""
    play: Callable[[Any, Int[Array, "B"], Int[Array, "B G P S"], Array], Played]
    """Simulates, from `people`, B shoppers' visits to G plans of P pages, with a random key."""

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
    """Returns the seconds that viewers are assumed to spend on their pages and reactions."""
    return pages * SECONDS_FOR_A_PAGE + did.sum(1) @ np.array([SECONDS[x] for x in REACTION_KINDS])


def viewer_reward(minutes: PerMember, pages: PerMember, comes_back: PerMember) -> PerMember:
    return FOR_A_MINUTE * minutes + FOR_A_PAGE * pages + FOR_COMING_BACK * comes_back


def shop_reward(baskets: PerMember, pages: PerMember, comes_back: PerMember) -> PerMember:
    """Returns a shop visit's reward. `baskets` is its spend divided by the log's mean spend."""
    return FOR_A_USUAL_BASKET * baskets + FOR_A_PAGE * pages + FOR_COMING_BACK * comes_back
