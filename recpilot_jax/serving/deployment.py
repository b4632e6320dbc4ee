"""Holds the export that a service answers with, and replaces it without downtime."""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.predictor import Plan, Predictor, Query, is_sound
from recpilot_jax.serving.plain_events import HistoryReader
from recpilot_jax.storage.buckets import explained


class Served(NamedTuple):
    """One loaded export, with what is needed to turn a request into a query for it.

    A request keeps the one that it began with, since item numbers differ between exports.
    """

    predictor: Predictor
    reader: HistoryReader
    filters: ResolvedFilters
    """The filters that apply to every request, from the service's flags."""
    generation: int
    """The number of this load: 1 at the start, and one more for each reload."""

    def query(self, history: Sequence[object], filters: ResolvedFilters, user: str = "") -> Query:
        """Turns a history of parsed JSON events into the model's input."""
        filters.check_users([user])
        read = self.reader.read(history)
        if read is None:
            return self.predictor.new_visitor(filters, user)
        self.predictor.index.check(read.ids, "the history")
        return next(self.predictor.queries(*read, filters, [user]))


class Deployment:
    """Owns the current export. `load` is called at the start and for each reload."""

    def __init__(self, load: Callable[[], tuple[Predictor, ResolvedFilters]]) -> None:
        self._load, self._lock = load, threading.Lock()
        self.current = self._warmed(1, frozenset())
        self.on_failed_reload: Callable[[], None] = lambda: None

    @property
    def is_reloading(self) -> bool:
        return self._lock.locked()

    def reload(self) -> Served:
        """Loads the export again. The old one serves until the new one has answered."""
        with self._lock:
            try:
                with explained():
                    old = self.current
                    self.current = self._warmed(old.generation + 1, old.predictor.compiled)
            except Exception as error:  # Whatever is wrong with it, the service goes on.
                self.on_failed_reload()
                message = f"Not reloaded, so the earlier model still serves. {error}"
                print(message, file=sys.stderr, flush=True)
                raise RecPilotError(message) from error
            card = self.current.predictor.card
            print(f"Reloaded: step {card.step} of {card.stage}.", flush=True)
            return self.current

    def _warmed(self, generation: int, in_use: frozenset[Plan]) -> Served:
        """Loads the export, compiles the usual plans and those in use, and checks one answer."""
        predictor, filters = self._load()
        for kind in (filters, filters._replace(lists_only=True)):
            predictor.compile(predictor.plan(kind))
            found = predictor.answer(predictor.new_visitor(kind))
            require(is_sound(found), "The model gives scores that are not numbers.")
        for plan in in_use if predictor.has_head else ():
            predictor.compile(plan)
        predictor.index.check([""], "")  # This indexes the ids' spellings before any request waits.
        return Served(predictor, HistoryReader(predictor.card), filters, generation)
