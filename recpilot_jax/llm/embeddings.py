"""Text embeddings from a server, from a local model, or from hashed words."""

import asyncio
import functools
import re
import zlib
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pydantic
from jaxtyping import Float

from recpilot_jax.data.text_model import TextModel
from recpilot_jax.llm.cache import Cache, digest
from recpilot_jax.llm.config import Account, LlmError, TokenCounts
from recpilot_jax.llm.connection import Connection

Vectors = Float[np.ndarray, "texts width"]


class Embedder(Protocol):
    """The interface of a text embedding model."""

    name: str

    async def embed(self, texts: Sequence[str], account: Account) -> Vectors: ...


def nearest(query: Float[np.ndarray, "width"], others: Vectors, count: int) -> list[int]:
    """Returns the indices of the `count` vectors nearest to `query` by cosine, ties in order."""
    cosines = others @ query / np.maximum(np.linalg.norm(others, axis=1), 1e-12)
    return np.argsort(-cosines, kind="stable")[:count].tolist()


class HashedWords:
    """Embeds a text as a hashed bag of words, which needs no download but knows no synonyms."""

    name, width = "hashed words", 8191

    async def embed(self, texts: Sequence[str], account: Account) -> Vectors:
        vectors = np.zeros((len(texts), self.width), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            words = re.findall(r"\w{3,}", text.lower())
            vector[[zlib.crc32(word.removesuffix("s").encode()) % self.width for word in words]] = 1
        return vectors


class LocalModel:
    """Embeds texts with a sentence-transformers model, from a folder or the Hugging Face hub."""

    def __init__(self, name: str) -> None:
        self.name, model = name, TextModel(name)
        self._vector = functools.lru_cache(4096)(lambda text: model.encode([text])[0])

    async def embed(self, texts: Sequence[str], account: Account) -> Vectors:
        return await asyncio.to_thread(lambda: np.stack(list(map(self._vector, texts))))


class _Vector(pydantic.BaseModel):
    index: int | None = None
    embedding: list[pydantic.FiniteFloat] = pydantic.Field(min_length=1)


class _Embeddings(pydantic.BaseModel):
    data: list[_Vector]
    usage: TokenCounts | None = None


class ServerModel:
    """Gets text embeddings from an OpenAI-compatible server, and caches them."""

    MOST_TEXTS = 100
    """The most texts in one embedding request, which is Gemini's limit."""

    def __init__(self, connection: Connection, name: str, cache: Cache) -> None:
        self._connection, self.name, self._cache = connection, name, cache

    async def embed(self, texts: Sequence[str], account: Account) -> Vectors:
        keys = {text: digest([self._connection.config.url, self.name, text]) for text in texts}
        known = await asyncio.to_thread(self._cache.read, account.owner, list(keys.values()))
        if new := [text for text in keys if keys[text] not in known]:
            parts = (new[at : at + self.MOST_TEXTS] for at in range(0, len(new), self.MOST_TEXTS))
            answers = await asyncio.gather(*(self._ask(part, account) for part in parts))
            vectors = [vector for answer in answers for vector in answer]
            found = {keys[text]: vector for text, vector in zip(new, vectors, strict=True)}
            await asyncio.to_thread(self._cache.write, account.owner, found)
            known |= found
        if len(set(map(len, known.values()))) > 1:
            raise LlmError(f"{self.name} has changed its vectors' width. Delete the cache.")
        return np.stack([np.frombuffer(known[keys[text]], "<f4") for text in texts])

    async def _ask(self, texts: list[str], account: Account) -> list[bytes]:
        body = {"model": self.name, "input": texts, "encoding_format": "float"}
        reply = await self._connection.post("/embeddings", lambda: body, _Embeddings, account.usage)
        data = sorted(reply.data, key=lambda row: row.index or 0)
        if len(data) != len(texts) or len({len(row.embedding) for row in data}) > 1:
            raise LlmError(f"{self.name} did not give one vector of one width for each text.")
        return [np.array(row.embedding, "<f4").tobytes() for row in data]
