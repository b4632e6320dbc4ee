"""Checks the agent's reply, and keeps only the sentences, picks and rows that hold together."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from recpilot_jax.catalogue.items import Item
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.reports.grounding.judging import Verdict, judge
from recpilot_jax.reports.grounding.references import masked
from recpilot_jax.reports.grounding.sheet import Sentence, Sheet
from recpilot_jax.research.agent import MOST_CITED, MOST_NAMED, Outcome, Question, Researcher
from recpilot_jax.research.answer import Answer, Dropped
from recpilot_jax.research.facts import sheet_of
from recpilot_jax.research.tree import Cells, rows_of

_PRONOUN = re.compile(r"(?i)\b(?:it|its|they|them|their|this|that|these|those)\b")
_INFERENCE = re.compile(r"(?i)\b(?:so|hence|thus|therefore|then|reasons?|why|as a result)\b")
_OF_ALL = "lowest", "highest", "best", "worst"


def checked_answer(researcher: Researcher, question: Question, outcome: Outcome) -> Answer:
    """Builds the answer from a step's finding, the LLM's checked reply, or else the rows found."""
    catalogue, rows = researcher.shop.catalogue, rows_of(outcome.seen)
    answer = Answer(
        question=question.text,
        user=question.user,
        model=researcher.llm.config.model,
        planner=researcher.planner,
        rows=rows,
        partial=outcome.partial,
        failure=outcome.failure,
        steps=outcome.tree.steps,
        path=[step.number for step in outcome.tree.path()],
        usage=outcome.usage,
        assumed=outcome.assumed,
        seconds=round(outcome.seconds, 1),
    )
    if step := outcome.answering:
        answer.text, answer.finding_of = step.finding, step.number
        answer.rows = {label: step.rows[label] for label in step.stated}
        allowed = researcher.nameable(question, answer.rows)
        named = catalogue.items(r["item"] for r in answer.rows.values() if r.get("item") in allowed)
        answer.items = {item.id: item.title for item in named}
    elif reply := outcome.reply:
        allowed = researcher.nameable(question, rows)
        ids, notes = _sifted(reply["items"], allowed, MOST_NAMED, "items")
        picks = catalogue.items(ids)
        _add_reply(answer, reply, picks, sheet_of(catalogue, rows, picks, question.among))
        answer.set_aside += notes
    return answer


def _add_reply(answer: Answer, reply: Mapping[str, Any], picks: list[Item], sheet: Sheet) -> None:
    """Fills an answer with the reply's sentences that pass the check, and their items and rows."""
    rows, sentences = answer.rows, list(map(Sentence.model_validate, reply["answer"]))
    cited, notes = _sifted(reply["rows"], rows, MOST_CITED, "rows")
    verdicts = list(_without_dangling(sentences, judge(sheet, sentences, sheet.top)))
    kept = [each for each, verdict in zip(sentences, verdicts, strict=False) if not verdict.fault]
    answer.text = " ".join(text for text, fault in verdicts if not fault)
    answer.dropped = [Dropped(sentence=printable(text), fault=why) for text, why in verdicts if why]
    spoken_of, compared = _spoken_of(kept, sheet)
    for item in picks:
        if item.id in spoken_of or not answer.dropped:
            answer.items[item.id] = item.title
        else:
            note = f"The pick {item.title} is withdrawn: no sentence about it passed the check."
            answer.set_aside.append(note)
    answer.set_aside += notes
    # A review supports the answer only if a sentence refers to its row.
    labels, ids = _labels(kept, rows), spoken_of | compared
    used = labels + [n for n in rows if "review" not in rows[n] and sheet.entries[n].id in ids]
    answer.rows = {label: rows[label] for label in [*cited, *labels]}
    answer.unused = [label for label in cited if label not in used]


def _sifted(
    said: Sequence[Any], known: Collection[str], most: int, kind: str
) -> tuple[list[str], list[str]]:
    """Returns the first `most` of the names that exist, and a note on each sort of the rest."""
    names = list(dict.fromkeys(said))
    real = [name for name in names if name in known]
    invented = [f"{printable(name):.20}" for name in names if name not in known]
    left_out = {
        f"The model named {kind} that it never found": invented,
        f"An answer may name {most} {kind}, so these are left out": real[most:],
    }
    return real[:most], [f"{why}: {', '.join(own[:20])}." for why, own in left_out.items() if own]


def _without_dangling(
    sentences: Sequence[Sentence], verdicts: Sequence[Verdict]
) -> Iterator[Verdict]:
    """Also drops a sentence that leans on a dropped one, as "It is the one to buy" would."""
    follows_a_drop = False
    for sentence, verdict in zip(sentences, verdicts, strict=False):
        opening, reference, _ = sentence.text.partition("{")
        leans = not reference or _PRONOUN.search(opening) or _INFERENCE.search(sentence.text)
        if follows_a_drop and leans and not verdict.fault:
            verdict = Verdict(sentence.text, "it rests on a sentence that was dropped")
        follows_a_drop = bool(verdict.fault)
        yield verdict


def _spoken_of(kept: Sequence[Sentence], sheet: Sheet) -> tuple[set[str], set[str]]:
    """Returns the ids that sentences refer to, and those that their claims compare them with."""
    references = (own for each in kept for own in masked(each.text, sheet).references.values())
    claims = [claim for each in kept for claim in each.claims]
    subjects = {sheet.entries[c.item].id for c in claims if c.item in sheet.entries}
    compared = {sheet.entries[c.than].id for c in claims if c.than in sheet.entries}
    if any(claim.relation in _OF_ALL for claim in claims):
        compared |= set(sheet.compared)
    return subjects | {id for own in references for id in own.ids}, compared


def _labels(kept: Sequence[Sentence], rows: Mapping[str, Cells]) -> list[str]:
    """Returns the rows that sentences refer to by label, whether or not they were cited."""
    braces = (own for each in kept for own in re.findall(r"\{([^{}.]*)", each.text))
    return [label for own in braces for label in re.findall(r"r\d+", own) if label in rows]
