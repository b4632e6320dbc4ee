"""Fact-checks an LLM's sentences, and fills in placeholders such as `{A.price}` in those kept."""

from collections.abc import Sequence
from typing import NamedTuple

from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.reports.grounding.claims import verify_claim
from recpilot_jax.reports.grounding.comparisons import check_comparisons
from recpilot_jax.reports.grounding.literals import check_no_literals
from recpilot_jax.reports.grounding.parsing import Ids, ParsedSentence
from recpilot_jax.reports.grounding.quotations import check_quotations
from recpilot_jax.reports.grounding.references import Unsupported, check, masked
from recpilot_jax.reports.grounding.sheet import FactSheet, Sentence
from recpilot_jax.reports.grounding.support import check_support
from recpilot_jax.reports.grounding.values import check_values
from recpilot_jax.reports.grounding.vocabulary import vocabulary

FEWEST_WORDS, LONGEST, MOST_SENTENCES = 3, 400, 12
RULES = (
    "Write in your own words, but never type a name, a figure or a quotation: write a reference in "
    "braces, which code fills in. {{{a}}} is that item's title, {{{a}.price}} any of its values as "
    "it is given, and {{{a}-{b}.price}} a difference. {{{a}.{quote}}} quotes that text, with its "
    "source. {{price}} is an attribute's name. List each comparison of a sentence in its claims, "
    "with `item`, `attribute`, `relation` and `than`. The relation is lower, higher, better, worse "
    "or same, than one item; lowest, highest, best or worst, of all, with `than` empty; or has or "
    "lacks, for a yes-or-no attribute. Compare only in the given attributes, and in plain words "
    "that name the attribute, such as 'costs less than' or 'the most capacity': no idioms, and no "
    "'second', 'among the' or 'almost'. Keep each value beside its item. Take from a description "
    "or a review only by quoting it, after a few neutral words that say which of the two it is. "
    "State nothing that the data does not, and keep to everyday words about choosing and "
    "comparing. A sentence is dropped if it has a digit, a number in words, a name or a quotation "
    "mark of its own, a part, quality, use or service that the data does not name, or a comparison "
    "that is false or unclaimed."
)
"""The prompt on how to write checkable sentences. `a` and `b` label items, and `quote` a text."""


class SentenceVerdict(NamedTuple):
    """Whether one of an LLM's sentences passed the check against the shop's data, and why not."""

    sentence: str
    """The sentence with its placeholders filled in if it is kept, or as written if dropped."""
    fault: str | None
    """The reason why the sentence is dropped, or None if it is kept."""


def judge(
    sheet: FactSheet, sentences: Sequence[Sentence], about: str | None = None
) -> list[SentenceVerdict]:
    """Checks an LLM's sentences against the facts in `sheet`. `about` is their main item's id."""
    words, verdicts = vocabulary(sheet.language.base), list[SentenceVerdict]()
    passage: Ids = (about,) if about else ()
    previous = passage
    for sentence in sentences[:MOST_SENTENCES]:
        try:
            check(len(sentence.text) <= LONGEST, "too long")
            check(len(printable(sentence.text).split()) >= FEWEST_WORDS, "no whole sentence")
            found = masked(sentence.text, sheet)
            parsed = ParsedSentence(found, sheet, words, passage, previous)
            check_no_literals(parsed.text, sheet, words)
            claims = [verify_claim(claim, sheet) for claim in sentence.claims]
            check_values(parsed)
            check_quotations(parsed)
            check_comparisons(parsed, claims)
            check_support(found, parsed)
            check(SentenceVerdict(found.filled(), None) not in verdicts, "a repeat")
        except Unsupported as fault:
            verdicts.append(SentenceVerdict(sentence.text[:LONGEST], str(fault)))
        else:
            verdicts.append(SentenceVerdict(found.filled(), None))
            previous = parsed.last_subject
    return verdicts
