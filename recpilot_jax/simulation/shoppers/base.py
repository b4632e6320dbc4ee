"""The interface of a population of simulated shoppers. Every array has a row for each member."""

import dataclasses
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from recpilot_jax.simulation.world import Numbers

DEEDS = ("click", "watch", "like", "share", "comment", "buy")
"""The possible reactions to an item, which was skipped if it has none.

The last four, and a rating, can only follow a watch.
"""
CLICKED, WATCHED, LIKED, SHARED, COMMENTED, BOUGHT = range(len(DEEDS))
EMPTY = -1

Pages = Int[np.ndarray, "members slots"]
"""The item in each slot of each member's page, or `EMPTY`."""
Flags = Bool[np.ndarray, "members"]
Answers = Float[np.ndarray, "members slots"]
"""Each member's answer on each item, with NaN for an empty slot or an invalid LLM reply."""


@dataclasses.dataclass
class Reactions:
    """What the members did with one page each."""

    did: Bool[np.ndarray, "members slots deeds"]
    rating: Int[np.ndarray, "members slots"]
    """The rating from 1 to 5, or 0 for an item that was not watched."""
    leaves: Flags
    lost: Flags
    """Whether the LLM gave no valid reply, so that nothing is known of this member's visit."""
    instructions: dict[int, str] = dataclasses.field(default_factory=dict)
    """What members who are about to leave would ask of the recommender, by member."""
    comments: dict[tuple[int, int], str] = dataclasses.field(default_factory=dict)
    """The text of each comment, by member and slot."""


class Farewell(NamedTuple):
    """The members' verdicts at the end of a visit."""

    satisfaction: Float[np.ndarray, "members"]
    """The satisfaction from 1 to 10, or NaN where an LLM gave no valid reply."""
    comes_back: Flags
    summaries: dict[int, str]


class Shoppers(Protocol):
    """A population that the environment takes through visits, a page at a time."""

    members: Numbers

    def start(self, seed: int) -> None:
        """Forgets every earlier visit."""

    def arrive(self) -> None:
        """Begins a visit."""

    def look(self, present: Flags, pages: Pages) -> Reactions:
        """Shows a page to each member who is present, and returns their reactions."""

    def depart(self, came: Flags) -> Farewell:
        """Ends the visit of the members who came."""

    def recognise(self, items: Pages) -> Answers:
        """Returns 1 for each item that the member would have chosen, and 0 for any other."""

    def rate(self, items: Pages) -> Answers:
        """Returns the rating from 1 to 5 that the member would give each item."""

    def close(self) -> None: ...
