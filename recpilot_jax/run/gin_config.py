"""Gin files and bindings become a checked, frozen `RunConfig`, and leave no state in gin."""

import contextlib
import dataclasses
import difflib
import io
import re
import threading
import tokenize
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import gin
import numpy as np
import pydantic

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.run.config import PARTS, KeptNetwork, RunConfig
from recpilot_jax.storage.paths import Location, locate

MACROS = ("SEED", "SL_STEPS", "GRPO_STEPS", "BATCH_SIZE", "MIN_ITEM_EVENTS", "MIXTURE_OR_TASK_NAME")
_PACKAGE = Path(__file__).parent.parent
BUILT_IN = next(path for root in (_PACKAGE, _PACKAGE.parent) for path in root.glob("gin_configs"))
"""The built-in gin files lie inside the package in a wheel, and beside it in a checkout."""

_CONFIGURABLE = {
    cls: gin.external_configurable(cls, denylist=list(PARTS) if cls is RunConfig else None)
    for cls in (RunConfig, *PARTS.values())
}
_SETTINGS = [
    f"{cls.__name__}.{field.name}"
    for cls in _CONFIGURABLE
    for field in dataclasses.fields(cls)
    if field.name not in PARTS
]
_GIN_IN_USE = threading.Lock()
_DEFAULT_NETWORK = "models", "default.gin"


def load_config(
    files: Sequence[str],
    bindings: Sequence[str] = (),
    search_paths: Sequence[str] = (),
    kept: KeptNetwork | None = None,
) -> tuple[RunConfig, str]:
    """Returns the config that the files and then the bindings describe, and its own gin file.

    `models/default.gin` gives way to the network that the run must keep, or that later files and
    bindings choose, so that none of its settings reach another network. A built-in file that
    adjusts a run file, such as `data/everything.gin`, adjusts `grpo.gin` if it comes first.
    """
    if files and (first := _find(files[0], [Path(), BUILT_IN])):
        files = [*["grpo.gin"] * (first.parent.parent == BUILT_IN), *files]
    sizes = [f"PolicyConfig.{name} = {size}" for name, size in kept.sizes.items()] if kept else []

    def loaded(*networks: str) -> tuple[RunConfig, str]:
        default = [f"include 'models/{name}.gin'" for name in networks]
        return _load(files, bindings, search_paths, "\n".join([*default, *sizes]))

    found = _load(files, bindings, search_paths, None)
    network = kept.name if kept else found[0].policy.network
    if network == "causal" and found[0].seqio_task and not kept:
        network = "copy"  # A Task holds single examples, and not users' whole clickstreams.
    if network == "causal":
        return loaded("causal") if sizes else found
    # The paper's file goes after the copy network's, unless the user has set what it would.
    is_implied = network == "paper" and found[0].policy.copy_head
    return loaded("copy", "paper") if is_implied else loaded("copy")


def _load(
    files: Sequence[str], bindings: Sequence[str], search_paths: Sequence[str], network: str | None
) -> tuple[RunConfig, str]:
    roots = [Path(), *map(locate, search_paths), *(locate(file).parent for file in files)]
    roots += [BUILT_IN, BUILT_IN.parent]
    built_in = ", ".join(sorted(str(p.relative_to(BUILT_IN)) for p in BUILT_IN.rglob("*.gin")))
    with _empty_gin_state(roots, network):
        for file in files:
            missing = f"There is no gin file {file}. Built in are: {built_in}."
            require(_find(file, roots) is not None, missing)
            _parse(gin.parse_config_file, file, f"the gin file {file}")
        for binding in bindings:
            _parse(gin.parse_config, binding, f"the gin binding {binding!r}")
        _refuse_unused_bindings(gin.config_str(), bindings)
        parts = {name: _build(cls) for name, cls in PARTS.items()}
        return _build(RunConfig, **parts), gin.operative_config_str()


def as_bindings(settings: Mapping[str, Any]) -> list[str]:
    """Writes Python values as gin bindings. Text stays text, and is never a macro or reference."""
    require(
        isinstance(settings, Mapping),
        f"settings is a dict such as {{'SL_STEPS': 200}}, not {settings!r:.80}.",
    )
    for name in settings:
        known = name in (*MACROS, *_SETTINGS) or str(name).isidentifier()  # A user's own macro.
        require(known, f"Unknown setting {name}.{_suggestion(str(name))}")
    return [f"{name} = {_literal(name, value)!r}" for name, value in settings.items()]


def _literal(name: str, value: Any) -> Any:
    """Returns the value in the plain types whose `repr` gin can parse."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {_literal(name, key): _literal(name, inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_literal(name, inner) for inner in value)
    is_plain = type(value) in (type(None), bool, int, str) or (
        type(value) is float and np.isfinite(value)
    )
    require(is_plain, f"The setting {name} cannot be {value!r:.80}: give a finite number or text.")
    return value


@contextlib.contextmanager
def _empty_gin_state(roots: Sequence[Location], network: str | None) -> Iterator[None]:
    """Sets gin's global state aside, since the calling program may use gin itself.

    Gin's own file readers go too. One of them looks among Python packages, and fails on
    `include 'data/x.gin'` if the working directory has a folder named `data`.
    """

    def open_file(name: str) -> io.TextIOWrapper:
        path = _find(name, roots) or Path(name)
        is_replaced = network is not None and path.parts[-2:] == _DEFAULT_NETWORK
        file: Any = io.BytesIO(f"{network}\n".encode()) if is_replaced else path.open("rb")
        return io.TextIOWrapper(file, encoding="utf-8-sig")

    with (
        _GIN_IN_USE,
        mock.patch.multiple(
            gin.config,
            _CONFIG={},
            _OPERATIVE_CONFIG={},
            _SINGLETONS={},
            _IMPORTS=set(),
            _CONFIG_IS_LOCKED=False,
            _FILE_READERS=[(open_file, lambda name: _find(name, roots) is not None)],
        ),
    ):
        yield


def _find(name: str, roots: Sequence[Location]) -> Location | None:
    path = locate(name)
    places = [path] if path.is_absolute() else [root / name for root in roots]
    return next((place for place in places if place.is_file()), None)


def _parse(parse: Any, text: str, what: str) -> None:
    try:
        parse(text)
    except (SyntaxError, tokenize.TokenError) as error:
        line = (
            f" at {error.text.strip()!r}" if isinstance(error, SyntaxError) and error.text else ""
        )
        raise RecPilotError(
            f"Cannot parse {what}{line}. Write NAME=VALUE with a Python value; text needs quotes, "
            """as in --gin.PolicyConfig.dtype="'bfloat16'"."""
        ) from error
    except (ValueError, OSError, ImportError) as error:
        cause = " ".join(str(error).split())
        names = re.findall(r"\w+\.\w+(?= *=)", f"{text} {cause}")
        hint = _suggestion(names[-1]) if names else ""
        raise RecPilotError(f"In {what}: {cause}{hint}") from error


def _refuse_unused_bindings(config: str, typed: Sequence[str]) -> None:
    """Refuses macros and scopes that nothing uses, which gin would accept in silence."""
    bound = set(re.findall(r"^([\w./]+) =", config, re.MULTILINE))
    referred_to = set(re.findall(r"%([\w./]+)", config))
    for name in sorted(bound - referred_to - {*MACROS, *_SETTINGS}):
        raise RecPilotError(f"Unknown gin binding {name}.{_suggestion(name)}")
    given = {binding.partition("=")[0].strip() for binding in typed}
    # A file may override what a built-in macro feeds, but then it has included the others.
    for name in sorted((given if referred_to & {*MACROS} else bound) & {*MACROS} - referred_to):
        raise RecPilotError(
            f"{name} would change nothing, because no setting refers to it. "
            "Give --gin_file=grpo.gin or sl.gin first, or include one of them, and do not also "
            "set what it stands for."
        )
    for name in sorted(referred_to - bound):
        raise RecPilotError(f"The gin macro %{name} is used but never set.")


def _suggestion(name: str) -> str:
    known = {setting.lower(): setting for setting in (*MACROS, *_SETTINGS)}
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f" Did you mean {known[close[0]]}?" if close else ""


def _build(cls: type, **parts: Any) -> Any:
    types, rules = typing.get_type_hints(cls), pydantic.ConfigDict(strict=True, allow_inf_nan=False)
    try:
        bindings = gin.get_bindings(cls.__name__)
    except RecursionError as error:
        raise RecPilotError(f"A gin macro that {cls.__name__} uses refers to itself.") from error
    for field, value in bindings.items():
        name = f"{cls.__name__}.{field}"
        try:
            pydantic.TypeAdapter(types[field], config=rules).validate_python(value)
        except pydantic.ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Input ")
            raise RecPilotError(_with_macros(f"{name} {cause}, not {value!r}.")) from error
    try:
        return cls(**vars(_CONFIGURABLE[cls](**parts)))
    except RecPilotError as error:
        raise RecPilotError(_with_macros(str(error).splitlines()[0])) from error


def _with_macros(message: str) -> str:
    """Names the macro that set a faulty value, since that is what the user typed."""
    for setting, macro in re.findall(r"^(\S+) = %(\S+)$", gin.config_str(), re.MULTILINE):
        message = message.replace(f"{setting} ", f"{macro} ({setting}) ")
    return message
