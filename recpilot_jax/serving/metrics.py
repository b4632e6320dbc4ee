"""The recommendation service's Prometheus metrics."""

import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """The service's counters, histograms and gauges, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"recpilot_{name}", about, labels, registry=registry)

        def timer(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(f"recpilot_{name}", about, labels, registry=registry, buckets=_SECONDS)

        self.requests = timer("request_seconds", "Latency, errors included.", "route", "status")
        self._batches = timer("batch_seconds", "Model time, by compiled batch size.", "rows")
        self._histories = counter("histories", "Histories answered.")
        self.unknown_listed = counter("unknown_listed_items", "Ids in lists that the model lacks.")
        self.reports = counter("reports", "Records offered to the report service.", "taken")
        self.unlogged = counter("shown_log_failures", "Answers missing from the shown log.")
        self.failed_reloads = counter("failed_reloads", "Reloads that failed.")
        self.events = self._share("history_events", "unknown", "Events", "on an unknown item")
        self.answers = self._share("answers", "empty", "Lists answered", "with no item")

    def _share(self, name: str, kind: str, about: str, of_kind: str) -> Callable[[int, int], None]:
        """Registers counters for a total and for a part of it, and a gauge of their ratio.

        The returned function adds to the two counters.
        """
        totals, registry = [0, 0], self.registry
        counters = (
            Counter(f"recpilot_{name}", f"{about}.", registry=registry),
            Counter(f"recpilot_{kind}_{name}", f"{about} {of_kind}.", registry=registry),
        )
        about_share = f"{about} {of_kind}, as a share of all since the start."
        self.watch(f"{kind}_{name}_share", about_share, lambda: totals[1] / max(totals[0], 1))

        def count(*added: int) -> None:
            for place, number in enumerate(added):
                totals[place] += number
                counters[place].inc(number)

        return count

    def watch(self, name: str, about: str, value: Callable[[], float]) -> None:
        """Registers a gauge that calls `value` at each scrape."""
        Gauge(f"recpilot_{name}", about, registry=self.registry).set_function(value)

    def batch_ran(self, histories: int, rows: int, seconds: float) -> None:
        self._histories.inc(histories)
        self._batches.labels(rows).observe(seconds)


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
                route = scope["path"] if scope["path"] in self._routes else "other"
                self._metrics.requests.labels(route, status).observe(time.perf_counter() - began)
