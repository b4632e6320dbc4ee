"""Writes a report's files for each record of a file. A rerun does only what is missing."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable

from recpilot_jax.errors import RecPilotError
from recpilot_jax.llm.config import Usage
from recpilot_jax.records.schema import RecordToReport
from recpilot_jax.reports import rendering
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.document import Report
from recpilot_jax.storage.files import write_text
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.sqlite import StoreError


@dataclasses.dataclass
class Tally:
    """The totals of one batch, for the command's summary."""

    written: int = 0
    present: int = 0
    bad_records: int = 0
    fell_back: int = 0
    """The number of reports in which a server failed and built-in code did its step."""
    first_failure: str | None = None
    first_page: Location | None = None
    missing_items: set[str] = dataclasses.field(default_factory=set)
    usage: Usage = dataclasses.field(default_factory=Usage)


class Batch:
    """Writes reports into the folder `out`, and passes each bad record's error to `warn`."""

    def __init__(self, agent: Agent, out: Location, warn: Callable[[str], None]) -> None:
        self._agent, self._out, self._warn, self.tally = agent, out, warn, Tally()

    async def run(self, records: Iterable[tuple[str, RecordToReport | str]], workers: int) -> None:
        """Reports on the output of `read_records`, with `workers` reports under way at once."""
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

    async def _report_on(self, record: RecordToReport) -> None:
        tally, order = self.tally, self._agent.order(record)
        if not (report := self._agent.finished(order)):
            report = await self._agent.write(order)
            tally.usage.add(report.writing.usage)
        name = report.record  # The digest of the whole record cannot be told from a user's id.
        files = {self._out / f"{name}.{end}": render for end, render in rendering.FORMATS.items()}
        *_, last = files
        if all(file.exists() for file in files) and last.read_bytes() == _bytes(report):
            tally.present += 1
        else:
            self._agent.memory.note_page(report.user, self._out, name)
            for file, render in files.items():
                write_text(file, render(report))
            tally.written += 1
        tally.first_page = tally.first_page or next(iter(files))
        tally.missing_items |= set(report.missing_items)
        if failures := list(report.writing.failures.values()):
            tally.fell_back += 1
            tally.first_failure = tally.first_failure or failures[0]


def _bytes(report: Report) -> bytes:
    return rendering.as_json(report).encode()
