"""Chooses the compiled program that a recommendation request needs, and runs users in batches."""

import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from recpilot_jax.errors import require
from recpilot_jax.model.bundle import ARTEFACTS, Bundle
from recpilot_jax.model.card import PATHS
from recpilot_jax.model.filter_resolver import LONGEST_LIST
from recpilot_jax.model.filters import ResolvedFilters, barred_bits
from recpilot_jax.model.programs import Program, Programs, batch_sizes
from recpilot_jax.model.queries import Query
from recpilot_jax.model.ranking import RARE_SCORE, ScoredItems

BATCH = max(ARTEFACTS)
"""The batch size for offline inference. It is fixed, since other sizes round scores differently."""
SHORT_HISTORY = 128
"""A history with fewer events than this can use a faster program, with less padding."""
Outputs = dict[str, np.ndarray]
"""One user's slice of the model's batched outputs, such as `items` and `scores`."""
T = TypeVar("T")


class ProgramPlan(NamedTuple):
    """Which compiled programs a request needs. Requests that need the same can share a batch."""

    sampled_k: int
    """The number of items that the session-sampling program ranks, or 0 if it is not run."""
    scores_all: bool
    """Whether every item's score is fetched, so that the list can be ranked on the host."""
    length: int = 0
    """The length to which histories are padded. 0 means the model's full history length."""


def is_finite(outputs: Outputs) -> bool:
    """Says whether a user's sampled sessions have finite log-probabilities and no score is NaN."""
    scores = outputs["all_scores" if "all_scores" in outputs else "scores"]
    return bool(np.isfinite(outputs.get("log_prob", 0)).all() and not np.isnan(scores).any())


class Runner:
    """Runs an exported model's compiled programs on users' histories, in batches of `sizes`."""

    def __init__(
        self, bundle: Bundle, sizes: Sequence[int] | None = (), network: type | None = None
    ) -> None:
        """No `sizes` means those for offline inference, and None all that suit the device."""
        self._card, self._items = bundle.card, len(bundle.item_ids)
        self._programs = Programs(bundle, network)
        suited = batch_sizes(bundle.card.policy)
        self.sizes = suited if sizes is None else sorted(sizes or {1, BATCH, max(suited)})
        self.has_head = bundle.card.candidates.scoring == "intent"
        """Whether the model scores items directly with a purchase head, and not by sampling."""
        self.compiled: frozenset[ProgramPlan] = frozenset()
        """The kinds of request (`ProgramPlan`) whose programs have already been compiled."""

    def require_head(self, what: str) -> None:
        require(
            self.has_head,
            f"{what} needs a model that ranks by its purchase head, and this one has "
            f"scoring = '{self._card.candidates.scoring}'.",
        )

    def plan(self, filters: ResolvedFilters) -> ProgramPlan:
        most_k = self._card.most_k
        on_the_host = {"A cap": bool(filters.caps), "A boost": filters.boost is not None}
        on_the_host["Scoring given items"] = not filters.rescales
        for what in filter(on_the_host.get, on_the_host):
            self.require_head(what)
        if not self.has_head:
            return ProgramPlan(
                max(filters.k, LONGEST_LIST) if filters.k > most_k else most_k, False
            )
        scores_all = filters.k > most_k or any(on_the_host.values())
        return ProgramPlan(most_k if not filters.lists_only and self.samples else 0, scores_all)

    @functools.cached_property
    def samples(self) -> bool:
        """Whether the network can generate sessions. If not, the first check logs a warning."""
        if not (policy := self._card.policy).traits.decoder:
            message = "The %s network generates no sessions, so records hold lists alone."
            logging.getLogger(__name__).warning(message, policy.network)
        return policy.traits.decoder

    def shortened(self, plan: ProgramPlan, events: int = 0) -> ProgramPlan:
        """Returns `plan` with less padding, if a history has few `events` and needs no sampling."""
        policy = self._card.policy
        is_short = policy.traits.any_length and events < SHORT_HISTORY < policy.history_length
        return plan._replace(length=SHORT_HISTORY) if is_short and not plan.sampled_k else plan

    def sizes_of(self, plan: ProgramPlan) -> list[int]:
        """Returns the batch sizes for `plan`. Lists add 8 to a CPU's 4 and 16, to pad less."""
        has_gap = self.sizes[-2:] == [BATCH // 4, BATCH] and not plan.sampled_k
        return sorted([*self.sizes, BATCH // 2]) if has_gap else self.sizes

    def program(self, plan: ProgramPlan, rows: int, k: int = 0) -> Program:
        """Returns the compiled function for `plan` at batch size `rows`. `k` is its top-k size."""
        programs, length = self._programs, plan.length or self._card.policy.history_length
        if plan.sampled_k and plan.scores_all:
            both = programs.sessions(rows, plan.sampled_k), programs.head(rows, length, 0)
            return lambda *inputs: both[0](*inputs) | both[1](*inputs)
        if plan.sampled_k:
            return programs.sessions(rows, plan.sampled_k)
        return programs.head(rows, length, 0 if plan.scores_all else k or self._card.most_k)

    def compile(self, plan: ProgramPlan) -> None:
        """Compiles the programs that `plan` names, at every batch size and history padding."""
        plans = {plan._replace(length=0), self.shortened(plan)}
        for variant, size in itertools.product(plans, self.sizes_of(plan)):
            self.program(variant, size)
        self.compiled |= plans

    def inputs(
        self, queries: Sequence[Query], rows: int, length: int = 0
    ) -> tuple[tuple[Any, ...], np.ndarray]:
        """Returns the users' histories and bit mask of excluded items, padded to `rows` users."""
        card, filters = self._card, [query.filters for query in queries]
        columns = tuple(card.empty_history(rows, length))
        for row, query in enumerate(queries):
            for column, values in zip(columns, query.history, strict=True):
                column[row] = values[: column.shape[1]] if column.ndim > 1 else values
        return columns, barred_bits(filters, rows, card.tokens.first_item, self._items)

    def start(
        self, queries: Sequence[Query], least_rows: int = 0, plan: ProgramPlan | None = None
    ) -> dict[str, jax.Array]:
        """Dispatches users who need the same program, at the smallest batch size that fits them."""
        plan = plan or self.plan(queries[0].filters)
        rows = next(size for size in self.sizes_of(plan) if size >= max(len(queries), least_rows))
        return self.program(plan, rows)(*self.inputs(queries, rows, plan.length))

    @staticmethod
    def finish(started: dict[str, jax.Array]) -> list[Outputs]:
        """Waits for a dispatched batch, and splits its outputs by user. Padding rows come last."""
        batch = jax.device_get(started)
        return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]

    def run(self, query: Query) -> Outputs:
        return self.finish(self.start([query]))[0]

    def run_all(self, queries: Iterator[Query], count: int) -> Iterator[tuple[Query, Outputs]]:
        """Runs the inputs of `count` users in batches, and yields each with the model's outputs."""
        rows = min(count, self.sizes[-1])  # The last batch takes the same program as the others.
        batches = iter(lambda: list(itertools.islice(queries, rows)), [])
        yield from self.finish_all((batch, self.start(batch, rows)) for batch in batches)

    def finish_all(
        self, started: Iterator[tuple[Iterable[T], dict[str, jax.Array]]]
    ) -> Iterator[tuple[T, Outputs]]:
        """Yields each user of the `started` batches with their outputs, dispatching one ahead."""
        for (batch, outputs), _ in itertools.pairwise(itertools.chain(started, [([], {})])):
            yield from zip(batch, self.finish(outputs), strict=False)

    def paths_to(self, query: Query, tokens: Sequence[int]) -> Iterator[Outputs]:
        """Yields the sampler's outputs for sessions that must end in the given item tokens."""
        rows = self.sizes[0]
        for first in range(0, len(tokens), PATHS):
            some, ends = tokens[first : first + PATHS], np.full((rows, PATHS), -1, np.int32)
            ends[0, : len(some)] = some
            program = self._programs.sessions(rows, self.plan(query.filters).sampled_k)
            yield self.finish(program(*self.inputs([query], rows), ends))[0]

    def ranked(self, outputs: Outputs, filters: ResolvedFilters) -> ScoredItems:
        """Returns a user's top-k items. If too few are left, items with no embedding fill it up."""
        first_item = self._card.tokens.first_item
        if "all_scores" in outputs:
            (left,) = filters.open_items(self._items).nonzero()
            scores = outputs["all_scores"][first_item:][left]
            if filters.boost is not None:
                scores += filters.boost[left]
            return ScoredItems(left, scores).best(filters.k, filters.caps)
        best = np.flatnonzero(outputs["items"] >= 0)[: filters.k]
        listed, scores = outputs["items"][best] - first_item, outputs["scores"][best]
        if len(best) == filters.k:
            return ScoredItems(listed, scores)
        is_left = filters.open_items(self._items)
        is_left[listed] = is_left[: self._card.num_items] = False
        rare = np.flatnonzero(is_left)[: filters.k - len(best)]
        return ScoredItems(np.append(listed, rare), np.append(scores, [RARE_SCORE] * len(rare)))
