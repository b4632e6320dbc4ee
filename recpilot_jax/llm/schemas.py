"""Describes an LLM's expected reply: as a pydantic model, a JSON Schema and a line of prompt."""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import pydantic

MOST_OPTIONS = 20
"""An LLM's prompt lists a reply field's allowed values only if there are at most this many."""


def reply_model(name: str, fields: Mapping[str, Any]) -> type[pydantic.BaseModel]:
    """Creates a pydantic model whose required fields have the given JSON keys and types."""
    # The keys are aliases, since a catalogue's words need not be valid pydantic field names.
    declared: dict[str, Any] = {
        f"field_{number}": (kind, pydantic.Field(alias=key))
        for number, (key, kind) in enumerate(fields.items())
    }
    return pydantic.create_model(name, **declared)


def list_of(kind: Any, most: int, least: int = 0) -> Any:
    return Annotated[list[kind], pydantic.Field(min_length=least or None, max_length=most)]


def some_of(options: Iterable[str], most: int, least: int = 0) -> Any:
    """Returns a pydantic type for a list of up to `most` of the options.

    Unknown names are dropped rather than refused: not every server enforces the schema, and one
    stray name should not lose the reply.
    """
    known = tuple(dict.fromkeys(options))

    def sifted(given: Any) -> Any:
        if not isinstance(given, list):
            return given
        return [name for name in dict.fromkeys(map(str, given)) if name in known][:most]

    fewest = pydantic.Field(json_schema_extra={"minItems": least} if least and known else None)
    listed = list_of(Literal[known], most) if known else list_of(str, 0)
    return Annotated[listed, fewest, pydantic.BeforeValidator(sifted)]


def asked_among(options: Iterable[str], most: int, least: int = 0) -> Any:
    """Returns a list type whose JSON Schema limits its values, but which validates any list.

    The caller thus sees any name that the LLM invented, and can report it.
    """
    known: list[Any] = list(dict.fromkeys(options))
    limits: dict[str, Any] = {"maxItems": most if known else 0}
    if known:
        limits["items"] = {"type": "string", "enum": known}
        limits |= {"minItems": least} if least else {}
    name = Annotated[str, pydantic.Field(coerce_numbers_to_str=True)]
    return Annotated[list[name], pydantic.Field(json_schema_extra=limits)]


def strict_schema(shape: type[pydantic.BaseModel]) -> dict[str, Any]:
    """Returns a pydantic model's JSON Schema with no `$ref`, no defaults and all fields required.

    OpenAI's strict mode needs required fields, and some servers resolve no references. Validation
    is looser: a reply may lack a field that has a default, or have extra ones.
    """
    schema = shape.model_json_schema()
    definitions = schema.pop("$defs", {})

    def strict(node: dict[str, Any]) -> dict[str, Any]:
        node = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        node = {name: value for name, value in node.items() if name != "default"}
        if "items" in node:
            node["items"] = strict(node["items"])
        if "anyOf" in node:
            node["anyOf"] = list(map(strict, node["anyOf"]))
        if "properties" in node:
            node["properties"] = {name: strict(x) for name, x in node["properties"].items()}
            node |= {"required": list(node["properties"]), "additionalProperties": False}
        return node

    return dict(strict(schema))


def reminder(shape: type[pydantic.BaseModel]) -> str:
    """Returns a prompt line that describes the JSON wanted, as some servers ignore the schema."""
    return f"Reply with JSON in this shape: {_outline(strict_schema(shape))}"


def _outline(schema: dict[str, Any]) -> str:
    """Describes a JSON Schema to an LLM in few tokens, as in `{"best": 1 or 2}`."""
    options = schema.get("enum", [schema["const"]] if "const" in schema else [])
    if 0 < len(options) <= MOST_OPTIONS:
        return " or ".join(json.dumps(option, ensure_ascii=False) for option in options)
    if "properties" in schema:
        fields = (
            f"{json.dumps(name)}: {_outline(field)}" for name, field in schema["properties"].items()
        )
        return f"{{{', '.join(fields)}}}"
    if "items" in schema:
        most = f", at most {schema['maxItems']}" if "maxItems" in schema else ""
        return f"[{_outline(schema['items'])}{most}]"
    return _outline(schema["anyOf"][0]) if "anyOf" in schema else str(schema.get("type", "any"))
