"""Holds the raw facts behind one report, and what the audit has found in it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from report_audit.service import Json, Written
from report_audit.shop import Shop


@dataclass
class Case:
    """A report with its record, and any feedback that the shopper has given."""

    shop: Shop
    record: Json
    written: Written
    bought: Sequence[str] = ()
    viewed: Sequence[str] = ()
    earlier_pick: str = ""
    """The top pick of the report on which the feedback was given."""
    outcome: Json = field(default_factory=dict)
    sentences: int = 0
    findings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        history, report = self.record["history"], self.written.json
        self.events = Counter((event["action"], event["item"]) for event in history)
        self.met = {event["item"] for event in history}
        self.listed = {
            x["item"]: x for x in self.record["candidates"] if x["item"] in self.shop.rows
        }
        self.first = next(iter(self.listed))
        self.pick = report["top_pick"]["item"]
        self.compared = [x for x in self.listed if self.shop.kind(x) == self.shop.kind(self.pick)]
        self.ids = {" ".join(report["items"][x]["title"].split()): x for x in self.listed}

    def expect(self, holds: object, finding: str) -> None:
        if not holds:
            self.findings.append(f"{self.record['user']}: {finding}")

    def column(self, noun: str) -> str:
        """Returns the column that a page's word stands for. It raises KeyError for any other."""
        return self.shop.columns[noun.lower()]
