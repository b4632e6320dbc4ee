"""Has a judge model score reports on the paper's six scales, and compare them blind in pairs.

Each pair is shown in both orders. A win counts only if it holds in both.
"""

import asyncio
import collections
import dataclasses
from collections.abc import Awaitable, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
import pydantic
from report_studies.audit import unsupported
from report_studies.baseline_writers import BASELINES, asking, evidence
from report_studies.setting import inputs, parser_for

from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.cli.llm_flags import llm_of
from recpilot_jax.data.reading.catalogue import Fields
from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import Account, LlmError, Unreachable
from recpilot_jax.records.schema import RecordToReport
from recpilot_jax.reports import rendering
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.memory import Memory
from recpilot_jax.storage.files import write_json

OURS, JUDGE_KEY = "RecPilot", "RECPILOT_JUDGE_API_KEY"
SCALES = {
    "accuracy": "its facts are those of the evidence",
    "coverage": "it covers what this shopper cares about",
    "informativeness": "it gives enough to decide on",
    "clarity": "it is easy to follow",
    "consistency": "its parts agree",
    "novelty": "it shows something that the shopper might have missed",
}
_MEANINGS = "; ".join(f"{scale}: {meaning}" for scale, meaning in SCALES.items())
Scores = pydantic.create_model("Scores", **dict.fromkeys(SCALES, Literal[1, 2, 3, 4, 5]))
Winners = pydantic.create_model("Winners", **dict.fromkeys(SCALES, Literal["A", "B", "tie"]))
Answer = TypeVar("Answer")


async def _unless_invalid(asked: Awaitable[Answer]) -> Answer | None:
    """Awaits a reply, or returns None if it is invalid, so that it never becomes a score."""
    try:
        return await asked
    except Unreachable:
        raise
    except LlmError:
        return None


async def _judged(judge: Llm, task: str, data: str, shape: Any) -> dict[str, Any] | None:
    messages = asking(f"{task} The scales are {_MEANINGS}.", data, shape)
    reply = await _unless_invalid(judge.ask(messages, shape, 200, Account()))
    return reply and reply.model_dump()


async def one_case(
    agent: Agent, judge: Llm, record: RecordToReport, fields: Fields
) -> dict[str, Any]:
    order = agent.order(record)
    report, facts = await agent.write(order), f"Evidence:\n{evidence(order.case)}"
    # The footer and the marks are removed, since they would tell the judge who wrote it.
    texts = {OURS: rendering.as_markdown(report).rpartition("\n---\n")[0].replace("✦", "")}
    for name, write in BASELINES.items():
        if text := await _unless_invalid(write(agent.llm, order.case, Account(record.user))):
            texts[name] = text
    given = {*report.items, *order.case.history.items}
    prose = texts | {OURS: "\n\n".join(p.text for p in report.passages if p.by == "llm")}
    faults = {name: unsupported(text, fields, given, None) for name, text in prose.items()}
    scores, pairs = {}, {}
    for name, text in texts.items():
        task = "Score this shopping report from 1 (poor) to 5 (excellent) on each scale."
        scores[name] = await _judged(judge, task, f"{facts}\n\nReport:\n{text}", Scores)
        if name != OURS:
            task = "Say which of two shopping reports is better on each scale: A, B or tie."
            orders = (texts[OURS], text), (text, texts[OURS])
            shown = [f"{facts}\n\nReport A:\n{a}\n\nReport B:\n{b}" for a, b in orders]
            pairs[name] = [await _judged(judge, task, data, Winners) for data in shown]
    return {"texts": texts, "unsupported": faults, "scores": scores, "pairs": pairs}


def outcome(ours_first: str, ours_second: str) -> str:
    known = {("A", "B"): "won", ("B", "A"): "lost", ("tie", "tie"): "tied"}
    return known.get((ours_first, ours_second), "changed")


def print_tables(cases: list[dict[str, Any]]) -> None:
    def row(*cells: object) -> None:
        print("|", " | ".join(map(str, cells)), "|")

    row("Writer", "Written", "Unsupported items and figures", "Scored", *SCALES)
    row(*["---"] * (4 + len(SCALES)))
    for name in (OURS, *BASELINES):
        faults = [len(case["unsupported"][name]) for case in cases if name in case["texts"]]
        scores = [own for case in cases if (own := case["scores"].get(name))]
        means = (f"{np.mean([s[scale] for s in scores]):.2f}" if scores else "" for scale in SCALES)
        row(name, len(faults), sum(faults), len(scores), *means)
    print(f"\n{OURS} won / lost / tied / the verdict changed with the order:\n")
    row("Against", "Pairs", *SCALES)
    row(*["---"] * (2 + len(SCALES)))
    for name in BASELINES:
        pairs = [pair for case in cases if all(pair := case["pairs"].get(name, [None]))]
        counts = [collections.Counter(outcome(a[s], b[s]) for a, b in pairs) for s in SCALES]
        kinds = "won", "lost", "tied", "changed"
        row(name, len(pairs), *(" / ".join(str(own[kind]) for kind in kinds) for own in counts))


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, "runs/judging", 50)
    parser.add_argument("--judge_url", help=f"default: --llm_url; its key is {JUDGE_KEY}")
    parser.add_argument("--judge_model", help="default: --llm_model")
    flags = parser.parse_args(argv)
    records, fields = inputs(flags)
    memory = Memory(flags.work / "memory.sqlite")
    llm = llm_of(flags, memory.cache)
    config = dataclasses.replace(llm.config, model=flags.judge_model or flags.llm_model)
    if flags.judge_url:
        config = dataclasses.replace(
            config, url=flags.judge_url, options={}, key_variable=JUDGE_KEY
        )
    agent, judge = (
        Agent(Catalogue(fields, flags.attributes, flags.only_attributes), memory, llm),
        Llm(config, memory.cache()),
    )

    async def all_cases() -> list[dict[str, Any]]:
        return await asyncio.gather(*(one_case(agent, judge, r, fields) for r in records))

    cases = asyncio.run(all_cases())
    write_json(flags.work / "cases.json", {"version": 1, "judge": config.model, "cases": cases})
    print(f"Written by {flags.llm_model}. The scores are model-labelled, by {config.model}.\n")
    print_tables(cases)


if __name__ == "__main__":
    main()
