"""The connection to an LLM server, with a concurrency limit, deadlines and a circuit breaker."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

import pydantic

from recpilot_jax.errors import first_fault
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.llm.config import CapReached, LlmConfig, TokenCounts, Unreachable, Usage
from recpilot_jax.web.circuit_breaker import CircuitBreaker

Body = TypeVar("Body", bound=pydantic.BaseModel)
FAILURES_BEFORE_PAUSE, PAUSE_SECONDS = 5, 30
LONGEST_RETRY_AFTER = 120
"""The `openai` client gives up on a server whose Retry-After is more than this many seconds."""


class Connection:
    """Sends requests to one OpenAI-compatible server. Creating one needs the `openai` package.

    The `openai` client does the retries: after 408, 409, 429, 5xx, a time-out or a lost connection.
    """

    def __init__(self, config: LlmConfig) -> None:
        self.config, self._key = config, config.key
        self._openai = import_extra("openai", "report")
        self._client = self._openai.AsyncOpenAI(
            base_url=config.url,
            api_key=self._key or "none",
            timeout=config.timeout,
            max_retries=config.retries,
            # A proxy would read the key and the prompts of a request that is not encrypted.
            http_client=self._openai.DefaultAsyncHttpxClient(
                follow_redirects=False, trust_env=config.url.lower().startswith("https:")
            ),
        )
        if not config.is_openai:
            self._client.organization = self._client.project = None
        self._slots = asyncio.Semaphore(config.concurrency)
        self._breaker = CircuitBreaker(FAILURES_BEFORE_PAUSE)
        self._calls = 0

    async def close(self) -> None:
        await self._client.close()

    async def post(
        self,
        path: str,
        request: Callable[[], dict[str, Any]],
        body: type[Body],
        usage: Usage,
        adapt: Callable[[str], bool] = lambda message: False,
    ) -> Body:
        """Posts the JSON that `request` builds, updates `usage`, and parses the reply as `body`.

        After an HTTP 400, `adapt` gets the server's message. If it returns True, the request is
        built and sent again.
        """
        async with self._slots:
            if self._breaker.is_open:
                raise Unreachable(self._breaker.cause)
            if self._calls >= self.config.most_calls:
                raise CapReached(f"Stopped at the cap of {self._calls:,} calls.")
            self._calls += 1
            try:
                response = body.model_validate_json(await self._send(path, request, adapt))
            except (self._openai.OpenAIError, TimeoutError, pydantic.ValidationError) as error:
                usage.failed_calls += 1
                cause = f"The server at {self.config.url} {self._explain(error)}"
                self._breaker.record_failure(cause, PAUSE_SECONDS)
                raise Unreachable(cause) from None
        self._breaker.record_success()
        tokens = getattr(response, "usage", None) or TokenCounts()
        usage.calls += 1
        usage.prompt_tokens += tokens.prompt_tokens or 0
        usage.completion_tokens += tokens.completion_tokens or 0
        return response

    async def _send(
        self, path: str, request: Callable[[], dict[str, Any]], adapt: Callable[[str], bool]
    ) -> bytes:
        retries, timeout = self.config.retries, self.config.timeout
        while True:
            try:
                # The client's own time-out starts again with every byte that trickles in.
                async with asyncio.timeout(timeout + retries * (timeout + LONGEST_RETRY_AFTER)):
                    # We parse the bytes ourselves, since `openai` validates no field.
                    return await self._client.post(path, body=request(), cast_to=bytes)
            except self._openai.BadRequestError as error:
                if not adapt(error.response.text):
                    raise

    def _explain(self, error: Exception) -> str:
        """Describes a failure for an error message, without the API key."""
        if isinstance(error, self._openai.APITimeoutError | TimeoutError):
            return f"did not answer within {self.config.timeout:g} s."
        if isinstance(error, pydantic.ValidationError):
            return f"does not answer as OpenAI's does ({first_fault(error.errors())})."
        if not isinstance(error, self._openai.APIStatusError):
            return "cannot be reached."
        if error.status_code in (401, 403):  # Such a reply often quotes a part of the key.
            return f"answered {error.status_code}. Check {self.config.key_variable}."
        text = error.response.text.replace(self._key, "***") if self._key else error.response.text
        return f"answered {error.status_code}: {text[:200]!r}"
