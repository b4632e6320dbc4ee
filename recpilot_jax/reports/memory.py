"""The report agent's SQLite memory: each user's weights, preferences, reports and feedback."""

import sqlite3
import time
from pathlib import Path

from pydantic import BaseModel, Field

from recpilot_jax.llm.cache import Cache
from recpilot_jax.reports import page_files
from recpilot_jax.reports.document import Report
from recpilot_jax.storage import migrations
from recpilot_jax.storage.paths import Location, locate, resolved
from recpilot_jax.storage.sqlite import SqliteFile

VERSION, MARK = 1, b"RPme"
MOST_RECALLED = 100
"""How many of a user's newest remembered preferences are searched for each report."""
MOST_REPORTS = 10
"""Feedback that names no report is about one of this many of its user's newest."""
_TABLES = (
    "CREATE TABLE rubric (user TEXT, attribute TEXT, learnt REAL, PRIMARY KEY (user, attribute))",
    """CREATE TABLE experiences (
        user TEXT, text TEXT, attribute TEXT, choice TEXT, PRIMARY KEY (user, text))""",
    "CREATE TABLE feedback (user TEXT, key TEXT, outcome TEXT, PRIMARY KEY (user, key))",
    "CREATE TABLE reports (id TEXT PRIMARY KEY, user TEXT, written REAL, report TEXT)",
    "CREATE INDEX reports_by_user ON reports (user, written)",
)
_PAGES = """CREATE TABLE IF NOT EXISTS pages (
    user TEXT, folder TEXT, stem TEXT, PRIMARY KEY (user, folder, stem))"""
"""The table of the files that `report --out` wrote for each user. Older memory files lack it."""


class Experience(BaseModel):
    """A remembered sentence about a user's preference in one attribute."""

    text: str
    attribute: str
    choice: str | None = Field(default=None, description="The preferred value, such as a brand.")
    chosen: str | None = Field(default=None, description="The item that was bought.")
    passed_over: str | None = Field(default=None, description="The pick that was not bought.")
    language: str | None = Field(default=None, description="That of `text`, if it is known.")


class LearntMemory(BaseModel):
    """What one user's feedback has taught: attribute weights and remembered preferences."""

    rubric: dict[str, float] = Field(default={}, description="What feedback added to each weight.")
    experiences: list[Experience] = Field(default=[], description="Newest first.")


class UserMemory(LearntMemory):
    """Everything that is stored about one user, with feedback as a count and reports as ids."""

    version: int = VERSION
    user: str
    feedback: int
    reports: list[str]
    pages: list[str] = Field(default=[], description="The HTML files that `report --out` wrote.")


class Outcome(BaseModel):
    """The change that one piece of feedback made to a user's memory."""

    user: str
    report: str | None = Field(default=None, description="The report's id, if the user has one.")
    lesson: str = Field(default="", description="What was learnt, or that nothing was.")
    repeated: bool = Field(default=False, description="True if it had already been counted.")
    best_aspect: str | None = None
    raised: dict[str, float] = {}
    experience: Experience | None = None
    ndcg: float | None = Field(default=None, description="The NDCG of the report's ranking.")
    missing_items: list[str] = []
    failures: dict[str, str] = {}


class Memory:
    """The SQLite file of what is stored about each user, with a cache of LLM replies beside it."""

    def __init__(self, path: Path) -> None:
        self._file = SqliteFile(path, "a memory of shoppers", MARK, VERSION, _TABLES)
        self._cache_path = path.with_name(f"{path.name}.cache")
        with self._file.writing() as database:
            database.execute(_PAGES)

    def cache(self) -> Cache:
        return Cache(self._cache_path)

    def recall(self, user: str) -> LearntMemory:
        """Returns a user's learnt attribute weights and newest remembered preferences."""
        with self._file.reading() as database:
            return _learnt(database, user, MOST_RECALLED)

    def show(self, user: str) -> UserMemory:
        with self._file.reading() as database:
            query = "SELECT id FROM reports WHERE user = ? ORDER BY written DESC"
            reports = [id for (id,) in database.execute(query, (user,))]
            query = "SELECT count(*) FROM feedback WHERE user = ?"
            (feedback,) = database.execute(query, (user,)).fetchone()
            known = _learnt(database, user, -1)
        pages = [str(file) for file in self._files_of(user) if file.suffix == ".html"]
        return UserMemory(**dict(known), user=user, feedback=feedback, reports=reports, pages=pages)

    def note_page(self, user: str, folder: Location, stem: str) -> None:
        """Records where a user's report is about to be written, so that `forget` can delete it."""
        with self._file.writing() as database:
            row = user, str(resolved(folder)), stem
            database.execute("REPLACE INTO pages VALUES (?, ?, ?)", row)

    def _files_of(self, user: str) -> list[Location]:
        """Finds a user's report files, in their recorded folders and the default output one."""
        with self._file.reading() as database:
            noted = list(database.execute("SELECT folder, stem FROM pages WHERE user = ?", (user,)))
        path = self._file.path.resolve()
        default = path.parent / path.name.removesuffix(page_files.MEMORY).removesuffix(".")
        files = (
            folder / f"{stem}.{ending}"
            for folder in {default, *(locate(folder) for folder, _ in noted)}
            if folder.is_dir()
            for stem in (
                *(stem for _, stem in noted),
                *migrations.reports_named_after(user, folder),
            )
            for ending in page_files.ENDINGS
        )
        return sorted({file for file in files if file.exists()}, key=str)

    def forget(self, user: str) -> int:
        """Deletes a user's data, cached LLM replies and report files, and counts rows and files."""
        for file in (files := self._files_of(user)):
            file.unlink(missing_ok=True)
        if self._cache_path.exists():
            self.cache().forget(user)
        with self._file.writing() as database:
            for table in ("rubric", "experiences", "feedback", "reports"):
                database.execute(f"DELETE FROM {table} WHERE user = ?", (user,))
            deleted = database.total_changes + len(files)
            database.execute("DELETE FROM pages WHERE user = ?", (user,))
        return deleted

    def expire_reports(self, days: float) -> int:
        """Deletes every report older than `days`, and returns their number."""
        with self._file.writing() as database:
            oldest = time.time() - days * 86_400
            return database.execute("DELETE FROM reports WHERE written < ?", (oldest,)).rowcount

    def keep(self, report: Report) -> None:
        row = report.id, report.user, time.time(), report.model_dump_json()
        with self._file.writing() as database:
            database.execute("REPLACE INTO reports VALUES (?, ?, ?, ?)", row)

    def report(self, id: str) -> Report | None:
        return next(iter(self._reports("id = ?", id)), None)

    def newest_reports(self, user: str) -> list[Report]:
        return self._reports("user = ? ORDER BY written DESC", user)

    def outcome(self, user: str, key: str) -> Outcome | None:
        """Returns what was learnt from the user's feedback with the hash `key`, if seen before."""
        with self._file.reading() as database:
            return _earlier(database, user, key)

    def learn(self, key: str, outcome: Outcome) -> Outcome:
        """Stores what a user's feedback taught, atomically. A repeated `key` changes nothing."""
        user = outcome.user
        with self._file.writing() as database:
            if earlier := _earlier(database, user, key):
                return earlier
            row = user, key, outcome.model_dump_json()
            database.execute("INSERT INTO feedback VALUES (?, ?, ?)", row)
            database.executemany(
                """INSERT INTO rubric VALUES (?, ?, ?)
                ON CONFLICT (user, attribute) DO UPDATE SET learnt = learnt + excluded.learnt""",
                [(user, *pair) for pair in outcome.raised.items()],
            )
            if new := outcome.experience:
                fields = user, new.text, new.attribute, new.choice
                database.execute("REPLACE INTO experiences VALUES (?, ?, ?, ?)", fields)
        return outcome

    def _reports(self, condition: str, value: str) -> list[Report]:
        with self._file.reading() as database:
            query = f"SELECT report FROM reports WHERE {condition} LIMIT {MOST_REPORTS}"
            return [Report.model_validate_json(x) for (x,) in database.execute(query, (value,))]


def _learnt(database: sqlite3.Connection, user: str, most: int) -> LearntMemory:
    query = "SELECT attribute, learnt FROM rubric WHERE user = ? ORDER BY attribute"
    rubric = dict(database.execute(query, (user,)).fetchall())
    query = "SELECT text, attribute, choice FROM experiences WHERE user = ? ORDER BY rowid DESC"
    rows = database.execute(f"{query} LIMIT ?", (user, most)).fetchall()
    # The table of experiences has no columns for the fields that only their feedback records.
    query = "SELECT outcome FROM feedback WHERE user = ? ORDER BY rowid"
    taught = (
        Outcome.model_validate_json(x).experience for (x,) in database.execute(query, (user,))
    )
    whole = {known.text: known for known in taught if known}
    experiences = [whole.get(t) or Experience(text=t, attribute=a, choice=c) for t, a, c in rows]
    return LearntMemory(rubric=rubric, experiences=experiences)


def _earlier(database: sqlite3.Connection, user: str, key: str) -> Outcome | None:
    query = "SELECT outcome FROM feedback WHERE user = ? AND key = ?"
    row = database.execute(query, (user, key)).fetchone()
    return row and Outcome.model_validate_json(row[0]).model_copy(update={"repeated": True})
