"""Ranks items and samples sessions for validation and test users, on the whole device mesh."""

import copy
import itertools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.errors import Diverged
from recpilot_jax.evaluation.count_fitting import Shortlists
from recpilot_jax.evaluation.protocol import Ranked
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.kernels.head import MASKED, WORD, Bits
from recpilot_jax.kernels.shards import ITEMS
from recpilot_jax.kernels.top_k import is_listed
from recpilot_jax.learner.cpu import keeping_freed_memory
from recpilot_jax.learner.mesh import (
    AXES,
    SPLIT,
    WHOLE,
    Share,
    layout,
    on_each_device,
    placed_shapes,
    platform_of,
)
from recpilot_jax.model.filters import ResolvedFilters, barred_bits
from recpilot_jax.policy.batch import AnyHistory, OrderedHistory
from recpilot_jax.policy.candidates import by_purchase_head, explore, list_head, shortlists
from recpilot_jax.policy.config import CandidateConfig, PolicyConfig
from recpilot_jax.policy.counted_logits import SHORTLIST_OWN
from recpilot_jax.policy.spec import Params, PolicySpec

ROWS_FOR_A_TABLE, ROWS_ON_AN_ACCELERATOR = WORD, 8 * WORD
"""The users in a ranking batch, for each copy of the item table. Each device gets at least one."""
PADDED_LENGTHS = 32, 64, 128, 256, 512, 1024, 2048
LEAST_SAVING = 8 * 10**9
"""Compiling for shorter histories pays if it saves this many events times layers times width^2."""

Outputs = dict[str, np.ndarray]


def ranking_programs(
    spec: PolicySpec, config: CandidateConfig, mesh: Mesh, seed: int, every_scoring: bool = True
) -> tuple[Any, Any]:
    """Returns two jitted top-k rankers: one samples sessions, and one predicts purchases directly.

    Each takes weights, histories and an optional mask of barred items. All hosts get its results.
    """

    def sampled(params: Params, history: AnyHistory, barred: Bits | None) -> dict[str, Array]:
        found = explore(spec, config, params, history, jnp.uint32(seed), barred)
        wanted = "" if every_scoring else ("tokens", "log_prob", config.scoring)
        return {name: found[name] for name in found if name.startswith(wanted)}

    def direct(params: Params, history: AnyHistory, barred: Bits | None) -> dict[str, Array]:
        head = list_head(spec.bind(params), history).without(barred)
        scores, items = by_purchase_head(spec, head, config.k)
        return {"intent/scores": scores, "intent/items": items}

    def for_every_host(function: Callable[..., dict]) -> Any:
        def gathered(params: Params, history: AnyHistory, barred: Bits | None) -> dict[str, Array]:
            found = function(params, history, barred)
            if barred is not None:
                found |= _cut_short(found, barred, spec.tokens.first_item)
            return lax.all_gather(found, AXES, tiled=True)

        def mapped(params: Params, history: AnyHistory, barred: Bits | None = None) -> Any:
            inputs = layout(params), SPLIT, SPLIT
            return on_each_device(gathered, mesh, inputs, WHOLE)(params, history, barred)

        return quick_jit(mapped, platform_of(mesh))

    return for_every_host(sampled), for_every_host(direct)


def shortlist_program(spec: PolicySpec, mesh: Mesh) -> Any:
    """Returns a jitted function from weights and histories to `Shortlists`, which all hosts get."""

    def gathered(params: Params, history: OrderedHistory) -> dict[str, Array]:
        found = *shortlists(spec, params, history), jnp.asarray(history.in_session) > 0
        return lax.all_gather(dict(zip(Shortlists._fields, found, strict=True)), AXES, tiled=True)

    def mapped(params: Params, history: OrderedHistory) -> Any:
        return on_each_device(gathered, mesh, (layout(params), SPLIT), WHOLE)(params, history)

    return quick_jit(mapped, platform_of(mesh))


def _cut_short(found: dict[str, Array], barred: Bits, first_item: int) -> dict[str, Array]:
    """Marks as item -1 the places of a top-k list that too few allowed items have left empty."""
    cut = {}
    for scoring in (name.removesuffix("/items") for name in found if name.endswith("/items")):
        ids, scores = found[f"{scoring}/items"], found[f"{scoring}/scores"]
        is_empty = ~is_listed((scores, ids), barred, first_item)
        cut[f"{scoring}/items"] = jnp.where(is_empty, first_item - 1, ids)
        cut[f"{scoring}/scores"] = jnp.where(is_empty, MASKED, scores)
    return cut


def rows_in_a_call(mesh: Mesh, policy: PolicyConfig) -> int:
    has_room = platform_of(mesh) != "cpu" and policy.fits_a_batch(ROWS_ON_AN_ACCELERATOR)
    rows = ROWS_ON_AN_ACCELERATOR if has_room else ROWS_FOR_A_TABLE
    return max(rows // mesh.shape[ITEMS], 1) * mesh.size


class PolicyRanker:
    """Ranks items for held-out sessions. It compiles once, and takes the weights at each call."""

    def __init__(
        self,
        spec: PolicySpec,
        config: CandidateConfig,
        examples: Examples,
        mesh: Mesh,
        seed: int,
        seen_in: Dataset | None = None,
        every_scoring: bool = True,
    ) -> None:
        """With `seen_in`, lists and sampled sessions leave out each user's items in that dataset.

        Without `every_scoring`, only `config.scoring` ranks, to save passes over the item table.
        """
        self._sampled, self._direct = ranking_programs(spec, config, mesh, seed, every_scoring)
        self._examples, self._share = examples, Share(mesh, rows_in_a_call(mesh, spec.config))
        self._scoring, self._first_item = config.scoring, spec.tokens.first_item
        self._spec, self._mesh, self._seen_in = spec, mesh, seen_in
        self._shortlists = shortlist_program(spec, mesh)
        self.counts: Params = {}
        """The counts and their weights, which are added to each call's parameters."""
        self.note_users: Callable[[int, int], None] = lambda done, users: None
        """Is told how many of a call's users are done."""

    def denying_seen(self, dataset: Dataset) -> "PolicyRanker":
        """Returns a copy of this ranker that never recommends an item of the user's history."""
        other = copy.copy(self)
        other._seen_in = dataset
        return other

    def reading(self, examples: Examples) -> "PolicyRanker":
        """Returns a copy of this ranker that takes its users' histories from `examples`."""
        other = copy.copy(self)
        other._examples = examples
        return other

    def explore(self, params: Params, sessions: Rows) -> Outputs:
        """Samples sessions and ranks items, for the history before each held-out session."""
        return self._in_batches(self._sampled, params, sessions)

    def rank(self, params: Params, sessions: Rows) -> Ranked:
        if self._scoring != "intent":
            return self.listed(self.explore(params, sessions))
        return self.listed(self._by_length(self._direct, params, sessions))

    def listed(self, found: Outputs) -> Ranked:
        """Returns the lists by the configured scoring, from outputs such as those of `explore`."""
        return found[f"{self._scoring}/items"] - self._first_item

    def shortlists(self, params: Params, dataset: Dataset, sessions: Rows) -> Shortlists:
        """Returns the best new and own items before each of a dataset's sessions, with features."""
        ranker = self.reading(
            Examples(dataset, self._spec.config, sessions).as_long_as(self._examples)
        )
        ranker._seen_in = None
        return Shortlists(**ranker._by_length(self._shortlists, params, sessions, SHORTLIST_OWN))

    def lowered(self, program: Literal["explore", "rank"], sessions: Rows) -> jax.stages.Lowered:
        """Traces the jitted function behind `explore` or `rank`, to compile it ahead."""
        jitted = self._direct if program == "rank" and self._scoring == "intent" else self._sampled
        inputs = self._inputs(np.resize(sessions, self._share.padded_size)[self._share.rows])
        params = placed_shapes(self._spec.shapes(), self._mesh) | self.counts
        return jitted.lower(params, *inputs)

    def _by_length(
        self, function: Callable[..., dict], params: Params, sessions: Rows, least: int = 0
    ) -> Outputs:
        """Runs histories in groups of similar length, each padded to at least `least` events."""
        config, steps = self._spec.config, self._examples.steps(sessions)
        cost = config.encoder_layers * config.width**2 * config.traits.packed
        lengths = np.full(len(sessions), longest := self._examples.length)
        while cuts := [x for x in PADDED_LENGTHS if least <= x < longest]:
            saving, longest = max((int((steps < x).sum()) * (longest - x), x) for x in cuts)
            if saving * cost < LEAST_SAVING:
                break
            lengths[steps < longest] = longest
        parts = [
            self.reading(self._examples.cut_to(x))._in_batches(
                function, params, sessions[lengths == x]
            )
            for x in np.unique(lengths).tolist()
        ]
        order = np.argsort(np.argsort(lengths, kind="stable"))
        return jax.tree.map(lambda *rows: np.concatenate(rows)[order], *parts)

    def _in_batches(self, function: Callable[..., dict], params: Params, sessions: Rows) -> Outputs:
        share, size = self._share, self._share.padded_size
        padded = np.pad(sessions, (0, -len(sessions) % size), "edge").reshape(-1, size)
        inputs = (self._inputs(rows[share.rows]) for rows in padded)
        # The next histories are built while the device works on these.
        calls = itertools.chain((function(params | self.counts, *own) for own in inputs), [{}])
        parts = list[Outputs]()
        self.note_users(0, len(sessions))
        with keeping_freed_memory():
            for part, _ in itertools.pairwise(calls):
                parts.append(jax.device_get(part))
                self.note_users(len(parts) * size, len(sessions))
        found = jax.tree.map(lambda *rows: np.concatenate(rows)[: len(sessions)], *parts)
        if not all(np.isfinite(values).all() for values in found.values()):
            raise Diverged("The policy's scores are not finite")
        return found

    def _inputs(self, sessions: Rows) -> tuple[Any, ...]:
        """Puts the histories of this host's sessions on the mesh, with any mask of seen items."""
        history = self._share.spread(self._examples.history(sessions))
        if (data := self._seen_in) is None:
            return (history,)
        items = len(data.item_ids) if self._spec.traits.rare_items else data.tokens.num_items
        seen = (data.timeline.item[span] for span in map(slice, *data.history_span(sessions)))
        filters = [ResolvedFilters(1, deny=own[own < items]) for own in seen]
        bits = barred_bits(filters, len(sessions), self._first_item, items)
        return history, Share(self._mesh, self._share.padded_size // WORD).spread(bits)
