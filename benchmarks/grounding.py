"""Counts the sentences that pass the grounding check: stored ones, or those that an LLM writes.

With no flags it judges the model-written test sentences, which needs no server.
"""

import asyncio
import collections
import json
import sys
from collections.abc import Sequence

import numpy as np
from report_studies import sentence_sets
from report_studies.setting import inputs, parser_for

from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.cli.llm_flags import llm_of
from recpilot_jax.reports import rendering
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.document import Report
from recpilot_jax.reports.grounding.judging import SentenceVerdict
from recpilot_jax.reports.memory import Memory
from recpilot_jax.storage.files import write_text


def print_stored(part: str) -> None:
    kept, written = collections.Counter(), collections.Counter()
    for own in sentence_sets.judged(part):
        written[own.label, own.language] += 1
        kept[own.label, own.language] += not own.verdict.fault
    print(
        f"The {part} sentences that reach the page:\n| Label | English | Spanish |\n|---|---|---|"
    )
    for label in dict.fromkeys(label for label, _ in written):
        cells = (f"{kept[label, own]} of {written[label, own]}" for own in ("en", "es"))
        print(f"| {label} | {' | '.join(cells)} |")


def print_writing(reports: list[Report], verdicts: list[SentenceVerdict]) -> None:
    def mean(count: str) -> str:
        return f"{np.mean([getattr(report.writing.usage, count) for report in reports]):,.1f}"

    faults = collections.Counter(own.fault.partition(":")[0] for own in verdicts if own.fault)
    kept, by_llm = len(verdicts) - faults.total(), [{p.by for p in r.passages} for r in reports]
    print(f"Reports: {len(reports)}. For each: {mean('calls')} calls, {mean('cached')} cached,")
    print(f"{mean('prompt_tokens')} tokens in, {mean('completion_tokens')} out.")
    print(f"Sentences kept: {kept} of {len(verdicts)}. Dropped for: {dict(faults.most_common())}")
    print(f"Reports wholly from the template: {sum('llm' not in own for own in by_llm)}.")
    print(f"Reports with a failed step: {sum(bool(r.writing.failures) for r in reports)}.")


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    if not (sys.argv[1:] if argv is None else argv):
        print_stored("test")
        return
    flags = parser_for(__doc__, "runs/grounding", 20).parse_args(argv)
    records, fields = inputs(flags)
    memory, verdicts = Memory(flags.work / "memory.sqlite"), list[SentenceVerdict]()
    catalogue = Catalogue(fields, flags.attributes, flags.only_attributes)
    agent = Agent(catalogue, memory, llm_of(flags, memory.cache), observer=verdicts.append)

    async def write() -> list[Report]:
        return [await agent.write(agent.order(record)) for record in records]

    reports = asyncio.run(write())
    for number, report in enumerate(reports):
        write_text(flags.work / f"{number}.html", rendering.as_html(report))
    write_text(flags.work / "sentences.jsonl", "".join(f"{json.dumps(own)}\n" for own in verdicts))
    print_writing(reports, verdicts)


if __name__ == "__main__":
    main()
