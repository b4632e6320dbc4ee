"""Writes a report for each user in a file of recommendations. A rerun does only what is missing."""

import asyncio
import dataclasses
import sys
from collections.abc import Iterable

from recpilot_jax.errors import RecPilotError
from recpilot_jax.llm.config import Usage
from recpilot_jax.records.schema import RecordToReport
from recpilot_jax.reports import rendering
from recpilot_jax.reports.agent import Agent
from recpilot_jax.storage.files import write_text
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.sqlite import StoreError

MOST_WARNINGS = 20


@dataclasses.dataclass
class BatchWriter:
    """Writes reports into the folder `out`, and keeps the totals for the command's summary."""

    agent: Agent
    out: Location
    written: int = 0
    present: int = 0
    bad_records: int = 0
    not_worth_sending: int = 0
    failures: list[str] = dataclasses.field(default_factory=list)
    """The first error of each report in which a server failed and built-in rules did the step."""
    first_page: Location | None = None
    missing_items: set[str] = dataclasses.field(default_factory=set)
    usage: Usage = dataclasses.field(default_factory=Usage)

    async def run(self, records: Iterable[tuple[str, RecordToReport | str]], workers: int) -> None:
        """Writes a report per recommendation record, `workers` at once, and warns of bad ones."""
        waiting = iter(records)

        async def work() -> None:
            for place, record in waiting:
                try:
                    await self._write(record)
                except StoreError:
                    raise
                except RecPilotError as error:
                    self.bad_records += 1
                    if self.bad_records <= MOST_WARNINGS:
                        print(f"Skipped {place}: {error}", file=sys.stderr)

        await asyncio.gather(*(work() for _ in range(workers)))

    async def _write(self, record: RecordToReport | str) -> None:
        if isinstance(record, str):
            raise RecPilotError(record)
        order = self.agent.order(record)
        if not (report := self.agent.finished(order)):
            report = await self.agent.write(order)
            self.usage.add(report.writing.usage)
        name = report.record  # A digest of the whole record cannot be guessed from a user's id.
        files = {ending: self.out / f"{name}.{ending}" for ending in rendering.FORMATS}
        exist = all(file.exists() for file in files.values())
        if exist and files["json"].read_bytes() == rendering.as_json(report).encode():
            self.present += 1
        else:
            self.agent.memory.note_page(report.user, self.out, name)
            for ending, render in rendering.FORMATS.items():
                write_text(files[ending], render(report))
            self.written += 1
        self.not_worth_sending += not report.worth_sending
        self.first_page = self.first_page or files["html"]
        self.missing_items |= set(report.missing_items)
        self.failures += list(report.writing.failures.values())[:1]
