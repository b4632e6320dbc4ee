"""Text embeddings from a server, from a local model, or from hashed words."""

import asyncio
import functools
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import pydantic
from jaxtyping import Float

from recpilot_jax.errors import RecPilotError
from recpilot_jax.errors.extras import import_extra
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
    """Runs a sentence-transformers model as ONNX, from a folder or the Hugging Face hub."""

    FILES, LONGEST = ("tokenizer.json", "onnx/model.onnx"), 128

    def __init__(self, name: str) -> None:
        hub, onnx, tokenizers = (
            import_extra(module, "embed")
            for module in ("huggingface_hub", "onnxruntime", "tokenizers")
        )
        self.name, folder = name, Path(name)
        try:
            if not folder.is_dir():
                folder = Path(hub.snapshot_download(name, allow_patterns=list(self.FILES)))
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / self.FILES[0]))
            self._model = onnx.InferenceSession(folder / self.FILES[1])
        except Exception as error:  # Each of the three libraries has its own error types.
            files = " and ".join(self.FILES)
            raise RecPilotError(f"Cannot load {files} of {name}: {error!s:.300}") from error
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(self.LONGEST)
        self._tokenizer = tokenizer.compile()
        self._vector = functools.lru_cache(4096)(self._mean_of_tokens)

    async def embed(self, texts: Sequence[str], account: Account) -> Vectors:
        return await asyncio.to_thread(lambda: np.stack(list(map(self._vector, texts))))

    def _mean_of_tokens(self, text: str) -> Float[np.ndarray, "width"]:
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        inputs = {port.name: given[port.name] for port in self._model.get_inputs()}
        return self._model.run(None, inputs)[0][0].mean(0)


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
