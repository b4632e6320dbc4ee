"""Builds the pydantic types of LLM replies, which may name only existing tools, items and rows."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import pydantic


def shape(name: str, fields: Mapping[str, Any]) -> type[pydantic.BaseModel]:
    """Creates a pydantic model in which every field is required."""
    declared: dict[str, Any] = {field: (kind, ...) for field, kind in fields.items()}
    return pydantic.create_model(name, **declared)


def list_of(kind: Any, most: int, least: int = 0) -> Any:
    return Annotated[list[kind], pydantic.Field(min_length=least or None, max_length=most)]


def some_of(options: Iterable[str], most: int, least: int = 0) -> Any:
    """Returns the type of a list of up to `most` of the options.

    Unknown names are dropped rather than refused: not every server enforces the schema, and one
    stray name should not lose the reply.
    """
    known = tuple(dict.fromkeys(options))

    def sifted(said: Any) -> Any:
        if not isinstance(said, list):
            return said
        return [name for name in dict.fromkeys(map(str, said)) if name in known][:most]

    fewest = pydantic.Field(json_schema_extra={"minItems": least} if least and known else None)
    listed = list_of(Literal[known], most) if known else list_of(str, 0)
    return Annotated[listed, fewest, pydantic.BeforeValidator(sifted)]
