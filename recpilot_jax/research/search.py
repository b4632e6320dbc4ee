"""Full-text search over the catalogue and the reviews, or at an endpoint that the user names."""

import asyncio
import contextlib
import re
import sqlite3
import ssl
import threading

import httpx
import pydantic

from recpilot_jax.errors import RecPilotError, first_fault, require
from recpilot_jax.research.sandbox import cells_of
from recpilot_jax.research.shop import ShopDatabase
from recpilot_jax.research.tree import Row

HITS, MOST_WORDS, SECONDS, MOST_BYTES = 6, 30, 20, 4 * 2**20


class FullText:
    """Searches the catalogue and the reviews by BM25, in an index that the first search builds.

    It uses SQLite, since DuckDB would have to download its full-text extension.
    """

    def __init__(self, shop: ShopDatabase) -> None:
        self._shop, self._file = shop, shop.database.scratch / "words.sqlite"
        self._building = threading.Lock()
        self.about = "the catalogue" + " and the reviews" * shop.has_reviews

    async def find(self, words: str) -> list[Row]:
        quoted = [f'"{word}"' for word in re.findall(r"[^\W_]+", words)[:MOST_WORDS]]
        require(bool(quoted), "A search needs words.")
        over = threading.Event()
        try:
            return await asyncio.to_thread(self._find, " OR ".join(quoted), over)
        finally:  # If this call was cancelled by the time budget, the thread has to stop too.
            over.set()

    def _find(self, query: str, over: threading.Event) -> list[Row]:
        with contextlib.closing(sqlite3.connect(self._file)) as index:
            index.set_progress_handler(over.is_set, 1000)
            with self._building, index:
                if not index.execute("SELECT 1 FROM sqlite_master").fetchone():
                    self._build(index)
            found = index.execute(
                f"""SELECT review, item, title, rating, snippet(words, 4, '', '', '…', 40)
                FROM words WHERE words MATCH ? ORDER BY rank, rowid LIMIT {HITS}""",
                [query],
            )
            return [cells_of(("review", "item", "title", "rating", "text"), row) for row in found]

    def _build(self, index: sqlite3.Connection) -> None:
        index.execute("BEGIN")
        index.execute("""CREATE VIRTUAL TABLE words USING fts5(
            review UNINDEXED, item, title, rating UNINDEXED, text, tokenize = 'porter')""")
        catalogue, insert = self._shop.catalogue, "INSERT INTO words VALUES (?, ?, ?, ?, ?)"
        for item in catalogue.items(catalogue.ids):
            texts = (text for name, text in catalogue.fields[item.id].items() if name != "title")
            index.execute(insert, (None, item.id, item.title, None, "; ".join(filter(None, texts))))
        with self._shop.database.connection.cursor() as reviews:
            reviews.execute("""SELECT review, item, title, rating::VARCHAR,
                concat_ws(': ', summary, text) FROM numbered""")
            index.executemany(insert, iter(reviews.fetchone, None))


class _Hit(pydantic.BaseModel):
    title: str | None = None
    url: str | None = None
    content: str | None = None


class _Results(pydantic.BaseModel):
    results: list[_Hit]


class SearxngSearch:
    """Searches through SearXNG's JSON API. It uses no proxy, and follows no redirect or link."""

    about = "an outside search engine"

    def __init__(self, url: str) -> None:
        try:
            self._url = httpx.URL(str(pydantic.HttpUrl(url)))
        except ValueError:
            raise RecPilotError("--search_url looks like http://127.0.0.1:8888/search.") from None

    async def find(self, words: str) -> list[Row]:
        try:
            async with asyncio.timeout(SECONDS):
                body = await self._get(self._url.copy_merge_params({"q": words, "format": "json"}))
            hits = _Results.model_validate_json(body).results[:HITS]
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError):
            raise RecPilotError("The search engine did not answer.") from None
        except pydantic.ValidationError as error:
            fault = first_fault(error.errors())
            raise RecPilotError(f"The search engine's answer is amiss: {fault}") from None
        return [cells_of(("page", "url", "text"), (h.title, h.url, h.content)) for h in hits]

    async def _get(self, url: httpx.URL) -> bytes:
        body, trust = b"", ssl.create_default_context()
        async with (
            httpx.AsyncClient(timeout=None, trust_env=False, verify=trust) as client,
            client.stream("GET", url) as reply,
        ):
            require(reply.is_success, f"The search engine answered {reply.status_code}.")
            async for part in reply.aiter_bytes():
                body += part
                require(len(body) <= MOST_BYTES, "The search engine's answer is too long.")
        return body
