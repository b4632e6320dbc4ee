"""A simulation's data: a catalogue, and a log split into four parts for fitting and testing."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.demo_shop import USER_PREFIX
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.timeline import run_starts
from recpilot_jax.errors import require
from recpilot_jax.simulation import splits
from recpilot_jax.simulation.splits import Part as Part

MOST_TAGS, FEWEST_ITEMS, DAY = 64, 5, 86_400
CLICK, FAVORITE, _, PURCHASE = range(len(ACTIONS))

Numbers = Int[np.ndarray, "_"]
"""An integer vector, usually of indices into a simulation's lists of user ids or item ids."""


class Interactions(NamedTuple):
    """A table with a row for each user and each item that they interacted with, sorted by user.

    With `--shopper shop` there is a row for each day on which they did.
    """

    user: Numbers
    item: Numbers
    action: Numbers
    """The action furthest down the purchase funnel, as an index into `ACTIONS`."""
    time: Numbers
    """The time of the user's latest event on the item, in seconds since 1970."""
    rating: Numbers
    """The user's rating of the item, from 1 to 5, which is imputed if they gave none."""
    is_rated: Bool[np.ndarray, "_"]
    """Whether the user gave the rating. If not, it is imputed."""

    def only(self, rows: Any) -> "Interactions":
        return Interactions(*(column[rows] for column in self))

    def of(self, user: int) -> "Interactions":
        """Returns the interactions of the user with this index."""
        return self.only(slice(*np.searchsorted(self.user, [user, user + 1])))

    def distinct(self) -> "Interactions":
        """Returns one interaction for each (user, item) pair, sorted by user and then item."""
        keys = self.user * (self.item.max(initial=0) + 1) + self.item
        return self.only(np.unique(keys, return_index=True)[1])

    def plus(self, *more: "Interactions") -> "Interactions":
        joined = Interactions(*map(np.concatenate, zip(self, *more, strict=True)))
        return joined.only(np.argsort(joined.user, kind="stable"))


class PriceList(NamedTuple):
    """Each item's price, and where the prices were found."""

    prices: Float[np.ndarray, "items"]
    source: str
    """Where the prices came from: `catalogue`, `log`, or "" if none were found and all are 1."""


class Tag(NamedTuple):
    """One value of a categorical attribute, such as the genre Horror."""

    attribute: str
    value: str


@dataclasses.dataclass(frozen=True, eq=False)
class World:
    """The users, items and interactions from which a simulation is built."""

    user_ids: list[str]
    item_ids: list[str]
    """All item ids: first the `logged_items` ids in the log, then those only in the catalogue."""
    logged_items: int
    pairs: Interactions
    catalogue: Catalogue | None
    seed: int
    by_time: bool = False
    """Whether the validation and test splits hold the latest interactions, not random ones."""
    price_list: PriceList | None = None
    """The items' prices with `--shopper shop`, and otherwise None."""
    utc_offset: int = 0
    layout: LogFormat = dataclasses.field(default_factory=LogFormat)

    @functools.cached_property
    def item_numbers(self) -> dict[str, int]:
        return {item: number for number, item in enumerate(self.item_ids)}

    @functools.cached_property
    def parts(self) -> dict[Part, Interactions]:
        """The log's interactions by split. With `--shopper shop`, a user's day is never divided."""
        user, time, rng = self.pairs.user, self.pairs.time, np.random.default_rng(self.seed)
        unit = (
            splits.visit_numbers(user, self.days(time)) if self.price_list else np.arange(len(user))
        )
        user, time = (column[run_starts(unit)] for column in (user, time))
        if not self.by_time:
            places = splits.at_random(user, rng)
        elif self.price_list:
            places = splits.by_one_time(user, self.days(time), rng)
        else:
            places = splits.by_own_time(user, time, rng)
        numbers = np.searchsorted([part.value for part in Part], places, side="right")[unit]
        return {part: self.pairs.only(numbers == number) for number, part in enumerate(Part)}

    def mirrored(self) -> "World":
        """Returns a copy that swaps the splits for training recommenders and fitting shoppers."""
        other, one, two = dataclasses.replace(self), Part.RECOMMENDER, Part.SHOPPER
        vars(other)["parts"] = self.parts | {one: self.parts[two], two: self.parts[one]}
        vars(other)["tagged"] = self.tagged  # The tags are slow to compute, and do not change.
        return other

    @functools.cached_property
    def past(self) -> Interactions:
        """The interactions outside the validation and test splits, sorted by user and time."""
        both = self.parts[Part.RECOMMENDER].plus(self.parts[Part.SHOPPER])
        return both.only(np.lexsort((both.time, both.user)))

    def days(self, time: Numbers) -> Numbers:
        return (time + self.utc_offset) // DAY

    @property
    def is_made_up(self) -> bool:
        return all(user.startswith(USER_PREFIX) for user in self.user_ids)

    def members(self, count: int | None) -> Numbers:
        """Samples `count` user indices to simulate. A larger sample contains any smaller one."""
        eligible = np.flatnonzero(np.bincount(self.pairs.user) >= FEWEST_ITEMS)
        require(len(eligible) > 0, f"No user of the log has {FEWEST_ITEMS} different items.")
        if self.price_list:
            eligible = np.intersect1d(eligible, self.past.user)
            require(
                len(eligible) > 0, "No user with enough items has a visit before the held-out days."
            )
        require(count is None or count > 0, f"The number of users must be above 0, not {count}.")
        return np.sort(np.random.default_rng(self.seed).permutation(eligible)[:count])

    def matrix(self, pairs: Interactions, values: Any = 1) -> sparse.csr_array:
        """Returns the sparse user-by-item matrix with `values` at the (user, item) `pairs`."""
        data = np.broadcast_to(values, len(pairs.user)).astype(np.float32)
        places = pairs.user.astype(np.int32), pairs.item.astype(np.int32)
        return sparse.csr_array((data, places), (len(self.user_ids), len(self.item_ids)))

    def by_user(self, user: Numbers, weights: Any = None) -> Float[np.ndarray, "users"]:
        """Sums `weights` by the user indices in `user`, or with no weights counts each index."""
        return np.bincount(user, weights, len(self.user_ids))

    def counts(self, pairs: Interactions) -> Numbers:
        """Returns each item's number of interactions."""
        return np.bincount(pairs.item, minlength=len(self.item_ids))

    def listed_items(self) -> dict[int, Item]:
        """Returns the catalogue's entries, keyed by their index in `item_ids`."""
        listed = self.catalogue.items(self.item_ids) if self.catalogue else []
        return {self.item_numbers[item.id]: item for item in listed}

    @functools.cached_property
    def tagged(self) -> dict[Tag, Numbers]:
        """The item indices with each tag (a genre, say), from the log's commonest tag down."""
        found: dict[Tag, list[int]] = {}
        attributes = self.catalogue.attributes if self.catalogue else {}
        for number, item in self.listed_items().items():
            for name, value in item.values.items():
                for choice in value.choices if attributes[name].scale == "choice" else []:
                    found.setdefault(Tag(name, choice), []).append(number)
        tagged = {tag: np.unique(items) for tag, items in found.items()}
        logged = {tag: (items < self.logged_items).sum() for tag, items in tagged.items()}
        return dict(sorted(tagged.items(), key=lambda pair: (-logged[pair[0]], pair[0])))

    @functools.cached_property
    def tags(self) -> list[Tag]:
        """The commonest categorical values, such as genres: the only ones shoppers can prefer."""
        return list(self.tagged)[:MOST_TAGS]

    @functools.cached_property
    def has_tag(self) -> Float[np.ndarray, "items tags"]:
        has = np.zeros((len(self.item_ids), len(self.tags)), np.float32)
        for column, tag in enumerate(self.tags):
            has[self.tagged[tag], column] = 1
        return has

    def describe(self, item: int) -> str:
        """Describes an item to an LLM shopper, by its title and up to four attributes."""
        listed = self.catalogue.items([self.item_ids[item]]) if self.catalogue else []
        if not listed:
            return printable(self.item_ids[item])
        values = list(listed[0].values.items())[:4]
        return "; ".join([listed[0].title, *(f"{name}: {value.text}" for name, value in values)])
