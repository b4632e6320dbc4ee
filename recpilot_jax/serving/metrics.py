"""The recommendation service's Prometheus metrics."""

import functools
import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """The recommendation service's Prometheus metrics, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"recpilot_{name}", about, labels, registry=registry)

        def timer(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(f"recpilot_{name}", about, labels, registry=registry, buckets=_SECONDS)

        self.requests = timer("request_seconds", "Latency, errors included.", "route", "status")
        self.batches = timer("batch_seconds", "Model time, by compiled batch size.", "rows")
        self.histories = counter("histories", "Histories answered.")
        self.unknown_listed = counter("unknown_listed_items", "Ids in lists that the model lacks.")
        self.reports = counter("reports", "Records offered to the report service.", "taken")
        self.unlogged = counter("shown_log_failures", "Answers missing from the shown log.")
        self.failed_reloads = counter("failed_reloads", "Reloads that failed.")
        self.stored_events = counter("stored_events", "Events added to the history store.")
        self.store_failures = counter("store_failures", "Requests that found the store down.")
        self.events = counter("history_events", "Events.")
        self.unknown_events = counter("unknown_history_events", "Events on an unknown item.")
        self.answers = counter("answers", "Lists answered.")
        self.empty_answers = counter("empty_answers", "Lists answered with no item.")
        for name, part, total in (
            ("unknown_history_events", self.unknown_events, self.events),
            ("empty_answers", self.empty_answers, self.answers),
        ):
            about = f"The counter {name}, as a share of all since the start."
            self.watch(f"{name}_share", about, functools.partial(_share, part, total))

    def watch(self, name: str, about: str, value: Callable[[], float]) -> None:
        """Registers a gauge that calls `value` at each scrape."""
        Gauge(f"recpilot_{name}", about, registry=self.registry).set_function(value)


def _share(*counters: Counter) -> float:
    part, total = (next(iter(counter.collect())).samples[0].value for counter in counters)
    return part / max(total, 1)


class RequestTimer:
    """ASGI middleware that times each request, by route and status.

    Unknown paths share one label, so that callers cannot create new labels.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: frozenset[str]) -> None:
        self._app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            if scope["type"] == "http":
                path = getattr(scope.get("route"), "path_format", scope["path"])
                route = path if path in self._routes else "other"
                self._metrics.requests.labels(route, status).observe(time.perf_counter() - began)
