"""The service's use of the history store: it reads histories, and takes events and erasures."""

import asyncio
import collections
import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from fastapi import HTTPException, Response

from recpilot_jax.errors import require
from recpilot_jax.model.histories import CheckedHistories
from recpilot_jax.model.item_index import as_id
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.serving.bodies import ErasedUser, EventsRequest, StoredEvents
from recpilot_jax.serving.deployment import Deployment
from recpilot_jax.serving.histories.events import from_store, to_store
from recpilot_jax.serving.histories.store import HistoryStore, Write
from recpilot_jax.serving.metrics import Metrics
from recpilot_jax.storage.sqlite import StoreError
from recpilot_jax.web.app import overloaded

EVENTS_A_MINUTE = 6000
"""One service takes at most this many events for one user in a minute of the clock."""
Asked = TypeVar("Asked")
Answer = TypeVar("Answer")


class _Grouped(Generic[Asked, Answer]):
    """Calls the store from a thread, once for all the requests that came during its last call."""

    def __init__(self, call: Callable[[Sequence[Asked]], list[Answer]], most_waiting: int) -> None:
        self._call, self._most_waiting = call, most_waiting
        self._waiting: dict[asyncio.Future[Answer], Asked] = {}
        self._thread = ThreadPoolExecutor(1, "store")
        self._draining: asyncio.Task[None] | None = None

    def __call__(self, asked: Asked) -> asyncio.Future[Answer]:
        if len(self._waiting) >= self._most_waiting:
            raise overloaded(f"The store's queue is full: {self._most_waiting:,} are waiting.")
        self._waiting[answer := asyncio.Future[Answer]()] = asked
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, {}
            call = asyncio.wrap_future(self._thread.submit(self._call, [*group.values()]))
            await asyncio.wait([call])
            for place, answer in enumerate(group):
                if answer.cancelled():
                    continue
                if error := call.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(call.result()[place])


class HistoryRoutes:
    """Serves from a history store. While that is down, its requests get a 503."""

    def __init__(
        self, store: HistoryStore, deployment: Deployment, metrics: Metrics, most_waiting: int
    ) -> None:
        self._store, self._deployment, self._metrics = store, deployment, metrics
        self._read = _Grouped(store.read, most_waiting)
        self._write = _Grouped(store.write, most_waiting)
        self._minute, self._taken, self._is_down = 0, collections.Counter[str](), False

    async def history(self, predictor: Predictor, user: str, now: int | None) -> CheckedHistories:
        """Returns a user's stored events up to `now`, as `predictor` reads them."""
        with self._unavailable_if_down():
            is_local = self._store.backend.is_local
            events = self._store.read([user])[0] if is_local else await self._read(user)
        return from_store(predictor, events, now)

    async def add_events(self, request: EventsRequest) -> Response:
        """Adds events to a user's history, and answers once they are stored. Repeats count once."""
        user = _named(request.user)
        events = to_store(self._deployment.current.predictor, request.events)
        self._require_rate(user, len(events))
        with self._unavailable_if_down():
            written = await self._write(Write("add", user, events))
        self._metrics.stored_events.inc(written.added)
        body = StoredEvents(added=written.added, stored=written.after)
        return Response(body.model_dump_json(), media_type="application/json")

    async def erase(self, user: str) -> ErasedUser:
        """Erases a user's history. A later `serve --data` does not bring it back."""
        with self._unavailable_if_down():
            return ErasedUser(erased=(await self._write(Write("erase", _named(user)))).before)

    def _require_rate(self, user: str, events: int) -> None:
        minute, second = divmod(int(time.time()), 60)
        if minute != self._minute:
            self._minute, self._taken = minute, collections.Counter()
        if self._taken[user] + events > EVENTS_A_MINUTE:
            detail = f"A user may have at most {EVENTS_A_MINUTE:,} events a minute."
            raise overloaded(detail, 60 - second)
        self._taken[user] += events

    @contextlib.contextmanager
    def _unavailable_if_down(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._metrics.store_failures.inc()
            if not self._is_down:
                print(error, file=sys.stderr, flush=True)
            self._is_down = True
            detail = "The history store is down. A request with its own history is still answered."
            raise HTTPException(503, detail, {"Retry-After": "1"}) from error
        self._is_down = False


def _named(user: object) -> str:
    require(bool(own := as_id(user)), "Give the user's id.")
    return own
