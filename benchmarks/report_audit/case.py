"""Holds the raw facts behind one report, and what the audit has found in it."""

import itertools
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
        self.pick, rows = report["top_pick"]["item"], {x["item"]: x for x in report["ranking"]}
        self.listed = {item: own for item, own in self.listed.items() if item in rows}
        self.compared = [x for x in self.listed if rows[x]["score"] is not None]
        self.ids = {" ".join(report["items"][x]["title"].split()): x for x in self.listed}
        self.owned = [event["item"] for event in history if event["action"] == "purchase"]
        since = itertools.takewhile(lambda event: event["action"] != "purchase", reversed(history))
        self.looks = [(event["action"], event["item"]) for event in since][:30]
        """What the shopper has done since their last purchase."""

    def days_bought(self, item: str) -> list[int]:
        own = (x for x in self.record["history"] if (x["action"], x["item"]) == ("purchase", item))
        return sorted({int(event["time"] // 86_400) for event in own})

    def rivals(self, item: str) -> list[str]:
        """Lists the compared items that beat an item outright, in more than a lone price."""
        shop = self.shop
        known = [x for x in shop.layout.qualities if shop.lead(item, item, x) is not None]
        leads = {x: [shop.lead(x, item, column) for column in known] for x in self.compared}
        is_specified = known not in ([], ["price"])
        return [
            x
            for x, own in leads.items()
            if is_specified and None not in own and min(own) >= 0 < max(own)
        ]

    def expect(self, holds: object, finding: str) -> None:
        if not holds:
            self.findings.append(f"{self.record['user']}: {finding}")

    def column(self, noun: str) -> str:
        """Returns the column that a page's word stands for. It raises KeyError for any other."""
        return self.shop.columns[noun.lower()]
