"""Converts the model's action and item tokens to and from words, for tools that expect text."""

import urllib.parse
from collections.abc import Sequence

from recpilot_jax.errors import require

MARKERS = ("<pad>", "</s>", "<unk>", "<s>")


def to_words(actions: Sequence[str], item_ids: Sequence[str]) -> list[str]:
    """Returns a word for each token, in order: the special tokens, the actions and the items.

    Names are percent-encoded, so that none has a space or looks like an action.
    """
    quote = urllib.parse.quote
    return [*MARKERS, *(f"<{quote(action)}>" for action in actions), *map(quote, item_ids)]


def from_words(words: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """Returns the action names and item ids in a vocabulary that `to_words` wrote."""
    rest, unquote = words[len(MARKERS) :], urllib.parse.unquote
    actions = tuple(unquote(word[1:-1]) for word in rest if word.startswith("<"))
    require(
        tuple(words[: len(MARKERS)]) == MARKERS
        and 0 < len(actions) < len(rest)
        and all(word.startswith("<") for word in rest[: len(actions)]),
        f"The vocabulary must be {' '.join(MARKERS)}, then actions such as <click>, then items.",
    )
    return actions, [unquote(word) for word in rest[len(actions) :]]
