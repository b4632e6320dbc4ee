"""The Gymnasium environment, in which a recommender shows pages of items to simulated shoppers."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from recpilot_jax.errors import require
from recpilot_jax.simulation.shoppers.base import (
    EMPTY,
    REACTION_KINDS,
    Pages,
    Shoppers,
    seconds_on,
    shop_reward,
    viewer_reward,
)
from recpilot_jax.simulation.shoppers.shop import ShopShoppers
from recpilot_jax.simulation.world import Interactions, World

MOST_SLOTS, MOST_PAGES = 20, 100

Observation = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The number of items on a page, and the most pages that one visit may have."""

    page_size: int = 4
    pages: int = 5

    def __post_init__(self) -> None:
        require(1 <= self.page_size <= MOST_SLOTS, f"page_size must be from 1 to {MOST_SLOTS}.")
        require(1 <= self.pages <= MOST_PAGES, f"pages must be from 1 to {MOST_PAGES}.")


class Shop(gymnasium.Env[Observation, Pages]):
    """A Gymnasium environment in which an agent shows pages of items to simulated shoppers.

    An episode is one visit by every shopper, and each array has a row for each shopper.

    Attributes:
        user_ids: The id of the real user that each row simulates.
        item_ids: The items' ids. An action holds indices into this list.
        seen: For each row, the item indices that the shopper would ignore. Viewers ignore their
            history and all that they were shown, and a shop's shoppers only this visit's items.
    """

    def __init__(
        self, world: World, shoppers: Shoppers, history: Interactions, layout: Layout
    ) -> None:
        self._shoppers, self._history, self._layout, self.world = shoppers, history, layout, world
        self.members = shoppers.members
        self.user_ids = [world.user_ids[user] for user in self.members]
        self.item_ids, self._has_started, self._is_open = world.item_ids, False, False
        self.page_shape = shape = len(self.user_ids), layout.page_size
        items, start = np.full(shape, len(self.item_ids) + 1), np.full(shape, EMPTY)
        self.action_space = spaces.MultiDiscrete(items, start=start)
        self._spaces: dict[str, Any] = {
            "present": spaces.MultiBinary(shape[0]),
            "instructed": spaces.MultiBinary(shape[0]),
            "did": spaces.MultiBinary([*shape, len(REACTION_KINDS)]),
            "rating": spaces.Box(0, 5, shape, np.int8),
        }
        self.observation_space: Any = spaces.Dict(self._spaces)

    def reset(
        self, *, seed: int | None = None, options: dict[str, bool] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Starts a visit.

        Args:
            seed: The seed of the shoppers' random choices. None continues the random stream.
            options: `{"next_visit": True}` starts the same shoppers' next visit, to which only
                some come back, and takes no seed. Otherwise everyone starts a first visit.

        Returns:
            The observation, in which `present` marks who has come, and an empty info dict.
        """
        options, count = options or {}, len(self.user_ids)
        require(options.keys() <= {"next_visit"}, "The only option of reset is next_visit.")
        require(
            not options.get("next_visit") or (self._has_started and seed is None),
            "next_visit needs an earlier visit, and takes no seed.",
        )
        super().reset(seed=seed)
        if not options.get("next_visit"):
            self._shoppers.start(int(self.np_random.integers(2**31)))
            self.seen = [set(self._history.of(u).item.tolist()) for u in self.members]
            self._came, self._has_started = np.ones(count, bool), True
        if isinstance(self._shoppers, ShopShoppers):
            self.seen = [set() for _ in self.user_ids]
        self._shoppers.arrive()
        self._present, self._turns = self._came.copy(), np.zeros(count)
        self._has_spoken, self._lost = np.zeros((2, count), bool)
        self._shown: list[tuple[Pages, np.ndarray]] = []
        observation = {name: np.zeros(own.shape, np.int8) for name, own in self._spaces.items()}
        self._is_open = True
        return observation | {"present": self._present.astype(np.int8)}, {}

    def step(self, action: Pages) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Shows a page to each shopper who is still present.

        Args:
            action: Integers of shape [users, page_size]: indices into `item_ids`, or -1 for an
                empty slot.

        Returns:
            The observation (`present`, `instructed`, `did`, `rating`), the reward, whether everyone
            has left, False, and the info dict. The reward is 0 until everyone has left, and then
            the mean of the shoppers' `rewards`, which that last info has with its components.
        """
        require(self._is_open, "No visit is open. Call reset.")
        require(
            self.action_space.contains(np.asarray(action)),
            f"An action must be integers of shape {self.action_space.shape}, "
            f"from -1 to {len(self.item_ids) - 1}.",
        )
        present, pages = self._present, self._unseen(np.asarray(action))
        reactions = self._shoppers.look(present, pages)
        self._turns += present
        self._lost |= reactions.lost
        pages[reactions.lost] = EMPTY  # With no valid reply, items must not count as skipped.
        self._shown.append((pages.copy(), reactions.did))
        has_more = len(self._shown) < self._layout.pages
        # An instruction keeps a leaving shopper for another page, once in a visit.
        given = reactions.instructions.items() if has_more else ()
        instructions = {row: text for row, text in given if not self._has_spoken[row]}
        instructed = np.isin(np.arange(len(present)), list(instructions))
        self._has_spoken |= instructed
        self._present = present & (instructed | ~reactions.leaves) & ~self._lost & has_more
        arrays = {"present": self._present, "instructed": instructed}
        arrays |= {"did": reactions.did, "rating": reactions.rating}
        observation = {name: values.astype(np.int8) for name, values in arrays.items()}
        info = {"pages": pages, "instructions": instructions, "comments": reactions.comments}
        if self._present.any():
            return observation, 0.0, False, False, info
        visit = self._close_visit()
        rewards = visit["rewards"][visit["finished"]]
        reward = float(rewards.mean()) if len(rewards) else 0.0
        return observation, reward, True, False, info | visit

    def close(self) -> None:
        """Closes the connection to the server of the LLM that plays the shoppers, if any."""
        self._shoppers.close()

    def _unseen(self, action: Pages) -> Pages:
        """Blanks the items that each shopper has already seen, and marks the rest as seen."""
        pages = np.full(action.shape, EMPTY)
        for row in np.flatnonzero(self._present).tolist():
            for slot, item in enumerate(action[row].tolist()):
                if item != EMPTY and item not in self.seen[row]:
                    pages[row, slot] = item
                    self.seen[row].add(item)
        return pages

    def _close_visit(self) -> dict[str, Any]:
        """Ends the shoppers' visit, and returns each one's reward and its components."""
        came, self._is_open, shoppers = self._came, False, self._shoppers
        survey = shoppers.depart(came & ~self._lost)
        finished = came & ~self._lost & ~np.isnan(survey.satisfaction)
        self._came = finished & survey.comes_back
        pages, did = (np.concatenate(column, 1) for column in zip(*self._shown, strict=True))
        info = {"finished": finished, "lost": came & ~finished, "summaries": survey.summaries}
        if isinstance(shoppers, ShopShoppers):
            parts, elsewhere = shoppers.checkout(self.world, pages, did)
            baskets = parts["spend"] / shoppers.habits.usual_spend
            parts["rewards"] = shop_reward(baskets, self._turns, self._came)
            info["bought_elsewhere"] = np.where(finished[:, None], elsewhere, EMPTY)
        else:
            minutes = seconds_on(self._turns, did) / 60
            parts = {"minutes": minutes, "rewards": viewer_reward(minutes, self._turns, self._came)}
        parts.update(turns=self._turns, comes_back=self._came, satisfaction=survey.satisfaction)
        return {name: np.where(finished, values, 0.0) for name, values in parts.items()} | info
