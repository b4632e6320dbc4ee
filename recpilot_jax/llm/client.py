"""The chat client, which asks an LLM for a JSON reply that fits a pydantic model."""

import asyncio
import json
import re
from collections.abc import Sequence
from typing import Any, TypeVar

import pydantic

from recpilot_jax.errors import first_fault
from recpilot_jax.llm.cache import Cache, digest
from recpilot_jax.llm.config import Account, LlmConfig, LlmError, Tokens
from recpilot_jax.llm.connection import Connection

Reply = TypeVar("Reply", bound=pydantic.BaseModel)
Message = dict[str, str]
TEMPERATURE = 0.2
ATTEMPTS = 2
"""The number of tries at getting a valid reply. Retries of a failed request come on top."""


class _Said(pydantic.BaseModel):
    content: str | None = None


class _Choice(pydantic.BaseModel):
    message: _Said
    finish_reason: str | None = None


class _Completion(pydantic.BaseModel):
    choices: list[_Choice] = pydantic.Field(min_length=1)
    usage: Tokens | None = None


def conversation(task: str, turns: Sequence[Any]) -> list[Message]:
    """Builds chat messages from a system prompt and alternating user and assistant turns.

    Each turn is sent as JSON: the few-shot questions and answers, and then the real question.
    """
    said = [
        {"role": ("user", "assistant")[index % 2], "content": json.dumps(turn, ensure_ascii=False)}
        for index, turn in enumerate(turns)
    ]
    return [{"role": "system", "content": task}, *said]


class Llm:
    """A client for one model, which validates replies and can cache them."""

    def __init__(self, config: LlmConfig, cache: Cache | None = None) -> None:
        self.config, self.connection, self.cache = config, Connection(config), cache

    async def ask(
        self, messages: Sequence[Message], shape: type[Reply], tokens: int, account: Account
    ) -> Reply:
        """Returns the LLM's reply as an instance of `shape`, or raises `LlmError`.

        `tokens` caps the reply. After an invalid reply, the LLM is told the fault and is asked
        again with twice the cap.
        """
        key = digest([self.config.url, self._request(messages, shape, tokens)])
        if self.cache and (kept := await asyncio.to_thread(self.cache.read, account.owner, [key])):
            account.usage.cached += 1
            return shape.model_validate_json(kept[key])
        asked = messages
        for attempt in range(ATTEMPTS):
            choice = await self._complete(self._request(asked, shape, tokens << attempt), account)
            try:
                reply = _checked(choice, shape)
            except LlmError as error:
                account.usage.invalid_replies += 1
                fault, last = error, messages[-1]
                again = f"{last['content']}\n\nAn earlier reply was refused: {fault}."
                asked = [*messages[:-1], last | {"content": again}]
                continue
            if self.cache:
                kept = {key: reply.model_dump_json(by_alias=True).encode()}
                await asyncio.to_thread(self.cache.write, account.owner, kept)
            return reply
        raise LlmError(f"{self.config.model} gave no usable reply in {ATTEMPTS} tries: {fault}.")

    def _request(
        self, messages: Sequence[Message], shape: type[Reply], tokens: int
    ) -> dict[str, Any]:
        schema = {"name": shape.__name__, "strict": True, "schema": shape.model_json_schema()}
        request = {
            "model": self.config.model,
            "messages": list(messages),
            "temperature": TEMPERATURE,
            "max_tokens": tokens,
            "response_format": {"type": "json_schema", "json_schema": _closed(schema)},
            **self.config.options,
        }
        return {name: value for name, value in request.items() if value is not None}

    async def _complete(self, request: dict[str, Any], account: Account) -> _Choice:
        def create(client: Any) -> Any:
            completions = client.chat.completions.with_raw_response
            return completions.create(model=self.config.model, messages=[], extra_body=request)

        return (await self.connection.send(create, _Completion, account.usage)).choices[0]


def _closed(schema: Any) -> Any:
    """Forbids extra fields in every object of a JSON Schema, as OpenAI's strict mode requires.

    Only the request says so. Extra fields in a reply do no harm, and are ignored.
    """
    if not isinstance(schema, dict):
        return schema
    closing = {"additionalProperties": False} if schema.get("type") == "object" else {}
    return {name: _closed(value) for name, value in schema.items()} | closing


def _checked(choice: _Choice, shape: type[Reply]) -> Reply:
    """Parses and validates the JSON in a completion, or raises `LlmError` with the fault."""
    if choice.finish_reason in ("length", "content_filter"):
        raise LlmError(f"it was cut off ({choice.finish_reason})")
    text = (choice.message.content or "").rpartition("</think>")[2]
    if not text.strip():
        raise LlmError("it had no content, as when a model spends its tokens on reasoning")
    # A server that ignores `response_format` may fence the JSON, or say something around it.
    start = re.search(r"```\w*\s*(?=\{)", text)
    try:
        value, _ = json.JSONDecoder().raw_decode(text, start.end() if start else text.index("{"))
        return shape.model_validate_json(json.dumps(value))
    except pydantic.ValidationError as error:
        raise LlmError(f"it broke the schema ({first_fault(error.errors())})") from None
    except (ValueError, RecursionError):
        raise LlmError("it was not a JSON object") from None
