"""Reads gin files and bindings with gin's parser, and leaves gin's global state alone."""

import dataclasses
import importlib
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gin import config_parser

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.errors.user_code import blaming
from recpilot_jax.storage.paths import Location, locate

_PACKAGE = Path(__file__).parents[2]
BUILT_IN = next(path for root in (_PACKAGE, _PACKAGE.parent) for path in root.glob("gin_configs"))
"""The built-in gin files lie inside the package in a wheel, and beside it in a checkout."""


@dataclasses.dataclass(frozen=True)
class Macro:
    """A use of a gin macro, such as `%SEED`, whose value is looked up once all files are read."""

    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> str:
        """Reads `@module.Class` as the text `module.Class`, which names a network or a reward."""
        require(not evaluate, f"A setting cannot call @{scoped_configurable_name}().")
        return scoped_configurable_name

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


class GinReader:
    """Collects gin bindings in the order that they are read, so that a later one wins."""

    def __init__(self, roots: Sequence[Location] = ()) -> None:
        """`roots` are the folders to search for gin files, before the built-in folder."""
        self._roots = [*roots, BUILT_IN, BUILT_IN.parent]
        self.bindings: dict[str, Any] = {}
        """The value of each macro, and of each setting by a name such as `PolicyConfig.width`."""
        self.imports: list[str] = []

    def find(self, name: str) -> Location | None:
        places = [path] if (path := locate(name)).is_absolute() else [x / name for x in self._roots]
        return next((place for place in places if place.is_file()), None)

    def read_file(self, name: str, including: tuple[Location, ...] = ()) -> None:
        if (path := self.find(name)) is None:
            built_in = sorted(str(x.relative_to(BUILT_IN)) for x in BUILT_IN.rglob("*.gin"))
            raise RecPilotError(
                f"There is no gin file {name}. Built in are: {', '.join(built_in)}."
            )
        require(path not in including, f"The gin file {name} includes itself.")
        self.read(path.read_bytes(), f"the gin file {name}", (*including, path))

    def read(self, text: bytes, what: str, including: tuple[Location, ...] = ()) -> None:
        for statement in _statements(text, what):
            if isinstance(statement, config_parser.IncludeStatement):
                self.read_file(statement.filename, including)
            elif isinstance(statement, config_parser.ImportStatement):
                with blaming(f"The import in {what}"):
                    importlib.import_module(statement.module)
                self.imports.append(statement.format())
            elif isinstance(statement, config_parser.BindingStatement):
                scope, selector, field, value, _ = statement
                name = f"{selector.rpartition('.')[2]}.{field}" if field else selector
                self.bindings[f"{scope}/{name}" if scope else name] = value


def _statements(text: bytes, what: str) -> Iterator[Any]:
    try:
        yield from config_parser.ConfigParser(text.decode("utf-8-sig"), _Delegate())
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError) as error:
        line = f" at {line.strip()!r}" if (line := getattr(error, "text", None)) else ""
        raise RecPilotError(
            f"Cannot parse {what}{line}. Write NAME=VALUE in UTF-8, with a Python value; text "
            """needs quotes, as in --gin.PolicyConfig.dtype="'bfloat16'"."""
        ) from error
