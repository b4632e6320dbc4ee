"""The vocabulary's layout: four special tokens, then the actions, then one token for each item."""

import dataclasses
from collections.abc import Iterable, Iterator

PAD, EOS, UNKNOWN, BOS = range(4)
FIRST_ACTION = 4
ACTIONS = ("click", "favorite", "cart", "purchase")


@dataclasses.dataclass(frozen=True)
class Tokens:
    """The token numbers for a catalogue. Actions are in funnel order, so the purchase is last."""

    num_items: int
    num_actions: int = len(ACTIONS)

    @property
    def first_item(self) -> int:
        return FIRST_ACTION + self.num_actions

    @property
    def purchase(self) -> int:
        return self.first_item - 1

    @property
    def size(self) -> int:
        return self.first_item + self.num_items

    def steps(self, session: Iterable[int]) -> Iterator[tuple[int, int]]:
        """Decodes a session into (action, item) numbers. An item before any action is a click."""
        action = 0
        for token in session:
            if token >= self.first_item:
                yield action, token - self.first_item
            elif token >= FIRST_ACTION:
                action = token - FIRST_ACTION
