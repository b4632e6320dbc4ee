"""The Gymnasium environment. An episode is one visit by each member of a population."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from recpilot_jax.errors import require
from recpilot_jax.simulation.rewards import seconds_on, viewer_reward
from recpilot_jax.simulation.shoppers.base import DEEDS, EMPTY, Flags, Pages, Reactions, Shoppers
from recpilot_jax.simulation.world import Pairs, World

MOST_SLOTS, MOST_PAGES = 20, 100

Observation = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The number of items on a page, and of pages in a visit."""

    page_size: int = 4
    pages: int = 5
    """The most pages that one visit may have."""

    def __post_init__(self) -> None:
        require(1 <= self.page_size <= MOST_SLOTS, f"page_size must be from 1 to {MOST_SLOTS}.")
        require(1 <= self.pages <= MOST_PAGES, f"pages must be from 1 to {MOST_PAGES}.")


class Shop(gymnasium.Env[Observation, Pages]):
    """A simulated shop, in which an agent shows pages of items to a population of shoppers.

    The action is a page for each member: indices into `item_ids`, or -1 for an empty slot.
    `reset()` starts everyone afresh. `reset(options={"next_visit": True})` opens their next visit,
    to which only some come back. A shopper ignores an item that is in their history or that they
    were shown before.
    """

    def __init__(self, world: World, shoppers: Shoppers, history: Pairs, layout: Layout) -> None:
        self._shoppers, self._history, self._layout, self._world = shoppers, history, layout, world
        self.user_ids = [world.user_ids[user] for user in shoppers.members]
        self.item_ids, self._has_started = world.item_ids, False
        self.page_shape = shape = len(self.user_ids), layout.page_size
        items, start = np.full(shape, len(self.item_ids) + 1), np.full(shape, EMPTY)
        self.action_space = spaces.MultiDiscrete(items, start=start)
        self._spaces: dict[str, Any] = {
            "present": spaces.MultiBinary(shape[0]),
            "instructed": spaces.MultiBinary(shape[0]),
            "did": spaces.MultiBinary([*shape, len(DEEDS)]),
            "rating": spaces.Box(0, 5, shape, np.int8),
        }
        self.observation_space: Any = spaces.Dict(self._spaces)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        options, count = options or {}, len(self.user_ids)
        require(options.keys() <= {"next_visit"}, "The only option of reset is next_visit.")
        require(
            not options.get("next_visit") or (self._has_started and seed is None),
            "A next visit follows an earlier one, and takes no seed.",
        )
        super().reset(seed=seed)
        if not options.get("next_visit"):
            self._shoppers.start(int(self.np_random.integers(2**31)))
            self.seen = [
                set(self._history.of(user).item.tolist()) for user in self._shoppers.members
            ]
            self._came, self._has_started = np.ones(count, bool), True
        self._shoppers.arrive()
        self._present, self._page = self._came.copy(), 0
        self._has_spoken, self._lost = np.zeros((2, count), bool)
        self._turns, self._seconds = np.zeros((2, count))
        observation = {name: np.zeros(own.shape, np.int8) for name, own in self._spaces.items()}
        return observation | {"present": self._present.astype(np.int8)}, {}

    def step(self, action: Pages) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        require(self._has_started and self._page >= 0, "No visit is open. Call reset.")
        require(
            self.action_space.contains(np.asarray(action)),
            f"An action is {self.action_space.shape} whole numbers, "
            f"from -1 to {len(self.item_ids) - 1}.",
        )
        present, pages = self._present, self._fresh(np.asarray(action))
        reactions = self._shoppers.look(present, pages)
        self._page += 1
        self._turns += present
        self._count(present, pages, reactions)
        self._lost |= reactions.lost
        pages[reactions.lost] = EMPTY  # With no valid reply, items must not count as skipped.
        instructions = self._stay(reactions)
        instructed = np.isin(np.arange(len(present)), list(instructions))
        self._present = (
            present
            & (instructed | ~reactions.leaves)
            & ~self._lost
            & (self._page < self._layout.pages)
        )
        seen = {
            "present": self._present,
            "instructed": instructed,
            "did": reactions.did,
            "rating": reactions.rating,
        }
        observation = {name: values.astype(np.int8) for name, values in seen.items()}
        info = {"pages": pages, "instructions": instructions, "comments": reactions.comments}
        if self._present.any():
            return observation, 0.0, False, False, info
        visit = self._close_visit()
        rewards = visit["rewards"][visit["finished"]]
        return (
            observation,
            float(rewards.mean()) if len(rewards) else 0.0,
            True,
            False,
            info | visit,
        )

    def close(self) -> None:
        self._shoppers.close()

    def _fresh(self, action: Pages) -> Pages:
        """Returns the pages without the items already seen, and marks the rest as seen."""
        pages = np.full(action.shape, EMPTY)
        for row in np.flatnonzero(self._present).tolist():
            for slot, item in enumerate(action[row].tolist()):
                if item != EMPTY and item not in self.seen[row]:
                    pages[row, slot] = item
                    self.seen[row].add(item)
        return pages

    def _stay(self, reactions: Reactions) -> dict[int, str]:
        """Returns the instructions that keep a shopper for another page, once in a visit."""
        given = reactions.instructions.items() if self._page < self._layout.pages else ()
        instructions = {row: text for row, text in given if not self._has_spoken[row]}
        self._has_spoken[list(instructions)] = True
        return instructions

    def _count(self, present: Flags, pages: Pages, reactions: Reactions) -> None:
        """Adds one page to what the visit's measures are made from."""
        self._seconds += seconds_on(present, reactions.did)

    def _measures(self) -> dict[str, Any]:
        minutes = self._seconds / 60
        return {"minutes": minutes, "rewards": viewer_reward(minutes, self._turns, self._came)}

    def _close_visit(self) -> dict[str, Any]:
        """Ends the visit, and returns each member's reward and its parts."""
        came, self._page = self._came, -1
        farewell = self._shoppers.depart(came & ~self._lost)
        finished = came & ~self._lost & ~np.isnan(farewell.satisfaction)
        self._came = finished & farewell.comes_back
        parts = self._measures() | {"turns": self._turns, "comes_back": self._came}
        parts["satisfaction"] = farewell.satisfaction
        visit = {name: np.where(finished, values, 0.0) for name, values in parts.items()}
        return visit | {
            "finished": finished,
            "lost": came & ~finished,
            "summaries": farewell.summaries,
        }
