"""Model-written sentences, true and false, and the made-up shops that they are about."""

import csv
import io
import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.records.schema import RecordToReport
from recpilot_jax.reports import builtin
from recpilot_jax.reports.case import make_case
from recpilot_jax.reports.decision import Decision, Winner
from recpilot_jax.reports.document import Evidence, Quote
from recpilot_jax.reports.grounding.judging import SentenceVerdict, judge
from recpilot_jax.reports.grounding.sheet import FactSheet, Sentence
from recpilot_jax.reports.language import Language
from recpilot_jax.reports.llm_steps import fact_sheet
from recpilot_jax.reports.scoring import Rubric

FOLDER = Path(__file__).with_name("sentences")
ADMITTED = "watts", "grill"
"""Columns that the sentences' writers saw, and for which a shop would need `--attributes`."""


class Judged(NamedTuple):
    """A test sentence's label (`true`, `invented` or a kind of error) and the check's verdict."""

    label: str
    language: str
    written: dict[str, Any]
    verdict: SentenceVerdict


class _Reviews(NamedTuple):
    rows: list[tuple[str, float, str]]

    def sample(self, item: Item) -> Evidence:
        rows = enumerate(self.rows, 1)
        own = [Quote(review=n, rating=r, text=text) for n, (id, r, text) in rows if id == item.id]
        mean = sum(quote.rating for quote in own) / len(own)
        return Evidence(item=item.id, reviews=len(own), mean_rating=mean, quotes=own)


def sheet_of(shop: dict[str, Any]) -> FactSheet:
    """Builds the fact sheet that a report on all of a shop's items would give its writer."""
    fields = {row.pop("item"): row for row in csv.DictReader(io.StringIO(shop["items"]))}
    listed = [{"item": item, "score": 0} for item in fields]
    record = RecordToReport(version=1, user="", history=[], candidates=listed, trajectories=[])
    ways = {name: "high" for name in ADMITTED if name in fields["1"]}
    case = make_case(record, Catalogue(fields, ways), Language(shop["language"], "EUR"))
    decision = Decision(case, Rubric(), [], builtin.ratings(case), [])
    decision.winners = [Winner(0, "", [], [])]  # The sentences call the first item A.
    return fact_sheet(decision, _Reviews(shop["reviews"]), 8192)


def shops() -> dict[str, dict[str, Any]]:
    return tomllib.loads((FOLDER / "shops.toml").read_text("utf-8"))


def judged(part: str) -> Iterator[Judged]:
    """Runs the grounding check on each sentence of the `test` or the `validation` set."""
    sheets = {name: sheet_of(shop) for name, shop in shops().items()}
    for own in map(json.loads, (FOLDER / f"{part}.jsonl").read_text("utf-8").splitlines()):
        sheet = sheets[own["shop"]]
        (verdict,) = judge(sheet, [Sentence(**own)], sheet.entries[own["under"]].id)
        yield Judged(own["label"], sheet.language.base, own, verdict)
