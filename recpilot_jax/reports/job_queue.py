"""The report service's bounded queue of reports to write, and its tasks that process feedback."""

import asyncio
import dataclasses
import functools
import logging
from collections.abc import Iterable
from typing import Any, Literal

from recpilot_jax.llm.config import Usage
from recpilot_jax.reports import evolution
from recpilot_jax.reports.agent import Agent, ReportRequest
from recpilot_jax.reports.memory import Outcome

Status = Literal["queued", "writing", "ready", "failed"]


@dataclasses.dataclass
class ReportJob:
    order: ReportRequest
    status: Status = "queued"
    task: "asyncio.Task[None] | None" = None


class JobQueue:
    """Writes `writers` reports at once in the background, while `most_waiting` more may wait."""

    def __init__(self, agent: Agent, writers: int, most_waiting: int) -> None:
        self._agent, self._slots = agent, asyncio.Semaphore(writers)
        self._most_jobs = writers + most_waiting
        self.jobs: dict[str, ReportJob] = {}
        self.failed: dict[str, ReportJob] = {}
        self.written, self.fell_back, self.usage = 0, 0, Usage()
        self._lessons: dict[asyncio.Task[Outcome], str] = {}

    @functools.cached_property
    def _stopping(self) -> asyncio.Future[None]:
        return asyncio.Future()  # It is created on first use, inside the service's event loop.

    def accept(self, order: ReportRequest) -> ReportJob | None:
        """Returns a report's job, which is queued if it is new, or None if the queue is full."""
        if order.id not in self.jobs and len(self.jobs) < self._most_jobs:
            self.failed.pop(order.id, None)
            job = self.jobs[order.id] = ReportJob(order)
            job.task = asyncio.create_task(self._do(job))
            job.task.add_done_callback(lambda _: self.jobs.pop(order.id))
        return self.jobs.get(order.id)

    async def wait_for(self, id: str, seconds: float) -> None:
        """Waits until the report `id` is written, `seconds` pass, or the service begins to stop."""
        if (job := self.jobs.get(id)) and job.task and seconds:
            ends = [job.task, self._stopping]
            await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)

    async def learn(self, feedback: evolution.Feedback) -> Outcome | None:
        """Learns from feedback. Returns None if the user is deleted or the service stops first."""
        user, _ = await asyncio.to_thread(evolution.subject, self._agent.memory, feedback)
        self._lessons[task := asyncio.create_task(evolution.learn(self._agent, feedback))] = user
        task.add_done_callback(self._lessons.pop)
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    def stop_waiting(self) -> None:
        """Ends every HTTP request that is waiting for the LLM, so that the service can stop."""
        self._stopping.cancel()
        for lesson in self._lessons:
            lesson.cancel()

    async def drop(self, user: str) -> None:
        """Cancels a user's pending reports and feedback, so none is stored after their deletion."""
        tasks = [job.task for job in self.jobs.values() if job.order.case.record.user == user]
        await _cancel([*tasks, *(task for task, whose in self._lessons.items() if whose == user)])
        self.failed = {i: j for i, j in self.failed.items() if j.order.case.record.user != user}

    async def close(self) -> None:
        """Finishes queued reports without the LLM, so that every id given out has a report."""
        jobs = list(self.jobs.values())
        await _cancel(job.task for job in jobs)
        for job in jobs:
            if not self._agent.memory.report(job.order.id):
                await self._agent.write(job.order, failure="The service was stopped.")

    async def _do(self, job: ReportJob) -> None:
        async with self._slots:
            job.status = "writing"
            try:
                writing = (await self._agent.write(job.order)).writing
                self.written += 1
                self.fell_back += bool(writing.failures)
                self.usage.add(writing.usage)
            except Exception as error:  # A full disk, say. The service goes on.
                logging.getLogger(__name__).error("Report %s failed: %r", job.order.id, error)
                job.status, self.failed[job.order.id] = "failed", job
                if len(self.failed) > self._most_jobs:
                    del self.failed[next(iter(self.failed))]


async def _cancel(tasks: Iterable[asyncio.Task[Any] | None]) -> None:
    if cancelled := [task for task in tasks if task and task.cancel()]:
        await asyncio.wait(cancelled)
