"""The study in which LLM shoppers judge the same items as a plain list and as a buying report."""

import numpy as np

from recpilot_jax.errors import require
from recpilot_jax.records.schema import RecordToReport
from recpilot_jax.reports import rendering
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.memory import Memory
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import Bars, Findings, ResultTable, effect
from recpilot_jax.simulation.shoppers import prompts
from recpilot_jax.simulation.studies import measures

CANDIDATES, WAYS = 10, ("list", "report")
MEASURES = ("helpfulness", "chose", "chose_their_own")


def study(context: StudyContext) -> Findings:
    world, player = context.world, context.player
    require(bool(player), "The report study needs an LLM to read the reports: give --llm_url.")
    assert player and world.catalogue
    asked = measures.requests(context, CANDIDATES, context.history, context.history)
    records = context.policy.records(asked)
    agent = Agent(world.catalogue, Memory(context.out / "memories/reports.sqlite"), player.llm)
    scores = np.full((len(WAYS), len(MEASURES), len(records)), np.nan)

    async def decide(row: int) -> bool:
        order = agent.order(RecordToReport(**records[row]))
        report = await agent.write(order)
        player.costs.usage.add(report.writing.usage)
        items = [world.item_numbers[item.id] for item in order.case.candidates]
        plain = "\n".join(f"{n}. {world.describe(item)}" for n, item in enumerate(items, 1))
        titles = "\n".join(f"{n}. {item.title}" for n, item in enumerate(order.case.candidates, 1))
        written = rendering.as_markdown(report).rpartition("\n---\n")[0].replace("✦", "")
        for way, shown in enumerate((plain, f"{written}\nThe items:\n{titles}")):
            schema = prompts.decision(len(items))
            if reply := await player.ask(row, prompts.DECIDE, {"shown": shown}, schema):
                own = world.pairs.of(context.members[row]).item
                is_own = reply.choice > 0 and items[reply.choice - 1] in own
                scores[way, :, row] = reply.score, reply.choice > 0, is_own
        return bool(report.writing.failures)

    context.say("Writing and reading the reports.")
    listed = [
        row
        for row, record in enumerate(records)
        if world.catalogue.items(c["item"] for c in record["candidates"])
    ]
    fell_back = sum(player.each(listed, decide).values())
    found = {way: dict(zip(MEASURES, scores[n], strict=True)) for n, way in enumerate(WAYS)}
    rows = {way: measures.estimates(own) for way, own in found.items()}
    gain = measures.estimates(found["report"], found["list"])
    note = (
        "Helpfulness is from 1 to 10. Chose their own is the share who chose an item that the real "
        f"user interacted with. Reports in which an LLM step failed: {fell_back}."
    )
    return Findings(
        "Does a report help a shopper more than a list?",
        [effect("A report", "helpfulness, from 1 to 10", gain["helpfulness"])],
        "Each shopper decides twice among the policy's candidates, with no memory of the other "
        "time.",
        {"shown": rows, "report_less_list": gain, "reports_with_a_failed_step": fell_back},
        [ResultTable("Means", note, rows | {"gain from a report": gain})],
        [
            Bars(name.replace("_", " ").capitalize(), "", {way: rows[way][name] for way in WAYS})
            for name in MEASURES
        ],
        ["One LLM writes the reports and reads them, and may favour its own words."],
    )
