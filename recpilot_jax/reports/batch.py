"""A report for each record of a file. A rerun does only what is missing."""

import asyncio
import dataclasses
import re
from collections.abc import Callable, Iterable

from recpilot_jax.errors import RecPilotError
from recpilot_jax.llm.config import Usage
from recpilot_jax.records.schema import Record
from recpilot_jax.reports import rendering
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.document import Report
from recpilot_jax.storage.files import write_text
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.sqlite import StoreError


@dataclasses.dataclass
class Tally:
    written: int = 0
    present: int = 0
    bad_records: int = 0
    fell_back: int = 0
    """Reports at a step of which a server failed."""
    first_failure: str | None = None
    first_page: Location | None = None
    missing_items: set[str] = dataclasses.field(default_factory=set)
    usage: Usage = dataclasses.field(default_factory=Usage)


class Batch:
    def __init__(self, agent: Agent, out: Location, warn: Callable[[str], None]) -> None:
        self._agent, self._out, self._warn, self.tally = agent, out, warn, Tally()

    async def run(self, records: Iterable[tuple[str, Record | str]], workers: int) -> None:
        waiting = iter(records)

        async def work() -> None:
            for place, record in waiting:
                try:
                    if isinstance(record, str):
                        raise RecPilotError(record)
                    await self._report_on(record)
                except StoreError:
                    raise
                except RecPilotError as error:
                    self.tally.bad_records += 1
                    self._warn(f"{place}: {error}")

        await asyncio.gather(*(work() for _ in range(workers)))

    async def _report_on(self, record: Record) -> None:
        tally, order = self.tally, self._agent.order(record)
        if not (report := self._agent.finished(order)):
            report = await self._agent.write(order)
            tally.usage.add(report.writing.usage)
        name = _file_name(report)
        files = {self._out / f"{name}.{ending}": form for ending, form in rendering.FORMS.items()}
        *_, last = files
        if all(file.exists() for file in files) and last.read_bytes() == _bytes(report):
            tally.present += 1
        else:
            for file, form in files.items():
                write_text(file, form(report))
            tally.written += 1
        tally.first_page = tally.first_page or next(iter(files))
        tally.missing_items |= set(report.missing_items)
        if failures := list(report.writing.failures.values()):
            tally.fell_back += 1
            tally.first_failure = tally.first_failure or failures[0]


def _bytes(report: Report) -> bytes:
    return rendering.as_json(report).encode()


def _file_name(report: Report) -> str:
    """The digest keeps apart users whose names differ only in what a file's name cannot hold."""
    user = re.sub(r"[^A-Za-z0-9_-]+", "_", report.user).strip("_-")[:60]
    return f"{user or 'shopper'}-{report.record[:10]}"
