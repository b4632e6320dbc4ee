"""Runs RecMind's five tasks on any log, and prints the agent's scores and costs with baselines."""

import argparse
import asyncio
import dataclasses
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from research_tasks import cases, scores
from research_tasks.tasks import POLICY, TASKS, Task, View
from studies.tables import table

import recpilot_jax
from recpilot_jax.cli.agent_flags import add_ways_flag, catalogue_of
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.cli.data_flags import (
    add_catalogue_flags,
    add_log_flags,
    layout_of,
    read_options_of,
)
from recpilot_jax.cli.llm_flags import add_llm_flags, llm_of
from recpilot_jax.cli.research_flags import add_research_flags, budget_of, reviews_of
from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.reading.database import Database, connect, literal
from recpilot_jax.errors import require
from recpilot_jax.llm.cache import digest
from recpilot_jax.research.agent import Question, Researcher
from recpilot_jax.research.search import FullText
from recpilot_jax.research.shop import ShopDatabase, read_sources
from recpilot_jax.storage.files import read_json, write_json


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--data", required=True, metavar="LOG")
    add("--tasks", nargs="+", choices=TASKS, help="default: all that the data allows")
    add("--shots", type=int, nargs="+", default=[0, 3], help="solved examples; default: 0 and 3")
    add("--cases", type=int, default=10)
    add("--split", choices=cases.SPLITS, default="test", help="which half of the users")
    add("--seed", type=int, default=0, help="seeds the choice of candidates")
    add("--policy", action="store_true", help="train one on what is left, as a tool and a baseline")
    add("--work", type=Path, default="runs/research", help="keeps each answer, for a rerun")
    add_research_flags(parser, planner="inspiring", steps=4)
    add_log_flags(parser)
    add_catalogue_flags(parser, required=True)
    add_ways_flag(parser)
    add_llm_flags(parser)
    flags = parser.parse_args(argv)
    flags.format = flags.format or "default"
    require(flags.llm_url, "This needs --llm_url and --llm_model.")
    require(flags.cases > 0 and min(flags.shots) >= 0, "--cases or --shots is too small.")
    return flags


def trained_policy(database: Database, work: Path, sessions: str) -> Any:
    if not (log := work / "history.parquet").exists():
        database.execute(f"""COPY (
            SELECT "user", item, {list(ACTIONS)}[action + 1] AS action,
                make_timestamp(time) AS time, session FROM events ORDER BY row
            ) TO {literal(log)}""")
    if not (export := work / "policy/export").exists():
        train = sys.executable, "-m", "recpilot_jax.train", "--gin_file=grpo.gin"
        flags = (
            "--gin_file=models/copy.gin",
            "--data",
            log,
            "--sessions",
            sessions,
            "--run_dir",
            export.parent,
        )
        failed = subprocess.run([*train, *flags], stdout=sys.stderr).returncode
        require(not failed, "The policy could not be trained.")
    return recpilot_jax.load(export)


async def answered(researcher: Researcher, question: Question, work: Path) -> dict[str, Any]:
    llm, policy = researcher.llm.config, bool(researcher.policy)
    setting = [llm.model, llm.options, researcher.planner, vars(researcher.budget), policy]
    asked = [question.text, question.user, question.among, question.examples]
    if not (file := work / "answers" / f"{digest([setting, asked])}.json").exists():
        outcome = await researcher.research(question)
        require(not outcome.usage.failed_calls, outcome.failure or "")
        steps = [step.model_dump() for step in outcome.tree.steps]
        kept = {"question": question.text, "reply": outcome.reply, "partial": outcome.partial}
        write_json(file, kept | dataclasses.asdict(outcome.usage) | {"steps": steps})
    return read_json(file)


async def measured(
    task: Task, views: Sequence[View], researcher: Researcher, shots: Sequence[int], work: Path
) -> dict[str, dict[str, float]]:
    def scored(said: Sequence[Any]) -> dict[str, float]:
        shown = [view.case.candidates for view in views]
        bias = scores.position_bias(shown, said) if task.has_candidates else {}
        return task.score([getattr(view.case, task.truth) for view in views], said) | bias

    async def answer(question: Question) -> dict[str, Any]:
        async with slots:
            return await answered(researcher, question, work)

    slots, rows = asyncio.Semaphore(researcher.llm.config.concurrency), {}
    for name, baseline in task.baselines.items():
        if name != POLICY or researcher.policy:
            rows[name] = scored(list(map(baseline, views)))
    for count in shots:
        found = await asyncio.gather(*(answer(task.question(view, count)) for view in views))
        steps = [step for each in found for step in each["steps"]]
        said = [each["reply"] and each["reply"][task.truth] for each in found]
        rows[f"{researcher.planner}, {count}-shot"] = scored(said) | {
            **{
                name.replace("_", " "): float(np.mean([each[name] for each in found]))
                for name in ("calls", "prompt_tokens", "completion_tokens")
            },
            "failed steps": float(np.mean([step["failed"] for step in steps] or [0])),
            "partial": sum(bool(each["partial"]) for each in found),
            "unanswered": sum(not each["reply"] for each in found),
        }
    return rows


async def run(flags: argparse.Namespace, database: Database) -> dict[str, Any]:
    layout, catalogue, llm = layout_of(flags), catalogue_of(flags), llm_of(flags, lambda: None)
    read_sources(database, flags.data, reviews_of(flags), layout, read_options_of(flags))
    chosen = cases.choose(database, catalogue, flags.split, flags.cases, flags.seed)
    cases.hide(database, chosen)
    left = database.row('SELECT count(*), bit_xor(hash("user", item, time)) FROM events')
    (work := flags.work / digest(left)[:10]).mkdir(parents=True, exist_ok=True)
    policy = trained_policy(database, work, layout.sessions) if flags.policy else None
    shop, results = ShopDatabase(database, catalogue), {}
    assert llm
    researcher = Researcher(
        shop, llm, FullText(shop), flags.planner, budget_of(flags), policy=policy
    )
    for name in flags.tasks or TASKS:
        if any(getattr(case, TASKS[name].truth) is None for case in chosen):
            require(not flags.tasks, f"The {name} task needs a {TASKS[name].truth} for each case.")
            continue
        views = [View(shop, case, policy) for case in chosen]
        results[name] = rows = await measured(TASKS[name], views, researcher, flags.shots, work)
        columns = list(list(rows.values())[-1])
        lines = [
            [method, *(f"{round(row[c], 3):g}" if c in row else "" for c in columns)]
            for method, row in rows.items()
        ]
        print(table([name, *columns], lines), end="\n\n", flush=True)
    return results


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    flags = parse(argv)
    with connect(flags.memory_limit) as database:
        return asyncio.run(run(flags, database))


if __name__ == "__main__":
    main()
