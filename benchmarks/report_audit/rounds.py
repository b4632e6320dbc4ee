"""Takes each shopper through a report, one piece of feedback and a second report."""

import functools
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx

from report_audit import service
from report_audit.case import Case
from report_audit.page import check_report
from report_audit.sentences import LESSONS, verify
from report_audit.service import Json
from report_audit.shop import Shop


class Tally(NamedTuple):
    """How many reports and sentences an audit checked, and the faults that it found."""

    reports: int
    sentences: int
    findings: list[str]


def audit(records: Sequence[Json], items: Path, format_name: str, every: int = 1) -> Tally:
    """Audits the report of each user's first record. One user in `every` then gives feedback."""
    firsts = {record["user"]: record for record in reversed(records)}
    shop = Shop(items, format_name)
    # The threads keep the service busy while its answers are checked.
    with service.running(items, format_name) as client, ThreadPoolExecutor(3) as pool:
        turns = [None if n % every else n // every for n in range(len(firsts))]
        played = pool.map(functools.partial(play, client, shop), reversed(firsts.values()), turns)
        cases = [case for reports in played for case in reports]
    findings = dict.fromkeys(finding for case in cases for finding in case.findings)
    return Tally(len(cases), sum(case.sentences for case in cases), list(findings))


def play(client: httpx.Client, shop: Shop, record: Json, turn: int | None) -> list[Case]:
    """Returns a shopper's checked report and, unless `turn` is None, the one after feedback."""
    before = Case(shop, record, service.write(client, record))
    check_report(before)
    if turn is None:
        return [before]
    feedback = choose_feedback(before, turn)
    reply = client.post("/v1/feedback", json={"report": before.written.json["id"], **feedback})
    told = {**feedback, "earlier_pick": before.pick, "outcome": reply.raise_for_status().json()}
    after = Case(shop, record, service.write(client, record), **told)
    check_report(after)
    check_feedback(before, after)
    return [before, after]


def choose_feedback(case: Case, turn: int) -> Json:
    """By turns buys the pick, a compared item, an unlisted one or another category, or views."""
    shop, chance, kind = case.shop, random.Random(turn), case.shop.kind(case.pick)
    if turn % 5 == 4:
        return {"viewed": chance.sample(shop.kinds[kind], min(3, len(shop.kinds[kind])))}
    choices = (
        [case.pick],
        [item for item in case.compared if item != case.pick],
        [item for item in shop.kinds[kind] if item not in case.listed],
        [chance.choice(items) for other, items in shop.kinds.items() if other != kind],
    )
    return {"bought": [chance.choice(choices[turn % 5] or list(case.listed))]}


def check_feedback(before: Case, after: Case) -> None:
    """Checks what feedback says was learnt, and that a purchase never lowers the bought item."""
    verify(after, after.outcome["lesson"], LESSONS)
    old, new = ({x["item"]: x["score"] for x in c.written.json["ranking"]} for c in (before, after))
    for item in after.bought:
        if item == before.pick:
            after.expect(after.pick == item, f"the pick {item} was bought, and lost its place")
        elif old.get(item) is not None:
            gain = (new[before.pick] - new[item]) - (old[before.pick] - old[item])
            after.expect(gain < 1e-3, f"the rejected pick gained {gain:.3f} on the bought {item}")
            taught = after.outcome["raised"] or not after.shop.advantages(item, before.pick)
            after.expect(taught, f"{item} was bought with an advantage, and nothing was learnt")
