"""Verifies the comparisons (claims) that an LLM lists with a sentence against the items' values."""

import itertools
from collections.abc import Collection
from typing import NamedTuple

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.reports.grounding.references import Unsupported, check
from recpilot_jax.reports.grounding.sheet import RELATIONS, Claim, FactSheet

_SIGNS = dict.fromkeys(("higher", "highest", "better", "best"), 1)
_SIGNS |= dict.fromkeys(("lower", "lowest", "worse", "worst"), -1)


class VerifiedClaim(NamedTuple):
    """An LLM's comparison that proved true, with item ids. `other` is None for a superlative."""

    attribute: Attribute
    item: str
    other: str | None


def verify_claim(claim: Claim, sheet: FactSheet) -> VerifiedClaim:
    """Checks an LLM's claim, such as "A costs less than B", and raises `Unsupported` if false."""
    handle, than, key = (name.strip("{} ") for name in (claim.item, claim.than, claim.attribute))
    fault = f"a wrong claim: {handle} {key} {claim.relation} {than}"[:80].strip()
    is_known = key in sheet.attributes and {handle, than or handle} <= sheet.entries.keys()
    check(is_known and claim.relation in RELATIONS, fault.replace("a wrong", "an unknown"))
    attribute, item = sheet.attributes[key], sheet.entries[handle].id
    other = sheet.entries[than].id if than else None
    others = [other] if other else others_of(sheet, [item])
    if claim.relation in ("has", "lacks"):
        fact = sheet.fact(item, attribute)
        check(fact and (fact.number != 0) == (claim.relation == "has"), fault)
    elif claim.relation == "same":
        check(holds(sheet, attribute, [item], others, 0), fault)
    else:
        sign = _SIGNS[claim.relation]
        sign *= -1 if attribute.low_is_better and claim.relation[0] in "bw" else 1
        may_tie = claim.relation.endswith("st")
        everyone = others_of(sheet, [item]) if may_tie else others
        check(holds(sheet, attribute, [item], everyone, sign, may_tie), fault)
    return VerifiedClaim(attribute, item, other)


def others_of(sheet: FactSheet, ids: Collection[str]) -> list[str]:
    """Returns the ids that `sheet` compares besides `ids`, or [] unless it compares all `ids`."""
    is_compared = all(id in sheet.compared for id in ids)
    return [id for id in sheet.compared if id not in ids and is_compared]


def holds(
    sheet: FactSheet,
    attribute: Attribute,
    ones: Collection[str],
    others: Collection[str],
    sign: int,
    may_tie: bool = False,
) -> bool:
    """Returns whether items `ones` all exceed (sign 1), trail (-1) or equal (0) `others`.

    They are compared in `attribute`. It raises `Unsupported` for a missing value or another unit.
    """
    check(ones and others and not set(ones) & set(others), "a comparison with nothing")
    found = []
    for pair in itertools.product(ones, others):
        one, other = (sheet.fact(id, attribute) for id in pair)
        if one and other and attribute.scale == "choice" and not sign:
            found.append(bool(set(one.text.split(", ")) & set(other.text.split(", "))))
            continue
        if not one or not other or one.number is None or other.number is None:
            raise Unsupported(f"a comparison with no {attribute.label} to go by")
        check(len({one.unit.casefold(), other.unit.casefold()} - {""}) < 2, "different units")
        gap = one.number - other.number
        found.append(sign * gap > 0 or (gap == 0 and (may_tie or not sign)))
    return all(found)
