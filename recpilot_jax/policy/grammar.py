"""The grammar that keeps every session in the form `(action item+)* purchase item+ EOS`.

An action never follows a run of itself, since a run is written once. The ending is forced in time
to fit the length limit.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from recpilot_jax.policy.tokens import BOS, EOS, FIRST_ACTION, PAD, Tokens


class Allowed(NamedTuple):
    """The tokens that may come next. Items are allowed or forbidden all together."""

    specials: Bool[Array, "*shape first_item"]
    """Whether each marker and action token is allowed."""
    items: Bool[Array, "*shape"]

    def is_choice(self) -> Bool[Array, "*shape"]:
        """Returns False where one token is forced, as padding is after EOS."""
        return self.items | (self.specials.sum(-1) > 1)


@dataclasses.dataclass(frozen=True)
class Grammar:
    """The rules for which token may follow which, in a session of at most `length` tokens."""

    tokens: Tokens
    length: int
    opens_with_purchase: bool | Bool[Array, "B"]
    """Whether a session may open with a purchase, which is so if any training session does.

    The rest of a live session always may, so it can differ between histories.
    """
    enforced: bool = True
    """Whether the rules apply.

    If not, any action, item or EOS may come anywhere, as in the paper.
    """
    may_end: bool = True
    """Whether EOS is allowed when the rules are off. Benchmarks forbid it, to fix the length."""

    def allowed(
        self, previous: Int[Array, "*shape"], run: Int[Array, "*shape"], position: Int[Array, "..."]
    ) -> Allowed:
        """Returns the tokens allowed at `position`, after `previous`, in a run of action `run`."""
        special = jnp.arange(self.tokens.first_item)
        is_action, is_purchase = special >= FIRST_ACTION, special == self.tokens.purchase
        ended = ((previous == EOS) | (previous == PAD))[..., None]
        if not self.enforced:
            free = is_action | ((special == EOS) & self.may_end)
            return Allowed(jnp.where(ended, special == PAD, free), ~ended[..., 0])

        previous, run = previous[..., None], run[..., None]
        room = (self.length - 1 - position)[..., None]
        at_start, after_item = previous == BOS, previous >= self.tokens.first_item
        buying = run == self.tokens.purchase
        # A token is allowed only if the shortest ending still fits in the room after it.
        items = ~ended & ~at_start & (room >= jnp.where(buying, 1, 3))
        actions = is_action & (special != run) & (room >= jnp.where(is_purchase, 2, 4))
        may_buy = jnp.reshape(self.opens_with_purchase, (-1, *[1] * (previous.ndim - 1)))
        actions &= after_item | (at_start & (~is_purchase | may_buy))
        specials = actions | ((special == EOS) & after_item & buying) | ((special == PAD) & ended)
        return Allowed(specials, items[..., 0])

    def next_run(
        self, run: Int[Array, "*shape"], token: Int[Array, "*shape"]
    ) -> Int[Array, "*shape"]:
        return jnp.where(self.is_action(token), token, run)

    def is_action(self, token: Int[Array, "*shape"]) -> Bool[Array, "*shape"]:
        return (token >= FIRST_ACTION) & (token < self.tokens.first_item)

    def runs(self, sessions: Int[Array, "*shape T"]) -> Int[Array, "*shape T"]:
        """Returns the last action token before each position."""
        previous, positions = shift_right(sessions), jnp.arange(sessions.shape[-1])
        run_start = lax.cummax(jnp.where(self.is_action(previous), positions, 0), sessions.ndim - 1)
        return jnp.take_along_axis(previous, run_start, -1)

    def along(self, sessions: Int[Array, "*shape T"]) -> Allowed:
        """Returns what was allowed at each position of whole sessions. Padding is always forced."""
        previous = jnp.where(sessions == PAD, PAD, shift_right(sessions))
        return self.allowed(previous, self.runs(sessions), jnp.arange(sessions.shape[-1]))


def shift_right(sessions: Int[Array, "*shape T"]) -> Int[Array, "*shape T"]:
    """Returns the decoder's input for these sessions: BOS, then all but the last token."""
    return jnp.concatenate([jnp.full_like(sessions[..., :1], BOS), sessions[..., :-1]], -1)
