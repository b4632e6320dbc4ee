"""The settings, errors and usage counts of LLM calls."""

import dataclasses
import math
import os
import re
from collections.abc import Mapping
from typing import Any

import pydantic

from recpilot_jax.errors import RecPilotError, require

KEY_VARIABLE, OPENAI_KEY_VARIABLE = "RECPILOT_LLM_API_KEY", "OPENAI_API_KEY"


class LlmError(RecPilotError):
    """An LLM's server gave no usable reply."""


class InvalidReply(LlmError):
    """The server answered, but the model refused the prompt or its reply did not fit the schema."""


class Unreachable(LlmError):
    """The server did not respond or rejected the request, so further calls would fail too."""


class CapReached(RecPilotError):
    """An LLM connection has made as many calls as `LlmConfig.most_calls` allows."""


@dataclasses.dataclass(frozen=True)
class LlmConfig:
    """The LLM server and model to call, and the limits on those calls."""

    url: str
    model: str
    concurrency: int = 4
    timeout: float = 120
    retries: int = 2
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """JSON fields that override the client's in every chat request. None removes a field."""
    key_variable: str = KEY_VARIABLE
    most_calls: float = math.inf
    """The most calls that may be made to the LLM server. A call and its retries count as one."""
    seed: int | None = None
    """The sampling seed, which is sent with every chat request unless the server rejects it."""

    def __post_init__(self) -> None:
        try:
            url = pydantic.HttpUrl(self.url)
        except ValueError:
            raise RecPilotError("A server's URL looks like http://127.0.0.1:8080/v1.") from None
        require(
            not (url.username or url.password or url.query),
            f"Give the server's key in {self.key_variable}, and not in its URL.",
        )
        require(self.concurrency > 0, "--llm_concurrency must be at least 1.")
        require(0 < self.timeout < math.inf, "--llm_timeout must be a number of seconds above 0.")
        require(self.retries >= 0, "--llm_retries must be at least 0.")

    @property
    def is_openai(self) -> bool:
        """Whether the server is OpenAI's. No other server is sent the `OPENAI_*` variables."""
        url = pydantic.HttpUrl(self.url)
        return url.scheme == "https" and f".{url.host}".endswith(".api.openai.com")

    @property
    def key(self) -> str:
        """The LLM server's API key, from the environment, or "" if there is none."""
        names = self.key_variable, *[OPENAI_KEY_VARIABLE] * self.is_openai
        name = next(filter(os.environ.get, names), "")
        key = os.environ.get(name, "").strip()
        require(not re.search(r"[^!-~]", key), f"{name} holds a character that no key has.")
        return key


class TokenCounts(pydantic.BaseModel):
    """The token counts that a server reports with one reply."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    completion_tokens_details: dict[str, Any] | None = None

    @property
    def has_reasoning(self) -> bool:
        """Whether the model used reasoning tokens, which Gemini counts only in the total."""
        shown = (self.prompt_tokens or 0) + (self.completion_tokens or 0)
        details = self.completion_tokens_details or {}
        return bool(details.get("reasoning_tokens")) or (self.total_tokens or 0) > shown


@dataclasses.dataclass
class Usage:
    """Running totals of LLM calls and their tokens."""

    calls: int = 0
    """The number of LLM requests that got a response, whether or not it was usable."""
    failed_calls: int = 0
    """The number of LLM requests that got no response. A request and its retries count as one."""
    invalid_replies: int = 0
    cached: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def add(self, other: "Usage") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)


@dataclasses.dataclass
class Account:
    """The user for whom LLM calls are made: the owner of their cached replies, and usage totals."""

    owner: str = ""
    usage: Usage = dataclasses.field(default_factory=Usage)
