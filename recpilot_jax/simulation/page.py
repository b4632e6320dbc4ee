"""Writes a study's `results.json`, its `index.html`, and the recommenders' training log."""

import dataclasses

from recpilot_jax.evaluation.metrics import FEWEST_USERS
from recpilot_jax.pages import charts
from recpilot_jax.pages.templates import render
from recpilot_jax.simulation.context import VERSION, StudyContext
from recpilot_jax.simulation.findings import Findings, figure
from recpilot_jax.simulation.shoppers import fast, shop
from recpilot_jax.simulation.world import Part
from recpilot_jax.storage.files import write_json, write_text

HEADINGS = {
    "returns": "Times back",
    "basket": "Items bought",
    "recall@20": "Real Recall@20",
    "ndcg@10": "Real NDCG@10",
    "mae": "Mean error",
    "rmse": "RMSE",
}
"""Column headings for the keys of `results.json` that are unclear as they are."""
_FEW = f"With under {FEWEST_USERS} users, the intervals are rough."
_SHARED_PAST = (
    "These shoppers recall their whole past, half of which the recommenders learn from. That "
    "favours a recommender that lists earlier purchases."
)


def write_findings(context: StudyContext, study: str, findings: Findings) -> Findings:
    """Writes a study's HTML and JSON. The findings returned have no verdict if test data leaked."""
    if leak := _leak(context):
        findings = findings._replace(finding=["This study gives no verdict.", leak])
    run = {
        "version": VERSION,
        "study": study,
        "data": context.source,
        "made_up_data": context.world.is_made_up,
        "seed": context.world.seed,
        "split": "time" if context.world.by_time else "random",
        "users": (users := len(context.members)),
        "shopper": "llm" if context.player else "shop" if context.is_shop else "fast",
        "assumed": () if context.player else shop.ASSUMED if context.is_shop else fast.ASSUMED,
        "llm": context.player
        and {"model": context.player.llm.config.model, "lost_visits": context.lost_visits}
        | dataclasses.asdict(context.player.costs),
        "model": context.model and str(context.model),
        "leak": leak,
        "logs": [f"logs/{stem}.parquet" for stem in context.logs],
        "finding": findings.finding,
    }
    page = render(
        "simulation/study.html.jinja",
        run=run,
        found=findings,
        trust=[*findings.caveats, *_basis(context, study), *[_FEW] * (users < FEWEST_USERS)],
        split=_split(context),
        plots=[(type(plot).__name__, plot) for plot in findings.plots if plot],
        heading=lambda key: HEADINGS.get(key, key.replace("_", " ").capitalize()),
        figure=figure,
        frame=charts,
    )
    # results.json is written first: `simulate` overwrites the other files only if it is there.
    write_json(context.out / "results.json", run | findings.results)
    context.write_log(context.out / "history.parquet", context.history)
    write_text(context.out / "index.html", page)
    return findings


def _leak(context: StudyContext) -> str | None:
    """Returns a warning if the exported model may have trained on data hidden from recommenders."""
    if "policy" not in vars(context):
        return None
    world, parts = context.world, context.world.parts
    remedy = "Train it on history.parquet, made with this seed, split and shopper."
    learnt = context.policy.share_learnt(world, parts[Part.SHOPPER].plus(parts[Part.TEST]))
    if learnt is None:
        return (
            f"The policy may have seen the shoppers' own data, which inflates its scores. {remedy} "
            "Only an export in its run folder can be checked."
        )
    seen = f"The policy was trained on {learnt:.0%} of the purchases hidden from recommenders"
    return f"{seen}, so its figures are too high. {remedy}" if learnt > 0.02 else None


def _basis(context: StudyContext, study: str) -> list[str]:
    """Returns sentences for a study's page that say how its simulated shoppers were made."""
    if context.player:
        model = context.player.llm.config.model
        return [
            f"An LLM ({model}) played the shoppers, so every figure is model-labelled. The "
            "fidelity study says whether it knows their tastes.",
            *filter(None, [context.player.view.tally.note]),
        ]
    if not (price_list := context.world.price_list):
        return ["What shoppers want and how they rate are fitted to the log."]
    prices = "No prices were found, so spend counts items."
    if price_list.source:
        prices = f"Prices are from the {price_list.source}, and an item with none has the median."
    return [
        "Baskets, buying again, the length of a visit and coming back are fitted to the log, where "
        f"a visit is one user's day. {prices}",
        *[_SHARED_PAST] * (study != "retention"),
    ]


def _split(context: StudyContext) -> str:
    unit = "visits" if context.is_shop else "items"
    held = f"A random fifth of each user's {unit} is"
    if context.world.by_time:
        held = "The log's last days are" if context.is_shop else "Each user's latest fifth is"
    rest = f"Recommenders get half of the other {unit}."
    return f"{held} held out, half to validate and half to test. {rest}"
