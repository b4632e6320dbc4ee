"""Finds placeholders such as `{A.price}` in an LLM's sentence, and looks up their values."""

import re
from typing import Literal, NamedTuple

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.plain_text import isolated, printable
from recpilot_jax.reports.grounding.sheet import Fact, FactSheet
from recpilot_jax.reports.grounding.vocabulary import ITEM, LABEL, VALUE

_REFERENCE = re.compile(r"""["“«]?\{\s*([^{}]*?)\s*\}["”»]?""")


class Unsupported(Exception):
    """The shop's data does not support an LLM's sentence. The message says why."""


def check(holds: object, fault: str) -> None:
    if not holds:
        raise Unsupported(fault)


class Reference(NamedTuple):
    """What a placeholder such as `{A}`, `{A.price}` or `{A-B.price}` stands for."""

    kind: Literal["item", "value", "gap", "quote", "label", "kind"]
    text: str
    ids: tuple[str, ...] = ()
    """The id of the item that the placeholder refers to. A difference has two."""
    attribute: Attribute | None = None
    unit: str = ""


class Masked(NamedTuple):
    """An LLM's sentence with one marker character in place of each placeholder like `{A.price}`."""

    text: str
    references: dict[int, Reference]
    """What each placeholder, such as `{A.price}`, stands for, by character position in `text`."""

    def filled(self) -> str:
        parts = list(self.text)
        for place, reference in self.references.items():
            parts[place] = reference.text if reference.kind == "quote" else isolated(reference.text)
        first = self.references.get(0)
        if not first or first.kind in ("label", "kind"):
            parts[0] = parts[0][:1].upper() + parts[0][1:]
        return "".join(parts)


def masked(text: str, sheet: FactSheet) -> Masked:
    """Replaces placeholders like `{A.price}` by marker characters. An unknown one is an error."""
    check(not re.search("[\ue000-\uf8ff]", text), "a private character")
    first, *parts = _REFERENCE.split(printable(text).replace("\u2019", "'"))
    found = Masked(first, {})
    for name, after in zip(parts[::2], parts[1::2], strict=True):
        ref = found.references[len(found.text)] = _resolved(name, sheet)
        sign = {"item": ITEM, "label": LABEL, "kind": "_"}.get(ref.kind, VALUE)
        if ref.unit and ref.text.endswith(ref.unit):  # The figure has its unit already.
            after = re.sub(rf"(?i)^ ?{re.escape(ref.unit)}\b", "", after)
        found = found._replace(text=found.text + sign + after)
    return found._replace(text=found.text + "." * (found.text[-1:] not in ".!?"))


def _resolved(name: str, sheet: FactSheet) -> Reference:
    handles, _, key = name.partition(".")
    entries = [sheet.entries.get(handle.strip()) for handle in handles.split("-")]
    known = [entry for entry in entries if entry]
    fault = f"an unknown reference: {{{name:.40}}}"
    if not key and not known:
        if name == "kind" and sheet.kind:
            return Reference("kind", sheet.kind)
        check(name in sheet.attributes, fault)
        return Reference("label", sheet.language.label(named := sheet.attributes[name]), (), named)
    check(known == entries and len(known) <= 1 + bool(key), fault)
    ids = tuple(entry.id for entry in known)
    if key in ("", "title") and len(known) == 1:
        check(known[0].title, fault)
        return Reference("item", known[0].title, ids)
    check(all(key in entry.facts for entry in known), fault)
    fact, *other = (entry.facts[key] for entry in known)
    if other:
        return _gap(fact, other[0], ids, sheet)
    if fact.source:
        return Reference("quote", f"“{isolated(fact.text)}” ({fact.source})", ids, fact.attribute)
    if fact.attribute.scale == "yes_no":
        return Reference("label", sheet.language.label(fact.attribute), ids, fact.attribute)
    return Reference("value", fact.text, ids, fact.attribute, fact.unit or fact.attribute.unit)


def _gap(one: Fact, other: Fact, ids: tuple[str, ...], sheet: FactSheet) -> Reference:
    attribute, fault = one.attribute, "a difference of values that cannot be compared"
    check(attribute.scale == "number" and one.unit.casefold() == other.unit.casefold(), fault)
    if one.number is None or other.number is None:
        raise Unsupported(fault)
    text = sheet.language.amount(attribute, round(abs(one.number - other.number), 9), one.unit)
    return Reference("gap", text, ids, attribute, one.unit or attribute.unit)
