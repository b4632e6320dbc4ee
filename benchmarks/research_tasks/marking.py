"""Marks the text of an answer to a factual question against the appliance shop's own files.

A right answer gives the true value and no other, so listing everything earns nothing.
"""

import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from recpilot_jax.data.reading.database import file_literal, identifier


class Factual(NamedTuple):
    """A factual question, with the SQL query that gives its true answer."""

    text: str
    kind: str
    """`one_of` or `all_of` for titles, `figure`, `day`, or the column whose value is asked for."""
    query: str
    user: str | None
    among: list[str]


def questions(split: str) -> list[Factual]:
    found = []
    for entry in tomllib.loads(Path(__file__).with_name("questions.toml").read_text())[split]:
        text, user, among = entry.pop("text"), entry.pop("user", None), entry.pop("among", [])
        ((kind, query),) = entry.items()
        found.append(Factual(text, kind, query, user, among))
    return found


class Marker:
    """Marks answers. It reads the shop's files itself, so a fault in the agent's tables shows."""

    def __init__(self, folder: Path) -> None:
        self._database = duckdb.connect()
        options = "auto_type_candidates = ['DOUBLE', 'VARCHAR'], types = {item: 'VARCHAR'}"
        self._database.execute(f"""
            CREATE TABLE items AS FROM read_csv({file_literal(folder / "items.csv")}, {options});
            CREATE TABLE events AS SELECT * REPLACE (make_timestamp(time::BIGINT * 1000000) AS time)
            FROM read_csv({file_literal(folder / "log.csv")}, {options}) JOIN items USING (item);
            CREATE VIEW mine AS FROM events WHERE "user" = getvariable('asker')""")

    def truth(self, question: Factual) -> list[Any]:
        self._database.execute("SET VARIABLE asker = ?", [question.user])
        return self._column(question.query)

    def is_right(self, question: Factual, answer: str) -> bool:
        truth = self.truth(question)
        named = {title for title in self._column("SELECT title FROM items") if title in answer}
        if question.kind == "one_of":
            return bool(named) and named <= set(truth)
        if question.kind == "all_of":
            return named == set(truth)
        for title in named:
            answer = answer.replace(title, "")
        if len(named) > 1:
            return False
        if question.kind == "day":
            return set(re.findall(r"\d{4}-\d\d-\d\d", answer)) == {str(truth[0])}
        if question.kind == "figure":
            said = _figures(answer) - _figures(question.text)
            return len(said) == 1 and abs(said.pop() - truth[0]) <= 0.5
        values = self._column(f"SELECT DISTINCT {identifier(question.kind)} FROM items")
        given = {own for own in values if own and re.search(rf"\b{own}\b", answer)}
        return bool(given) and given <= set(truth)

    def _column(self, query: str) -> list[Any]:
        return [row[0] for row in self._database.execute(query).fetchall()]


def _figures(text: str) -> set[float]:
    return {float(own.replace(",", "")) for own in re.findall(r"\b\d+(?:,\d{3})*(?:\.\d+)?", text)}
