"""Dynamic batching, which gathers waiting requests into calls of the compiled batch sizes."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax

from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.queries import CheckedRequest, Query
from recpilot_jax.model.runner import Outputs, ProgramPlan
from recpilot_jax.serving.metrics import Metrics

LEAST_FILL_OF_SESSIONS, LEAST_FILL_OF_LISTS = 7 / 8, 0.7
"""On a CPU, a batch is padded up to a compiled size only if it would be at least this full.

There a row of padding costs as much as a request. On an accelerator it is cheap.
"""
LARGE_CATALOGUE = 2**15
"""From this many items, lists are always padded, as another batch would reread the item table."""


class _Job(NamedTuple):
    predictor: Predictor
    plan: ProgramPlan
    request: CheckedRequest
    result: asyncio.Future[tuple[Query, Outputs]]


def rows_to_take(waiting: int, sizes: Sequence[int], least_fill: float) -> int:
    """Returns how many of the `waiting` requests go into the next batch.

    It takes them all, unless they fill under `least_fill` of a compiled batch size in `sizes` and a
    smaller size can be filled completely.
    """
    holding = min((size for size in sizes if size >= waiting), default=None)
    filled = max((size for size in sizes if size <= waiting), default=None)
    if filled is None or (holding is not None and waiting >= least_fill * holding):
        return waiting
    return filled


class Batcher:
    """Runs waiting requests through the model, one batch at a time.

    There is no batching delay: a batch is whatever arrived while the previous one ran.
    """

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._waiting: list[_Job] = []
        self._arrived = asyncio.Event()
        self._is_on_cpu = jax.default_backend() == "cpu"

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(
        self, predictor: Predictor, plan: ProgramPlan, request: CheckedRequest
    ) -> asyncio.Future[tuple[Query, Outputs]]:
        """Queues one user's request, and returns a future for the model's input and outputs."""
        self._waiting.append(job := _Job(predictor, plan, request, asyncio.Future()))
        self._arrived.set()
        return job.result

    async def run(self) -> None:
        """Runs batches until cancelled, on the event loop. A thread waits for the device."""
        with ThreadPoolExecutor(1, "device") as waiter:
            while await self._arrived.wait():
                while self._waiting:
                    await self._run_batch(self._take(), waiter)
                self._arrived.clear()

    def _take(self) -> list[_Job]:
        """Dequeues the oldest request, with others for the same model and compiled program."""
        first = self._waiting[0]
        alike = [x for x in self._waiting if (x.predictor, x.plan) == first[:2]]
        sizes, least_fill = first.predictor.runner.sizes_of(first.plan), self._least_fill(first)
        taken = alike[: rows_to_take(min(len(alike), sizes[-1]), sizes, least_fill)]
        results = {job.result for job in taken}
        self._waiting = [job for job in self._waiting if job.result not in results]
        return taken

    def _least_fill(self, job: _Job) -> float:
        if not self._is_on_cpu:
            return 0
        if job.plan.sampled_k:
            return LEAST_FILL_OF_SESSIONS
        return LEAST_FILL_OF_LISTS if len(job.predictor.index) < LARGE_CATALOGUE else 0

    async def _run_batch(self, jobs: list[_Job], waiter: ThreadPoolExecutor) -> None:
        predictor, plan, runner = jobs[0].predictor, jobs[0].plan, jobs[0].predictor.runner
        try:
            queries = predictor.queries.from_checked([job.request for job in jobs], plan.length)
            began = time.perf_counter()
            started = runner.start(queries, plan=plan)
            outputs = await asyncio.wrap_future(waiter.submit(runner.finish, started))
        except Exception as error:  # Such as a device out of memory. The next batch may pass.
            for job in jobs:
                if not job.result.cancelled():
                    job.result.set_exception(error)
            return
        self._metrics.histories.inc(len(jobs))
        self._metrics.batches.labels(len(outputs)).observe(time.perf_counter() - began)
        for job, query, row in zip(jobs, queries, outputs, strict=False):
            if not job.result.cancelled():
                job.result.set_result((query, row))
