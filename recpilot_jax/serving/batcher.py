"""Dynamic batching, which gathers waiting requests into calls of the compiled batch sizes."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax

from recpilot_jax.model.queries import Query
from recpilot_jax.model.runner import Outputs, ProgramPlan, Runner
from recpilot_jax.serving.metrics import Metrics

LEAST_FILL_ON_CPU = 7 / 8
"""On a CPU, a batch is padded up to a compiled size only if it would be at least this full.

On a CPU, sampling a row of padding costs as much as sampling a request. Padding is cheap if no
sessions are sampled, since the rows share one pass over the item table, and on an accelerator.
"""


class _Job(NamedTuple):
    runner: Runner
    plan: ProgramPlan
    query: Query
    result: asyncio.Future[Outputs]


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
        self._least_fill = LEAST_FILL_ON_CPU if jax.default_backend() == "cpu" else 0

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, runner: Runner, plan: ProgramPlan, query: Query) -> asyncio.Future[Outputs]:
        """Queues one user's input for batching, and returns a future for that user's outputs."""
        self._waiting.append(job := _Job(runner, plan, query, asyncio.Future()))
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
        alike = [x for x in self._waiting if x.runner is first.runner and x.plan == first.plan]
        sizes = first.runner.sizes
        least_fill = self._least_fill if first.plan.sampled_k else 0
        taken = alike[: rows_to_take(min(len(alike), sizes[-1]), sizes, least_fill)]
        results = {job.result for job in taken}
        self._waiting = [job for job in self._waiting if job.result not in results]
        return taken

    async def _run_batch(self, jobs: list[_Job], waiter: ThreadPoolExecutor) -> None:
        runner, began = jobs[0].runner, time.perf_counter()
        try:
            started = runner.start([job.query for job in jobs], plan=jobs[0].plan)
            outputs = await asyncio.wrap_future(waiter.submit(runner.finish, started))
        except Exception as error:  # Such as a device out of memory. The next batch may pass.
            for job in jobs:
                if not job.result.cancelled():
                    job.result.set_exception(error)
            return
        self._metrics.histories.inc(len(jobs))
        self._metrics.batches.labels(len(outputs)).observe(time.perf_counter() - began)
        for job, row in zip(jobs, outputs, strict=False):
            if not job.result.cancelled():
                job.result.set_result(row)
