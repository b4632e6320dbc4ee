"""Signed links, each of which opens one report's page without the service's API token."""

import hashlib
import hmac

import pydantic

from recpilot_jax.errors import RecPilotError, require

PAGES = "/pages/"


class Links:
    """Signs and checks report links with the service's API token. A new token voids them all."""

    def __init__(self, token: str, public_url: str = "") -> None:
        self._key, self._base = token.encode(), public_url.rstrip("/")
        if public_url:
            _require_an_address(public_url)
            require(bool(token), "--public_url needs RECPILOT_REPORT_TOKEN, to sign the links.")

    def to(self, id: str) -> str:
        """Returns a report's link, which is a path on the service if there is no public address."""
        return f"{self._base}{PAGES}{id}/{self._signature(id)}"

    def report_of(self, path: str) -> str | None:
        """Returns the report id in a link's `ID/SIGNATURE`, or None if the signature is wrong."""
        id, _, signature = path.partition("/")
        return id if hmac.compare_digest(signature.encode(), self._signature(id).encode()) else None

    def _signature(self, id: str) -> str:
        return hmac.new(self._key, f"page {id}".encode(), hashlib.sha256).hexdigest()[:32]


def _require_an_address(text: str) -> None:
    usage = "--public_url must be an address with no query, as in https://shop.example/advice."
    try:
        url = pydantic.HttpUrl(text)
    except ValueError:
        raise RecPilotError(usage) from None
    is_plain = text.isascii() and text.isprintable() and not set(" ?#") & set(text)
    require(is_plain and not url.username and "://" in text, usage)
