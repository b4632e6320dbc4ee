"""Tokens for a history's rare items, which let the copy head point at them.

A local token means something only beside its own history. It is `tokens.size + n`, where n is how
far from the history's end the item last stands.
"""

import numpy as np
from jaxtyping import Int

from recpilot_jax.tokens import PAD, Tokens

_ROW, _COLUMN = 2**32, 2**12


class LocalTokens:
    """Translates global tokens, which are `first_item + item` for rare items too."""

    def __init__(
        self,
        history: Int[np.ndarray, "B L"],
        tokens: Tokens,
        dropout: float = 0.0,
        random: np.random.Generator | None = None,
    ) -> None:
        """With `random`, that share of the other items are treated as rare too.

        In training data an item is rare only if it hardly comes again. With no others among them,
        the policy would learn never to copy one.
        """
        self._history, self._size = history, tokens.size
        self._last = (history != PAD).sum(-1) - 1
        row, column = (history >= tokens.first_item).nonzero()
        # Sorting packed numbers is several times as fast as finding the order of keys.
        packed = np.sort((row * _ROW + history[row, column]) * _COLUMN + column)
        keys, row, column = packed // _COLUMN, packed // (_ROW * _COLUMN), packed & (_COLUMN - 1)
        (latest,) = (np.diff(keys, append=-1) != 0).nonzero()
        keys, token = keys[latest], keys[latest] & (_ROW - 1)
        local = token >= tokens.size
        if random is not None:
            local |= random.random(len(keys)) < dropout
        token = np.where(local, tokens.size + self._last[row[latest]] - column[latest], token)
        self._keys, self._tokens = (
            np.append(keys[local], len(history) * _ROW),
            np.append(token[local], PAD),
        )
        self.history = history.astype(np.int32)
        """The same history, in local tokens."""
        self.history[row, column] = token.repeat(np.diff(latest, prepend=-1))

    def to_local(
        self, row: Int[np.ndarray, "*#shape"], token: Int[np.ndarray, "*shape"]
    ) -> Int[np.ndarray, "*shape"]:
        """PAD for a rare item that is not in the row's history."""
        keys = row * _ROW + token
        place = np.searchsorted(self._keys, keys)
        otherwise = np.where(token < self._size, token, PAD)
        return np.where(self._keys[place] == keys, self._tokens[place], otherwise).astype(np.int32)

    def to_global(self, tokens: Int[np.ndarray, "B *rest"]) -> Int[np.ndarray, "B *rest"]:
        flat = tokens.reshape(len(tokens), -1)
        column = self._last[:, None] - np.maximum(flat - self._size, 0)
        named = np.take_along_axis(self._history, column, 1)
        return np.where(flat < self._size, flat, named).reshape(tokens.shape)
