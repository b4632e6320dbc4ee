"""The HTTP client that sends recommendation records to the service that writes buying guides."""

import asyncio
import json
import re
import ssl

import httpx
import pydantic

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.records import RecordDict
from recpilot_jax.web.circuit_breaker import CircuitBreaker

LONGEST_PAUSE = 60.0
Receipt = dict[str, str]
"""The report service's reply to a recommendation record: the guide's `id`, `status` and `url`."""


class NotAccepted(RecPilotError):
    """The report service, which writes buying guides, did not accept a recommendation record."""

    def __init__(self, cause: str, code: int | None = None, pause: float = 1) -> None:
        super().__init__(cause)
        self.code, self.pause = code, pause
        """The reply's HTTP status, if one came, and the seconds to wait before another try."""

    @property
    def is_bad_record(self) -> bool:
        """Whether the service refused the recommendation record itself, and is not just down."""
        return self.code in (400, 413, 422)


class _Reply(pydantic.BaseModel):
    id: str = pydantic.Field(pattern=r"^[A-Za-z0-9_-]{1,200}$")
    status: str = pydantic.Field(pattern=r"^[a-z_]{1,40}$")
    link: str | None = pydantic.Field(default=None, pattern=r"^(/|https?://)[!-~]{1,2000}$")


class ReportClient:
    """Posts recommendation records to the report service at `url`, with no proxy or redirects."""

    def __init__(self, url: str, token: str) -> None:
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise RecPilotError(f"--report_url is not a URL: {error}") from error
        require(
            parsed.scheme in ("http", "https")
            and bool(parsed.host)
            and 0 < (parsed.port or 80) < 2**16
            and not (parsed.userinfo or parsed.query or parsed.fragment),
            "--report_url must be the service's address alone, as in http://127.0.0.1:8001.",
        )
        require(
            bool(re.fullmatch(r"[!-~]*", token)),
            "The report service's token may have only printable ASCII, with no spaces.",
        )
        self._base = str(parsed).rstrip("/")
        self._url = f"{self._base}/v1/reports"
        self._http = httpx.AsyncClient(
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {token}"} if token else {}),
            verify=ssl.create_default_context(),
            trust_env=False,
            timeout=None,
        )
        self._breaker = CircuitBreaker(threshold=1)

    async def close(self) -> None:
        await self._http.aclose()

    async def send(self, record: RecordDict, seconds: float) -> Receipt:
        """Posts a recommendation record once. Raises `NotAccepted` unless confirmed in time."""
        try:
            async with asyncio.timeout(seconds):
                reply = await self._http.post(self._url, content=json.dumps(record))
        except TimeoutError as error:
            raise NotAccepted(f"The report service did not answer in {seconds:g} s.") from error
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise NotAccepted(f"Cannot reach the report service: {cause}") from error
        if (code := reply.status_code) not in (200, 202):
            asked = reply.headers.get("retry-after", "")
            pause = min(int(asked), LONGEST_PAUSE) if re.fullmatch(r"[0-9]{1,9}", asked) else 1
            said = " ".join(re.sub(r"[^ -~]", " ", reply.text[:300]).split())
            raise NotAccepted(f"The report service answered {code}: {said}", code, pause)
        try:
            found = _Reply.model_validate_json(reply.content)
        except pydantic.ValidationError as error:
            raise NotAccepted("The report service's reply has no id and status.", code) from error
        link = found.link or f"/v1/reports/{found.id}.html"
        url = self._base + link if link[0] == "/" else link
        return {"id": found.id, "status": found.status, "url": url}

    async def send_or_fail_fast(self, record: RecordDict, seconds: float) -> Receipt:
        """Posts a recommendation record, but fails at once if the service was just down or full."""
        if self._breaker.is_open:
            raise NotAccepted(self._breaker.cause)
        try:
            # No success is recorded: a call that was already in flight must not cut a pause short.
            return await self.send(record, seconds)
        except NotAccepted as error:
            if not error.is_bad_record:
                self._breaker.record_failure(str(error), error.pause)
            raise
