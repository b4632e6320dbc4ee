"""Has an LLM write reports, and counts tokens, sentences kept, and planted errors caught."""

import asyncio
import collections
import json
from collections.abc import Sequence

import numpy as np
from report_studies import planting
from report_studies.audit import unsupported
from report_studies.setting import inputs, parser_for

from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.cli.llm_flags import llm_of
from recpilot_jax.data.reading.catalogue import Fields
from recpilot_jax.records.schema import Record
from recpilot_jax.reports import builtin, rendering
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.document import Report
from recpilot_jax.reports.grounding import Grounding, Verdict
from recpilot_jax.reports.memory import Memory
from recpilot_jax.storage.files import write_text

Judged = list[tuple[Case, int | None, Verdict]]


def audit(report: Report, fields: Fields) -> list[str]:
    picks = [None, report.top_pick.item, *(aspect.best.item for aspect in report.aspects)]
    passages = zip(report.passages, picks, strict=True)
    texts = [(prose.text, pick) for prose, pick in passages if prose.by == "llm"]
    return [
        found for text, pick in texts for found in unsupported(text, fields, report.items, pick)
    ]


def print_writing(reports: list[Report], judged: Judged, fields: Fields) -> None:
    def mean(count: str) -> str:
        return f"{np.mean([getattr(report.writing.usage, count) for report in reports]):,.1f}"

    by_llm = [[prose.by == "llm" for prose in report.passages] for report in reports]
    kept, written = (
        sum(getattr(r.writing, n) for r in reports) for n in ("sentences_kept", "sentences")
    )
    faults = collections.Counter(v.fault.partition(":")[0] for _, _, v in judged if v.fault)
    print(
        f"Reports: {len(reports)}. For each: {mean('calls')} calls, {mean('cached')} cached,",
        end="",
    )
    print(f" {mean('prompt_tokens')} tokens in, {mean('completion_tokens')} out.")
    print(f"Sentences kept: {kept} of {written}. Dropped for: {dict(faults.most_common())}")
    print(f"Reports with a passage from the template: {sum(not all(own) for own in by_llm)}.")
    print(f"Reports wholly from the template: {sum(not any(own) for own in by_llm)}.")
    print(f"Reports with a failed step: {sum(bool(r.writing.failures) for r in reports)}.")
    found = [fault for report in reports for fault in audit(report, fields)]
    print(f"Unsupported items and figures on the pages: {len(found)}", *found)


def print_planted(judged: Judged, count: int) -> None:
    kept = [(c, pick, v.sentence) for c, pick, v in judged if pick is not None and not v.fault]
    for change in planting.CHANGES:
        planted = planting.plant(kept, change, count // len(planting.CHANGES))
        missed = [
            sentence
            for case, pick, sentence in planted
            if not all(
                v.fault for v in Grounding(case, builtin.ratings(case)).judge(sentence, pick)
            )
        ]
        name = change.__name__.replace("_", " ")
        print(f"Planted, {name}: caught {len(planted) - len(missed)} of {len(planted)}.", *missed)


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, "runs/grounding", 20)
    parser.add_argument("--planted", type=int, default=50)
    flags = parser.parse_args(argv)
    records, fields = inputs(flags)
    memory, judged = Memory(flags.work / "memory.sqlite"), Judged()
    agent = Agent(
        Catalogue(fields, flags.attributes),
        memory,
        llm_of(flags, memory.cache),
        observer=lambda *seen: judged.append(seen),
    )

    async def write(records: list[Record]) -> list[Report]:
        return [await agent.write(agent.order(record)) for record in records]

    reports = asyncio.run(write(records))
    for number, report in enumerate(reports):
        write_text(flags.work / f"{number}.html", rendering.as_html(report))
    lines = (json.dumps([case.record.user, pick, *verdict]) for case, pick, verdict in judged)
    write_text(flags.work / "sentences.jsonl", "\n".join(lines) + "\n")
    print_writing(reports, judged, fields)
    print_planted(judged, flags.planted)


if __name__ == "__main__":
    main()
