"""The chat client, which asks an LLM for a JSON reply that fits a pydantic model."""

import asyncio
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import pydantic

from recpilot_jax.errors import first_fault
from recpilot_jax.llm.cache import Cache, digest
from recpilot_jax.llm.config import Account, InvalidReply, LlmConfig, TokenCounts
from recpilot_jax.llm.connection import Connection
from recpilot_jax.llm.dialect import Dialect
from recpilot_jax.llm.schemas import reminder, strict_schema

Reply = TypeVar("Reply", bound=pydantic.BaseModel)
Message = dict[str, Any]
"""An OpenAI chat message. Its content is a string or a list of content parts."""
_ROUTE = "/chat/completions"
ATTEMPTS = 2
"""How many times the LLM is asked for a valid reply. HTTP retries are counted separately."""


class _Message(pydantic.BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(pydantic.BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None


class _Completion(pydantic.BaseModel):
    choices: list[_Choice] = pydantic.Field(min_length=1)
    usage: TokenCounts | None = None

    @property
    def was_cut_off_by_reasoning(self) -> bool:
        """Whether the LLM's reply hit its token limit after spending tokens on reasoning."""
        choice = self.choices[0]
        text = (choice.message.content or "").strip()
        has_thought = not text or "<think>" in text or (self.usage and self.usage.has_reasoning)
        return choice.finish_reason == "length" and bool(has_thought)


def conversation(task: str, turns: Sequence[Any]) -> list[Message]:
    """Builds chat messages from a system prompt and alternating user and assistant turns.

    Each turn is sent as JSON: the few-shot questions and answers, and then the real question.
    """
    return [{"role": "system", "content": task}] + [
        {"role": ("user", "assistant")[index % 2], "content": json.dumps(turn, ensure_ascii=False)}
        for index, turn in enumerate(turns)
    ]


def with_pictures(message: Message, pictures: Mapping[str, str]) -> Message:
    """Adds images to a chat message, each as its name followed by its URL.

    Only the URL is sent: the LLM's server fetches the image.
    """
    parts = [_text_part(message["content"])]
    for name, address in pictures.items():
        parts += [_text_part(f"{name}:"), {"type": "image_url", "image_url": {"url": address}}]
    return message | {"content": parts} if pictures else message


def _with_note(message: Message, note: str) -> Message:
    content = message["content"]
    noted = f"{content}\n\n{note}" if isinstance(content, str) else [*content, _text_part(note)]
    return message | {"content": noted}


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


class Llm:
    """A client for one LLM, which validates its JSON replies and can cache them."""

    def __init__(self, config: LlmConfig, cache: Cache | None = None) -> None:
        self.config, self.connection, self.cache = config, Connection(config), cache
        self._dialect = Dialect(config.options, config.seed)

    async def ask(
        self, messages: Sequence[Message], shape: type[Reply], tokens: int, account: Account
    ) -> Reply:
        """Returns the LLM's reply as an instance of `shape`, or raises `LlmError`.

        `tokens` caps the reply's length, not counting reasoning tokens. After an invalid reply, the
        LLM is told what was wrong and is asked again with twice the cap.
        """
        schema = {"name": shape.__name__, "strict": True, "schema": strict_schema(shape)}
        model, unadapted = self.config.model, Dialect(self.config.options, self.config.seed)
        request = {"model": model, "messages": messages} | unadapted.fields(tokens, schema)
        key = digest([self.config.url, request])
        if self.cache and (kept := await asyncio.to_thread(self.cache.read, account.owner, [key])):
            account.usage.cached += 1
            return shape.model_validate_json(kept[key])
        note = wanted = reminder(shape)
        for attempt in range(ATTEMPTS):
            noted = [*messages[:-1], _with_note(messages[-1], note)]
            choice = await self._complete(noted, schema, tokens << attempt, account)
            if refusal := choice.message.refusal:
                account.usage.invalid_replies += 1
                raise InvalidReply(f"{model} refused to answer: {refusal!r:.200}")
            try:
                reply = _parse(choice, shape)
            except InvalidReply as error:
                account.usage.invalid_replies += 1
                fault, note = error, f"{wanted}\nAn earlier reply was refused: {error}."
                continue
            if self.cache:
                kept = {key: reply.model_dump_json(by_alias=True).encode()}
                await asyncio.to_thread(self.cache.write, account.owner, kept)
            return reply
        raise InvalidReply(f"{model} gave no usable reply in {ATTEMPTS} tries: {fault}.")

    async def _complete(
        self, messages: list[Message], schema: dict[str, Any], tokens: int, account: Account
    ) -> _Choice:
        """Sends a chat request, and resends it adjusted if a field or the token limit failed."""
        dialect, request = self._dialect, dict[str, Any]()

        def build() -> dict[str, Any]:
            # It runs only once the call has a slot, so it gains from what other calls have learnt.
            nonlocal request
            request = {"model": self.config.model, "messages": messages}
            request |= dialect.fields(tokens, schema)
            return request

        def adapt(message: str) -> bool:
            if "output limit was reached" in message:  # OpenAI says so if reasoning used the cap.
                return dialect.raise_cap(request, tokens)
            return dialect.adapt_to_error(request, message)

        while True:
            answer = await self.connection.post(_ROUTE, build, _Completion, account.usage, adapt)
            if not (answer.was_cut_off_by_reasoning and dialect.raise_cap(request, tokens)):
                return answer.choices[0]


def _parse(choice: _Choice, shape: type[Reply]) -> Reply:
    """Parses and validates the JSON in a chat completion, or raises `InvalidReply`."""
    if choice.finish_reason in ("length", "content_filter"):
        raise InvalidReply(f"it was cut off ({choice.finish_reason})")
    text = (choice.message.content or "").rpartition("</think>")[2]
    if not text.strip():
        raise InvalidReply("it had no content")
    # A server that ignores `response_format` may fence the JSON, or say something around it.
    start = re.search(r"```\w*\s*(?=\{)", text)
    try:
        value, _ = json.JSONDecoder().raw_decode(text, start.end() if start else text.index("{"))
        return shape.model_validate_json(json.dumps(value))
    except pydantic.ValidationError as error:
        raise InvalidReply(f"it broke the schema ({first_fault(error.errors())})") from None
    except (ValueError, RecursionError):
        raise InvalidReply("it was not a JSON object") from None
