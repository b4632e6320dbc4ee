"""The grammar that keeps every session in the form `(action item+)* purchase item+ EOS`.

A run is an action token and the items that follow it. Two runs in a row never have the same action.
The closing purchase is forced early enough to fit the length limit.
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
    """Whether each special token (such as EOS) and each action token is allowed next."""
    items: Bool[Array, "*shape"]

    def is_choice(self) -> Bool[Array, "*shape"]:
        """Returns False where one token is forced, as padding is after EOS."""
        return self.items | (self.specials.sum(-1) > 1)

    @staticmethod
    def only_items(rows: int, tokens: Tokens) -> "Allowed":
        return Allowed(jnp.zeros((rows, 1, tokens.first_item), bool), jnp.ones((rows, 1), bool))


class Prefixes(NamedTuple):
    """Prefixes of G generated sessions per history: each session cut at each of P positions."""

    sessions: Int[Array, "B G T"]
    positions: Int[Array, "#B #G P"]
    slots: Int[Array, "B G T"] | None = None
    """Where the network's head lists each token, if the sampler has kept track of that."""

    @staticmethod
    def all_of(sessions: Int[Array, "B G T"]) -> "Prefixes":
        return Prefixes(sessions, jnp.arange(sessions.shape[-1])[None, None])


@dataclasses.dataclass(frozen=True)
class Grammar:
    """The rules for which token may follow which, in a session of at most `length` tokens."""

    tokens: Tokens
    length: int
    opens_with_purchase: bool | Bool[Array, "B"]
    """Whether a session may open with a purchase, which is so if any training session does.

    The continuation of a session in progress always may, so this can differ between histories.
    """
    enforced: bool = True
    """Whether the grammar is enforced. If not, any action, item or EOS may come anywhere."""
    may_end: bool = True
    """Whether EOS may come if the grammar is not enforced. Benchmarks fix the length by this."""

    def allowed(
        self, previous: Int[Array, "*shape"], run: Int[Array, "*shape"], position: Int[Array, "..."]
    ) -> Allowed:
        """Returns the tokens allowed at `position`, after `previous`. `run` is the last action."""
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
        """Returns the tokens that each position of `sessions` allowed. Padding is always forced."""
        previous = jnp.where(sessions == PAD, PAD, shift_right(sessions))
        return self.allowed(previous, self.runs(sessions), jnp.arange(sessions.shape[-1]))

    def in_training(self, targets: Int[Array, "*shape T"]) -> Allowed:
        """Returns the tokens that each target token competes with in the supervised softmax.

        A session with no purchase teaches only which item comes, given that an item does. Learning
        its actions too would teach the policy to put off the purchase that must end its sessions.
        """
        allowed = self.along(targets)
        complete = (targets == EOS).any(-1, keepdims=True)
        given = targets[..., None] == jnp.arange(self.tokens.first_item)
        return Allowed(
            jnp.where(complete[..., None], allowed.specials, given),
            jnp.where(complete, allowed.items, targets >= self.tokens.first_item),
        )


def shift_right(sessions: Int[Array, "*shape T"]) -> Int[Array, "*shape T"]:
    """Returns the decoder's input for these sessions: BOS, then all but the last token."""
    return jnp.concatenate([jnp.full_like(sessions[..., :1], BOS), sessions[..., :-1]], -1)
