"""Checks each part of a report's page, and fails on any text that no check covers."""

import itertools
import json
import re
from xml.etree.ElementTree import Element

from report_audit.case import Case
from report_audit.claims import is_best, quality
from report_audit.markup import Page
from report_audit.sentences import DROPPED, LESSONS, NOTES, OPENINGS, REASONS, TRADE_OFFS, verify
from report_audit.shop import amount


def check_report(case: Case) -> None:
    """Checks a report, and adds each fault to `case.findings`."""
    page, shop = Page(case.written.html), case.shop
    raw = re.findall(r"\S*(?:\||&#?\w+;|<\w|\d\.\d{4})\S*", page.text)
    case.expect(not raw, f"raw text: {raw}")
    dump = json.dumps([case.written.json, case.outcome])
    leaked = [column for column in shop.internal if f'"{column}"' in dump]
    case.expect(not leaked, f"internal columns in the JSON: {leaked}")
    case.expect(len(case.ids) == len(case.listed), "two items have one name")
    for name, item in case.ids.items():
        case.expect(shop.is_named(item, name), f"{item} is misnamed: {name}")
    for check in (_opening, _cards, _table, _path, _rows, _markdown, _advice):
        try:
            check(case, page)
        except (LookupError, ValueError) as error:
            case.expect(False, f"unknown word or shape in the {check.__name__[1:]}: {error!r}")
    for text in page.read(page.root, ".//section/p"):
        verify(case, text, LESSONS)
    for text in page.read(page.root, ".//h2") + page.read(page.root, ".//p"):
        verify(case, text, NOTES)
    case.expect(not page.unread(), f"unknown text: {page.unread()}")


def _value(case: Case, item: str, column: str, shown: str) -> None:
    case.expect(case.shop.shows(item, column, shown), f"wrong {column} of {item}: {shown}")


def _opening(case: Case, page: Page) -> None:
    (title,) = page.read(page.root, "head/title")
    case.expect(case.ids[title.removeprefix("Our pick for you: ")] == case.pick, f"false: {title}")
    for text in page.read(page.root, "body/header/*"):
        verify(case, text, OPENINGS)


def _cards(case: Case, page: Page) -> None:
    cards = [x for x in page.root.iter("section") if x.find("p[@class='label']") is not None]
    items = [_card(case, page, card) for card in cards]
    case.expect(items[0] == case.pick, "the first card is not the pick's")
    case.expect(len(set(items)) == len(items), "an item has two cards")
    text = " ".join(text for card in cards for text in card.itertext())
    explained = case.pick == case.compared[0] or re.search("We put it ahead|We do not sugg", text)
    case.expect(explained, "the pick is not the list's first, and the page does not say why")
    praised = set(re.findall(r"shares the brand (.+?) with|has the brand (.+?), which", text))
    case.expect(len({a or b for a, b in praised}) < 2, f"two brands are the shopper's: {praised}")


def _card(case: Case, page: Page, card: Element) -> str:
    """Checks the card of the top pick or of a priority, and returns its item."""
    shop, (label,) = case.shop, page.read(card, "p[@class='label']")
    (name,) = page.read(card, "h2") + page.read(card, "h3")
    item = case.ids[name]
    case.expect(item in case.compared, f"another kind has a card: {name}")
    prices = page.read(card, "p[@class='price']")
    case.expect(prices or not amount(shop.cell(item, "price")), f"no price for {name}")
    for price in prices:
        _value(case, item, "price", price)
    for noun, shown in zip(page.read(card, ".//dt"), page.read(card, ".//dd"), strict=True):
        _value(case, item, case.column(noun), shown)
    headings = [heading for heading in label.split(" · ") if heading != "Top pick"]
    columns = [_heading(case, item, heading) for heading in headings]
    columns = [column for column in columns if column in shop.layout.qualities]
    for column in columns if item != case.pick else ():
        case.expect(shop.lead(item, case.pick, column) != 0, f"{name} offers nothing in {column}")
    for column, details in zip(columns, card.findall("details"), strict=False):
        _ordered_list(case, page, details, column, headings)
    trade_offs = page.read(card, "p[b]")
    for text in trade_offs:
        verify(case, text.removeprefix("Trade-off: "), TRADE_OFFS, item)
    better = [other for other in case.compared if shop.advantages(other, item)]
    # A regular shop is a list to buy again, and compares nothing.
    excused = "Your regular shop" in page.text or not better
    case.expect(trade_offs or excused, f"no trade-off for {name}, which {better} beat")
    reasons = page.read(card, "p")
    for text in reasons:
        verify(case, text, REASONS, item)
    if item == case.pick:
        _true_reason_first(case, item, reasons)
    return item


def _true_reason_first(case: Case, item: str, reasons: list[str]) -> None:
    said = "".join(reasons).startswith(
        ("You have bought", "You bought", "You buy", "You last bought", "You used")
    )
    case.expect(said or not case.events["purchase", item], f"no word that {item} was bought before")


def _heading(case: Case, item: str, heading: str) -> str:
    """Checks a heading such as "Lowest price", "Cordless" or "Brand: X", and returns its column."""
    shop, (noun, _, value) = case.shop, heading.partition(": ")
    case.sentences += 1
    column = shop.columns.get(noun.lower()) or quality(case, noun)
    if value:
        case.expect(shop.has(item, column, value), f"false of {item}: {heading}")
        return column
    case.expect(is_best(case, item, column), f"false of {item}: {heading}")
    for other in case.compared:
        outright = shop.advantages(other, item) and not shop.advantages(item, other)
        if outright and shop.lead(item, other, column) == 0:
            case.expect(False, f"{heading} names {item}, which {other} beats outright")
    return column


def _ordered_list(case: Case, page: Page, details: Element, column: str, titles: list[str]) -> None:
    (summary,) = page.read(details, "summary")
    count = f"All {len(case.compared)}, in order"
    case.expect(summary in (count, *(f"{x}: {count}" for x in titles)), f"false: {summary}")
    names = [" ".join("".join(x.itertext()).split()) for x in details.findall("ol/li/bdi[1]")]
    items = [case.ids[name] for name in names]
    for name, line in zip(names, page.read(details, "ol/li"), strict=True):
        _value(case, case.ids[name], column, line.removeprefix(f"{name}: "))
    leads = [case.shop.lead(*pair, column) or 0 for pair in itertools.combinations(items, 2)]
    in_order = sorted(items) == sorted(case.compared) and min(leads) >= 0
    case.expect(in_order, f"the list by {column} is not the compared items in order")


def _table(case: Case, page: Page) -> None:
    for table in page.root.iter("table"):
        columns = [case.column(noun) for noun in page.read(table, "thead/tr/th")[1:]]
        names = page.read(table, "tbody/tr/th")
        items = [case.ids[name.removesuffix(" In your cart")] for name in names]
        for name, item in zip(names, items, strict=True):
            case.expect(name.endswith(" cart") == (("cart", item) in case.looks), f"false: {name}")
        is_whole = sorted(items) == sorted(case.compared) and not {*map(case.shop.kind, items)} - {
            case.shop.kind(case.pick)
        }
        case.expect(is_whole, f"the table is not of one kind: {items}")
        for item, row in zip(items, table.findall("tbody/tr"), strict=True):
            for column, cell, shown in zip(columns, row[1:], page.read(row, "td"), strict=True):
                _value(case, item, column, shown)
                best = column in case.shop.layout.qualities and is_best(case, item, column)
                case.expect(best == (cell.get("class") == "best"), f"shading of {item}'s {column}")


def _path(case: Case, page: Page) -> None:
    steps = [(x["action"], x["item"]) for x in (case.written.json["path"] or {}).get("steps", ())]
    if steps:
        bought = {item for action, item in steps if action == "purchase"}
        leads = steps[-1] == ("purchase", case.pick) and bought == {case.pick}
        case.expect(leads, f"the path does not buy the pick alone: {steps}")
        played = (
            [(x["action"], x["item"]) for x in y["steps"]] for y in case.record["trajectories"]
        )
        imagined = any(all(step in rest for step in steps) for rest in map(iter, played))
        case.expect(imagined, f"the recommender did not imagine this path: {steps}")


def _rows(case: Case, page: Page) -> None:
    shop = case.shop
    for heading, rows in itertools.pairwise(page.root.findall("body/main/*")):
        is_dropped = "dropped" in rows.get("class", "")
        for row in rows.findall("li"):
            (name,) = page.read(row, "bdi") + page.read(row, "a")
            item, reasons = case.ids[name], page.read(row, "p")
            again = heading.text != "Buy again" or case.events["purchase", item]
            case.expect(again, f"{name} is under Buy again, and was never bought")
            for price in page.read(row, "b"):
                _value(case, item, "price", price)
            reasons = [
                x
                for x in reasons
                if not any(shop.shows(item, c, x) for c in shop.layout.categorical)
            ]
            for text in reasons:
                verify(case, text, DROPPED if is_dropped else REASONS, item)
            if not is_dropped:
                _true_reason_first(case, item, reasons)


def _advice(case: Case, page: Page) -> None:
    """Checks that the pick can be defended, and that the page knows the purchases and the cart."""
    shop, kind = case.shop, case.shop.kind(case.pick)
    rivals = case.rivals(case.pick)
    case.expect(not rivals or "better on paper" in page.text, f"{rivals} beat the pick")
    alike = [item for item in case.owned if kind and shop.kind(item) == kind]
    is_looking = any(shop.kind(item) == kind for _, item in case.looks)
    is_second = len(alike) == 1 and alike != [case.pick] and not is_looking
    case.expect(not (is_second and case.written.json["worth_sending"]), f"a second {kind}")
    cart = {item for action, item in case.looks if action == "cart" and item in shop.rows}
    case.expect(not 0 < len(cart) <= 3 or "Your cart holds" in page.text, "the cart is not named")


def _markdown(case: Case, page: Page) -> None:
    """Checks that the Markdown says only what the page says, and leaves out no paragraph."""

    def letters(text: str) -> str:
        return re.sub(r"[^\w.]", "", text)

    on_page, in_markdown = letters(page.text), letters(case.written.markdown)
    for line in case.written.markdown.splitlines():
        said = letters(re.sub(r"^(\d+\. |- Price: |## Top pick: )", "", line))
        case.expect(said in on_page, f"only in the Markdown: {line}")
    for paragraph in page.root.findall(".//section/p"):
        text = "".join(paragraph.itertext())
        spared = paragraph.get("class") in ("label", "price")
        case.expect(spared or letters(text) in in_markdown, f"not in the Markdown: {text}")
