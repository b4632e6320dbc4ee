"""The flags that name an LLM and an embedding model. Without them, no server is called."""

import argparse
import json
from collections.abc import Callable
from typing import Any

from recpilot_jax.cli.command import Flags
from recpilot_jax.errors import require
from recpilot_jax.llm.cache import Cache
from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import KEY_VARIABLE, OPENAI_KEY_VARIABLE, LlmConfig
from recpilot_jax.llm.connection import Connection
from recpilot_jax.llm.embeddings import Embedder, HashedWords, LocalModel, ServerModel

EMBED_KEY_VARIABLE = "RECPILOT_EMBED_API_KEY"


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    json.dumps(value, allow_nan=False)
    return value


def add_llm_flags(parser: argparse.ArgumentParser) -> None:
    about = (
        f"Any OpenAI-compatible server. Its API key is read from {KEY_VARIABLE}. Only OpenAI's "
        f"server is sent {OPENAI_KEY_VARIABLE}."
    )
    add = Flags(parser.add_argument_group("the LLM", about))
    add("--llm_url", "URL", "the server's address, as in http://127.0.0.1:8080/v1")
    add("--llm_model", "NAME", "the model's name on that server")
    add("--llm_concurrency", "N", "calls at once", type=int, default=4)
    add("--llm_timeout", "SECONDS", "per call", type=float, default=120)
    add("--llm_retries", "N", "per call", type=int, default=2)
    about = "JSON fields to set in every chat request; a null value removes the field"
    add("--llm_options", "JSON", about, type=json_object, default={})


def add_embedding_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("embeddings", "By default a text is a hashed bag of words.")
    add = Flags(group.add_mutually_exclusive_group())
    add("--embed_model", "NAME", "an embedding model that the server runs")
    add("--embed_local", "NAME_OR_DIR", "an ONNX model, to run in this process")
    about = f"the embedding server, with its API key in {EMBED_KEY_VARIABLE}; default: --llm_url"
    Flags(group)("--embed_url", "URL", about)


def llm_of(
    flags: argparse.Namespace, cache: Callable[[], Cache | None], **settings: Any
) -> Llm | None:
    """Returns the LLM client that the flags name, or None. `settings` override `LlmConfig`."""
    require(bool(flags.llm_url) == bool(flags.llm_model), "--llm_url and --llm_model go together.")
    if not flags.llm_url:
        return None
    return Llm(_config(flags, flags.llm_url, flags.llm_model, **settings), cache())


def embedder_of(flags: argparse.Namespace, llm: Llm | None, cache: Callable[[], Cache]) -> Embedder:
    """Returns the text embedder that the flags name, by default a hashed bag of words."""
    require(flags.embed_model or not flags.embed_url, "--embed_url needs --embed_model.")
    if not flags.embed_model:
        return LocalModel(flags.embed_local) if flags.embed_local else HashedWords()
    if llm and not flags.embed_url:
        return ServerModel(llm.connection, flags.embed_model, cache())
    require(flags.embed_url, "--embed_model needs --embed_url or --llm_url.")
    # Another server is not sent the LLM's key.
    config = _config(flags, flags.embed_url, flags.embed_model, key_variable=EMBED_KEY_VARIABLE)
    return ServerModel(Connection(config), flags.embed_model, cache())


def _config(flags: argparse.Namespace, url: str, model: str, **settings: Any) -> LlmConfig:
    limits = flags.llm_concurrency, flags.llm_timeout, flags.llm_retries
    return LlmConfig(url, model, *limits, flags.llm_options, **settings)
