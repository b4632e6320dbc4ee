"""An exported model's JAX inference programs, each of which is compiled on first use."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.kernels.backends.native import Native
from recpilot_jax.kernels.backends.xla import Xla, matmul
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.kernels.head import MASKED, WORD, Bits, Head
from recpilot_jax.kernels.rows import ceil_div
from recpilot_jax.kernels.top_k import Ranks, is_listed, likeliest
from recpilot_jax.model.bundle import ARTEFACTS, CARD, HEAD, Bundle
from recpilot_jax.model.card import PATHS
from recpilot_jax.model.ranking import RARE_SCORE
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.networks.traits import BUILT_IN
from recpilot_jax.policy.tokens import PAD

Program = Callable[..., dict[str, Array]]
"""A compiled function from histories and a bit mask of excluded items to `items` and `scores`.

One that samples also returns sessions, and may take item tokens that sessions must end in.
"""
ACCELERATOR_BATCH = 128
CPU_STEPS = 2048
"""A CPU encodes about this many history tokens at a time, so that they stay in its cache."""
LEAST_NATIVE_WORK = 2**18
"""Below this many user-item scores in a batch, compiling the C++ top-k kernel does not pay."""


class Programs:
    """An exported model's compiled programs, which sample sessions, rank or score all items."""

    def __init__(self, bundle: Bundle, network: type | None = None) -> None:
        """`network` is the class of a custom network, if the caller of `load` passed one."""
        self._bundle, self._card, self._network = bundle, bundle.card, network
        self.sessions = functools.cache(self._sessions)
        self.head = functools.cache(self._of_the_head)

    def _sessions(self, rows: int, k: int) -> Program:
        """Returns the program that samples sessions and ranks k items, for `rows` users at once."""
        bundle, card = self._bundle, self._card

        def build() -> jax.export.Exported:
            from recpilot_jax.model import artefact

            longer = dataclasses.replace(card, candidates=dataclasses.replace(card.candidates, k=k))
            return artefact.build(longer, len(bundle.item_ids), rows, _platform(), self._network)

        def compiled(exported: jax.export.Exported) -> Program:
            history, barred = self._examples(rows, card.policy.history_length)
            weights, seed = bundle.weights, np.uint32(card.seed)
            own = (np.full((rows, PATHS), PAD, np.int32),) * card.policy.traits.paths
            call = quick_jit(exported.call).lower(weights, history, seed, barred, *own).compile()
            return lambda history, barred, *ends: call(weights, history, seed, barred, *ends or own)

        name = ARTEFACTS.get(rows, "") if k == card.most_k else ""
        return self._from_artefact(name, build, compiled)

    def _of_the_head(self, rows: int, length: int, k: int) -> Program:
        """Returns the program that ranks k items by the purchase head, with no sampling.

        It takes `rows` histories padded to `length`, and also gives each user's `vector`. With a k
        of 0 it gives `all_scores` instead of a list: a log-probability for every token.
        """
        bundle, card = self._bundle, self._card

        def build() -> jax.export.Exported:
            from recpilot_jax.model import artefact

            return artefact.build_head(card, len(bundle.item_ids), _platform(), self._network)

        def compiled(exported: jax.export.Exported) -> Program:
            def program(weights: Any, table: Array, history: Any, barred: Bits) -> dict[str, Array]:
                hidden, ids, logits = _in_turns(functools.partial(exported.call, weights), history)
                hidden, is_open = hidden.astype(card.policy.arithmetic), jnp.ones((rows, 1), bool)
                head = Head(hidden, table, is_open, ids, logits).without(barred)
                found = self._ranked(k, head, barred) if k else _all_scores(head, barred)
                return found | {"vector": head.hidden[:, 0].astype(jnp.float32)}

            fixed = bundle.weights, bundle.table
            call = quick_jit(program).lower(*fixed, *self._examples(rows, length)).compile()
            return functools.partial(call, *fixed)

        return self._from_artefact(HEAD, build, compiled)

    def _ranked(self, k: int, head: Head, barred: Bits) -> dict[str, Array]:
        k = min(k, len(self._bundle.item_ids))
        scores, items = ranking = likeliest(head, k, _backend(head))
        is_left = is_listed(ranking, barred, self._card.tokens.first_item)
        return {"items": jnp.where(is_left, items, -1), "scores": scores}

    def _examples(self, rows: int, length: int) -> tuple[tuple[Any, ...], np.ndarray]:
        tokens = self._card.tokens.first_item + len(self._bundle.item_ids)
        barred = np.zeros((ceil_div(rows, WORD), tokens), np.int32)
        return tuple(self._card.empty_history(rows, length)), barred

    def _from_artefact(
        self,
        name: str,
        build: Callable[[], jax.export.Exported],
        compiled: Callable[[jax.export.Exported], Program],
    ) -> Program:
        """Compiles the `jax.export` program in the file `name`, or else a new one from `build`.

        Stored programs are tuned for a CPU, so an accelerator builds its own, with Flax, if the
        network's code is available.
        """
        folder, stored = self._bundle.folder, self._bundle.artefacts
        can_build = self._network is not None or self._card.policy.network in BUILT_IN
        if name and (_platform() == "cpu" or not can_build):
            try:
                require(name in stored, "it is missing")
                return compiled(jax.export.deserialize(bytearray(stored[name])))
            except Exception as error:  # JAX has no one error for a program of another version.
                message = "Cannot use %s (%.200s), so it is being rebuilt in memory."
                logging.getLogger(__name__).warning(message, folder / name, error)
        try:
            return compiled(build())
        except ValueError as error:
            raise RecPilotError(f"The weights in {folder} do not fit its {CARD}.") from error


def _in_turns(call: Callable[..., tuple[Array, ...]], history: tuple[Array, ...]) -> list[Array]:
    """Applies `call` to a batch of histories, in small chunks on a CPU and otherwise at once."""
    rows, length = history[0].shape
    turns = rows // np.gcd(rows, CPU_STEPS // length or 1) if _platform() == "cpu" else 1
    split = jax.tree.map(lambda x: x.reshape(turns, rows // turns, *x.shape[1:]), history)
    return [lax.collapse(x, 0, 2) for x in lax.map(call, split)]


def _all_scores(head: Head, barred: Bits) -> dict[str, Array]:
    """Returns every token's log-probability, or `RARE_SCORE` if it is excluded or has no logit."""
    (rows, _), tokens = head.extra_ids.shape, barred.shape[1]
    logits = matmul(head.hidden[:, 0], head.table.astype(head.hidden.dtype).T)
    logits = jnp.pad(logits, ((0, 0), (0, tokens - len(head.table))), constant_values=MASKED)
    row = jnp.arange(rows)[:, None]
    logits = jnp.where(barred.repeat(WORD, 0)[:rows] & (1 << row % WORD) != 0, MASKED, logits)
    places = jnp.where(head.extra_ids < 0, tokens, head.extra_ids)
    logits = logits.at[row, places].set(head.extra_logits[:, 0], mode="drop")
    return {"all_scores": jnp.where(logits < MASKED / 2, RARE_SCORE, jax.nn.log_softmax(logits))}


def _platform() -> str:
    return jax.default_backend()


def batch_sizes(policy: PolicyConfig) -> list[int]:
    """Returns the batch sizes at which to compile inference programs on this kind of device."""
    has_room = _platform() != "cpu" and policy.fits_a_batch(ACCELERATOR_BATCH)
    return [*ARTEFACTS, *[ACCELERATOR_BATCH] * has_room]


def _backend(head: Head) -> Ranks:
    """Returns the C++ top-k kernel if it can run and the batch is large enough, or else XLA's."""
    if len(head.hidden) > 1 and len(head.hidden) * len(head.table) >= LEAST_NATIVE_WORK:
        with contextlib.suppress(RecPilotError):
            Native().require_usable(head.hidden.dtype)
            return Native()
    return Xla.for_backend()
