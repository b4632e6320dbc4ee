"""Holds the exported model that is being served, and replaces it without downtime."""

import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.runner import ProgramPlan, is_finite
from recpilot_jax.storage.buckets import explained


class ServedModel(NamedTuple):
    """One loaded version of the served model. A request uses one, as item indices may differ."""

    predictor: Predictor
    filters: ResolvedFilters
    """The item filters that apply to every request, from the `serve` command's flags."""
    generation: int
    """A count of the service's model loads up to this one: 1 at the start, plus 1 per reload."""


class Deployment:
    """Holds the model that is being served. `load` reads it, at the start and for each reload."""

    def __init__(self, load: Callable[[], tuple[Predictor, ResolvedFilters]]) -> None:
        self._load, self._lock = load, threading.Lock()
        self.current = self._warmed(1, frozenset())
        self.on_failed_reload: Callable[[], None] = lambda: None

    @property
    def is_reloading(self) -> bool:
        return self._lock.locked()

    def reload(self) -> ServedModel:
        """Reloads the model. The old one serves until the new one has passed a trial request."""
        with self._lock:
            try:
                with explained():
                    old = self.current
                    self.current = self._warmed(old.generation + 1, old.predictor.runner.compiled)
            except Exception as error:  # Whatever is wrong with it, the service goes on.
                self.on_failed_reload()
                message = f"Not reloaded, so the earlier model still serves. {error}"
                print(message, file=sys.stderr, flush=True)
                raise RecPilotError(message) from error
            card = self.current.predictor.card
            print(f"Reloaded: step {card.step} of {card.stage}.", flush=True)
            return self.current

    def _warmed(self, generation: int, in_use: frozenset[ProgramPlan]) -> ServedModel:
        """Loads the model, compiles its usual programs and those `in_use`, and tries a request."""
        predictor, filters = self._load()
        runner = predictor.runner
        for kind in (filters, filters._replace(lists_only=True)):
            runner.compile(runner.plan(kind))
            outputs = runner.run(predictor.queries.new_visitor(kind))
            require(is_finite(outputs), "The model gives scores that are not numbers.")
        for plan in in_use if runner.has_head else ():
            runner.compile(plan._replace(sampled_k=plan.sampled_k * runner.samples))
        predictor.index.check([""], "")  # This indexes the ids' spellings before any request waits.
        return ServedModel(predictor, filters, generation)
