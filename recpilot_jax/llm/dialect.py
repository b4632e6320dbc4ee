"""What one server wants in a chat request, as learnt from its own refusals and replies."""

import json
import re
from collections.abc import Mapping
from typing import Any

TEMPERATURE = 0.2
TOKENS_FOR_THINKING = 0, 4096, 16_384
"""A reply's cap is raised by the next of these whenever thinking has used it up."""
_CAPS = "max_tokens", "max_completion_tokens"
_TOO_LARGE = re.compile("too large|maximum context length|greater than|exceeds")
_OF_THE_CAP = re.compile("max_(completion_)?tokens|in the completion|output tokens")

_LIMITS = "maxItems", "minItems", "maxLength", "minLength", "maximum", "minimum"
"""Anthropic refuses a schema with these. Replies are checked against them all the same."""


class Dialect:
    """Builds requests. A field that the user's `options` set is never changed."""

    def __init__(self, options: Mapping[str, Any], seed: int | None = None) -> None:
        self._options, self._seed, self._thinking = options, seed, 0
        self._cap = None if set(_CAPS) & options.keys() else _CAPS[0]
        self._left_out: set[str] = set()
        self._takes_schemas = self._takes_limits = True

    def fields(self, tokens: int, schema: dict[str, Any]) -> dict[str, Any]:
        """Returns a request's fields, besides the model and the messages."""
        schema = schema if self._takes_limits else _without_limits(schema)
        by_schema = {"type": "json_schema", "json_schema": schema}
        fields: dict[str, Any] = {
            "temperature": TEMPERATURE,
            "seed": self._seed,
            "response_format": by_schema if self._takes_schemas else {"type": "json_object"},
        }
        fields |= {self._cap: tokens + self._thinking} if self._cap else {}
        fields |= dict.fromkeys(self._left_out) | dict(self._options)
        return {name: value for name, value in fields.items() if value is not None}

    def learns_from_refusal(self, request: Mapping[str, Any], said: str) -> bool:
        """Adapts to a 400 that names a field of a request. Returns whether to send it again."""
        own, form = request.keys() - self._options.keys(), request.get("response_format", {})
        names_a_limit = form != _without_limits(form) and any(limit in said for limit in _LIMITS)
        if own & set(_CAPS) and _TOO_LARGE.search(said) and _OF_THE_CAP.search(said):
            self._cap = None  # The server then gives whatever its context has room for.
        elif _CAPS[0] in own and _CAPS[1] in said:
            self._cap, self._thinking = _CAPS[1], max(self._thinking, TOKENS_FOR_THINKING[1])
        elif refused := {x for x in own & {"temperature", "seed"} if re.search(rf"\b{x}\b", said)}:
            self._left_out |= refused
        elif "response_format" in own and names_a_limit:
            self._takes_limits = False
        elif "response_format" in own and re.search("response_(format|schema)|json_schema", said):
            self._takes_schemas = False
            if form["type"] == "json_object":
                self._left_out.add("response_format")
        else:
            return False
        return True

    def makes_room_to_think(self, request: Mapping[str, Any], tokens: int) -> bool:
        """Raises the cap that a request's thinking used up. Returns whether to send it again."""
        if not self._cap or not (cap := next(filter(None, map(request.get, _CAPS)), 0)):
            return False
        more = next((own for own in TOKENS_FOR_THINKING if own > cap - tokens), 0)
        self._thinking = max(self._thinking, more)
        return bool(more)


def _without_limits(schema: dict[str, Any]) -> dict[str, Any]:
    """Returns a JSON Schema without `maxItems` and the like, but keeps any property so named."""

    def strip(node: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in node.items() if k not in _LIMITS or not isinstance(v, int | float)}

    return json.loads(json.dumps(schema), object_hook=strip)
