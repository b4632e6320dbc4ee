"""Turns gin files and bindings into a checked, frozen `RunConfig`."""

import copy
import dataclasses
import difflib
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.networks.registry import default_network, named_network
from recpilot_jax.run.config import PARTS, RunConfig
from recpilot_jax.run.setup.gin_files import BUILT_IN, GinReader, Macro
from recpilot_jax.storage import migrations
from recpilot_jax.storage.paths import locate

MACROS = ("SEED", "SL_STEPS", "GRPO_STEPS", "BATCH_SIZE", "MIN_ITEM_EVENTS", "MIXTURE_OR_TASK_NAME")
SIZES = (
    *("width", "item_width", "mlp_width", "heads", "head_width"),
    *("encoder_layers", "decoder_layers", "attention", "options"),
)
"""The fields of `PolicyConfig` that a warm start takes from the earlier exported model."""
NETWORK = "PolicyConfig.network"
_SETTINGS = [
    f"{cls.__name__}.{field.name}"
    for cls in (RunConfig, *PARTS.values())
    for field in dataclasses.fields(cls)
    if field.name not in (*PARTS, "traits")
]


class GinSettings:
    """The settings that a command's gin files and bindings give. The constructor reads them once.

    If the first file is a built-in add-on, such as `data/everything.gin`, `grpo.gin` is read before
    it.
    """

    def __init__(
        self, files: Sequence[str], bindings: Sequence[str] = (), search_paths: Sequence[str] = ()
    ) -> None:
        first = files and GinReader([Path()]).find(files[0])
        files = [*["grpo.gin"] * bool(first and first.parent.parent == BUILT_IN), *files]
        reader = GinReader([Path(), *map(locate, search_paths), *(locate(x).parent for x in files)])
        for file in files:
            reader.read_file(file)
        for binding in bindings:
            reader.read(binding.encode(), f"the gin binding {binding!r}")
        self._imports = list(dict.fromkeys(reader.imports))
        typed = {binding.partition("=")[0].strip() for binding in bindings}
        self._bind(migrations.gin_bindings(reader.bindings), typed)

    def _bind(self, bindings: dict[str, Any], typed: set[str]) -> None:
        self._bindings, self._used = bindings, set[str]()
        self._values = {x: self._resolved(own) for x, own in bindings.items() if x in _SETTINGS}
        self._refuse_unused(typed)

    def with_values(self, values: Mapping[str, Any]) -> "GinSettings":
        """Returns these settings with some more bindings, which are given as Python values."""
        other = copy.copy(self)
        other._bind(self._bindings | dict(values), {*values})
        return other

    @property
    def names_a_network(self) -> bool:
        return NETWORK in self._values

    def config(self, stored: Mapping[str, Any] | None = None) -> RunConfig:
        """Returns the config that the bindings describe.

        A setting that they leave out comes from `stored`, which has those of a resumed run or of a
        warm start. Failing that it comes from the network's gin file, the network's `defaults`, or
        the dataclass.
        """
        # Hosts share the stored settings as JSON, which turns tuples into lists.
        stored = {x: tuple(v) if isinstance(v, list) else v for x, v in (stored or {}).items()}
        is_its_network = self._values.get(NETWORK) in (None, stored.get(NETWORK))
        asked = {**(stored if is_its_network else {}), **self._values}
        name = asked.get(NETWORK, default_network(bool(asked.get("RunConfig.seqio_task"))))
        require(isinstance(name, str), f"{NETWORK} should be a name, not {name!r}.")
        network, reader = named_network(name), GinReader()
        if name.isidentifier():
            reader.read_file(f"models/{name}.gin")
        for setting in network.defaults:
            require(setting in _SETTINGS, f"The defaults of {name} have no setting: {setting}.")
        values = {**network.defaults, **reader.bindings, **asked, NETWORK: name}
        values |= {x: own for x, own in network.defaults.items() if values[x] is None}
        parts = {part: self._built(cls, values) for part, cls in PARTS.items()}
        of_policy = {"traits": network.traits, "hyper": parts.pop("hyper")}
        parts["policy"] = dataclasses.replace(parts["policy"], **of_policy)
        return self._built(RunConfig, values, **parts)

    def as_file(self, config: RunConfig) -> str:
        """Returns a self-contained gin file that gives `config`, with the user's macros kept."""
        lines = [*self._imports, *(f"{x} = {self._bindings[x]!r}" for x in sorted(self._used))]
        for name, value in by_gin_name(config).items():
            bound, part = self._bindings.get(name), name.partition(".")[0]
            is_first = not lines or not lines[-1].lstrip().startswith(f"{part}.")
            lines.append(
                "\n" * is_first + f"{name} = {bound if isinstance(bound, Macro) else value!r}"
            )
        return "\n".join(lines).lstrip() + "\n"

    def _resolved(self, value: Any, within: tuple[str, ...] = ()) -> Any:
        """Replaces every gin macro in a bound value, and notes that the macro is used."""
        if isinstance(value, Macro):
            require(value.name in self._bindings, f"The gin macro {value} is used but never set.")
            require(value.name not in within, f"The gin macro {value} refers to itself.")
            self._used.add(value.name)
            return self._resolved(self._bindings[value.name], (*within, value.name))
        if isinstance(value, dict):
            return dict(self._resolved(pair, within) for pair in value.items())
        if isinstance(value, list | tuple):
            return type(value)(self._resolved(inner, within) for inner in value)
        return value

    def _refuse_unused(self, typed: set[str]) -> None:
        """Refuses gin bindings that change nothing. `typed` names those given outside files."""
        for name in sorted(self._bindings.keys() - {*self._used, *MACROS, *_SETTINGS}):
            raise RecPilotError(f"Unknown gin binding {name}.{_suggestion(name)}")
        # A file may override what a built-in macro feeds, but then it has included the others.
        given = typed if self._used & {*MACROS} else self._bindings.keys()
        for name in sorted(given & {*MACROS} - self._used):
            raise RecPilotError(
                f"{name} would change nothing, because no setting refers to it. "
                "Give --gin_file=grpo.gin or sl.gin first, or include one of them, and do not also "
                "set what it stands for."
            )

    def _built(self, cls: type, values: Mapping[str, Any], **parts: Any) -> Any:
        """Builds the config class `cls` from gin `values`. Errors name a bad value's macro."""
        types, rules = (
            typing.get_type_hints(cls),
            pydantic.ConfigDict(strict=True, allow_inf_nan=False),
        )
        fields = {x: values[name] for x in types if (name := f"{cls.__name__}.{x}") in values}
        try:
            for field, value in fields.items():
                try:
                    pydantic.TypeAdapter(types[field], config=rules).validate_python(value)
                except pydantic.ValidationError as error:
                    causes = dict.fromkeys(x["msg"].removeprefix("Input ") for x in error.errors())
                    cause = " or ".join(causes).replace("or should be a valid", "or")
                    raise RecPilotError(
                        f"{cls.__name__}.{field} {cause}, not {value!r}."
                    ) from error
            return cls(**fields, **parts)
        except RecPilotError as error:
            message = str(error)
            for name, value in self._bindings.items():
                if isinstance(value, Macro):
                    message = message.replace(f"{name} ", f"{value.name} ({name}) ")
            raise RecPilotError(message) from error


def by_gin_name(config: RunConfig) -> dict[str, Any]:
    """Returns every setting of a config, under a name such as `PolicyConfig.width`."""
    fields = vars(config) | vars(config.policy)
    parts = {type(part).__name__: part for part in (config, *map(fields.get, PARTS))}
    return {x: getattr(parts[x.partition(".")[0]], x.partition(".")[2]) for x in _SETTINGS}


def settings_of(policy: PolicyConfig, fields: Sequence[str]) -> dict[str, Any]:
    """Returns some fields of a stored `PolicyConfig`, and its hyperparameters, by gin name."""
    hyper = {f"Hyperparameters.{name}": value for name, value in vars(policy.hyper).items()}
    return hyper | {f"PolicyConfig.{name}": getattr(policy, name) for name in fields}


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
    if hasattr(value, "__qualname__") and name in (NETWORK, "GrpoConfig.objective"):
        require("<" not in value.__qualname__, f"Define {value.__name__} outside any function.")
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, Mapping):
        return {_literal(name, key): _literal(name, inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_literal(name, inner) for inner in value)
    is_plain = type(value) in (type(None), bool, int, str) or (
        type(value) is float and np.isfinite(value)
    )
    require(is_plain, f"The setting {name} cannot be {value!r:.80}: give a finite number or text.")
    return value


def _suggestion(name: str) -> str:
    known = {setting.lower(): setting for setting in (*MACROS, *_SETTINGS)}
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f" Did you mean {known[close[0]]}?" if close else ""
