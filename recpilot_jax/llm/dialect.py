"""Adapts chat requests to the fields that one LLM server accepts, as its errors reveal."""

import json
import re
from collections.abc import Mapping
from typing import Any

TEMPERATURE = 0.2
REASONING_TOKENS = 0, 4096, 16_384
"""Allowances for an LLM's reasoning, added to `max_tokens`. A cut-off reply moves to the next."""
_CAPS = "max_tokens", "max_completion_tokens"
_TOO_LARGE = re.compile("too large|maximum context length|greater than|exceeds")
_OF_THE_CAP = re.compile("max_(completion_)?tokens|in the completion|output tokens")

_LIMITS = "maxItems", "minItems", "maxLength", "minLength", "maximum", "minimum"
"""JSON Schema keywords that Anthropic's server rejects. The client still checks them in replies."""


class Dialect:
    """Learns which chat request fields one LLM server accepts. The user's `options` always win."""

    def __init__(self, options: Mapping[str, Any], seed: int | None = None) -> None:
        self._options, self._seed, self._reasoning = options, seed, 0
        self._cap = None if set(_CAPS) & options.keys() else _CAPS[0]
        self._left_out: set[str] = set()
        self._takes_schemas = self._takes_limits = True

    def fields(self, tokens: int, schema: dict[str, Any]) -> dict[str, Any]:
        """Returns a chat request's fields, other than the model and the messages."""
        schema = schema if self._takes_limits else _without_limits(schema)
        by_schema = {"type": "json_schema", "json_schema": schema}
        fields: dict[str, Any] = {
            "temperature": TEMPERATURE,
            "seed": self._seed,
            "response_format": by_schema if self._takes_schemas else {"type": "json_object"},
        }
        fields |= {self._cap: tokens + self._reasoning} if self._cap else {}
        fields |= dict.fromkeys(self._left_out) | dict(self._options)
        return {name: value for name, value in fields.items() if value is not None}

    def adapt_to_error(self, request: Mapping[str, Any], error: str) -> bool:
        """Drops or replaces the field that an HTTP 400 names. Returns whether to send again."""
        ours, form = request.keys() - self._options.keys(), request.get("response_format", {})
        names_a_limit = form != _without_limits(form) and any(limit in error for limit in _LIMITS)
        if ours & set(_CAPS) and _TOO_LARGE.search(error) and _OF_THE_CAP.search(error):
            self._cap = None  # The server then gives whatever its context has room for.
        elif _CAPS[0] in ours and _CAPS[1] in error:
            self._cap, self._reasoning = _CAPS[1], max(self._reasoning, REASONING_TOKENS[1])
        elif refused := {
            x for x in ours & {"temperature", "seed"} if re.search(rf"\b{x}\b", error)
        }:
            self._left_out |= refused
        elif "response_format" in ours and names_a_limit:
            self._takes_limits = False
        elif "response_format" in ours and re.search("response_(format|schema)|json_schema", error):
            self._takes_schemas = False
            if form["type"] == "json_object":
                self._left_out.add("response_format")
        else:
            return False
        return True

    def raise_cap(self, request: Mapping[str, Any], tokens: int) -> bool:
        """Raises `max_tokens` after the LLM's reasoning used it up. Returns whether to resend."""
        if not self._cap or not (cap := next(filter(None, map(request.get, _CAPS)), 0)):
            return False
        more = next((extra for extra in REASONING_TOKENS if extra > cap - tokens), 0)
        self._reasoning = max(self._reasoning, more)
        return bool(more)


def _without_limits(schema: dict[str, Any]) -> dict[str, Any]:
    """Returns a JSON Schema without `maxItems` and the like, but keeps any property so named."""

    def strip(node: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in node.items() if k not in _LIMITS or not isinstance(v, int | float)}

    return json.loads(json.dumps(schema), object_hook=strip)
