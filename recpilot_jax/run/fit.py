"""Training from Python: the code behind `recpilot_jax.fit`, and the `FittedRun` it returns."""

import collections
import dataclasses
import functools
import logging
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.inputs import DataInput
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.learner.cluster import is_leader
from recpilot_jax.learner.cpu import use_one_heap
from recpilot_jax.learner.own_rewards import RewardFunction
from recpilot_jax.model.recommender import Recommender
from recpilot_jax.run.config import changes
from recpilot_jax.run.pipeline import RunRequest, allow_cpu_platform, train_run
from recpilot_jax.run.refit import FINAL
from recpilot_jax.run.setup.gin_config import GinSettings, as_bindings
from recpilot_jax.run.summary.terminal import make_console
from recpilot_jax.run.tracking.tracker import require_trackers
from recpilot_jax.storage.buckets import explained
from recpilot_jax.storage.paths import Location, locate

PathName = str | os.PathLike[str]
_OWN_REWARDS = "GrpoConfig.own_rewards"


@dataclasses.dataclass(frozen=True)
class FittedRun:
    """A finished run: its folder, its results and its exported models."""

    folder: Location
    results: dict[str, Any] = dataclasses.field(repr=False)
    """The contents of the run's `results.json`."""
    why_no_final: str | None = dataclasses.field(default=None, repr=False)

    @functools.cached_property
    def model(self) -> Recommender:
        """The run's tested export, which is loaded when it is first asked for."""
        return Recommender(self.folder / "export")

    @functools.cached_property
    def final(self) -> Recommender:
        """The export's refit on all sessions, which is the model to serve."""
        require(
            self.why_no_final is None,
            f"{self.folder} has no refit, since {self.why_no_final}. Use `model`.",
        )
        return Recommender(self.folder / FINAL)


def fit(
    data: DataInput,
    run_dir: PathName,
    *,
    gin_files: Sequence[PathName],
    settings: Mapping[str, Any],
    data_settings: Mapping[str, Any],
    rewards: Mapping[RewardFunction | str, float],
    init_from: PathName | None,
    progress: bool,
    track: Sequence[str] = (),
) -> FittedRun:
    """Checks the arguments of `recpilot_jax.fit`, and trains the run that they describe."""
    require(data.log is not None, "fit needs a log: a table, a path or a prepared folder.")
    require(
        isinstance(gin_files, list | tuple) and len(gin_files) > 0,
        f"gin_files is a list such as ['grpo.gin'], not {gin_files!r:.80}.",
    )
    bindings = as_bindings(settings)
    named = _named(rewards)
    functions = {name: own for name, own in named.items() if not isinstance(own, str)}
    more = {f"DataConfig.{name}": value for name, value in data_settings.items()}
    if named:
        more[_OWN_REWARDS] = {name: float(rewards[own]) for name, own in named.items()}
    for name in more:
        twice = name in settings or (
            name.endswith(".min_item_events") and "MIN_ITEM_EVENTS" in settings
        )
        require(not twice, f"{name} is given both in settings and as an argument.")

    # Orbax and grain warn about their own internals through absl.
    logging.getLogger("absl").setLevel(logging.ERROR)
    use_one_heap()
    allow_cpu_platform()
    with explained():
        files = [_text(file, "A gin file") for file in gin_files]
        config = (gin := GinSettings(files, bindings + as_bindings(more))).config()
        require(
            not named or config.grpo.steps != 0,
            "Rewards are used by GRPO, and this run has no GRPO steps. Give grpo.gin.",
        )
        if data.is_prepared:
            _require_as_prepared(data, config.data, {*settings, *more})
        folder = locate(_text(run_dir, "run_dir"))
        earlier = None if init_from is None else _text(init_from, "init_from")
        request = RunRequest(
            folder, data, gin, earlier, functions, trackers=require_trackers(track)
        )
        console = make_console(quiet=not (progress and is_leader()))
        return FittedRun(folder, *train_run(request, console))


def _require_as_prepared(data: DataInput, asked: DataConfig, named: set[str]) -> None:
    """Refuses a catalogue, or a data setting in `named`, that would alter prepared data."""
    named = named | changes(DataConfig(), asked).keys()
    differing = changes(asked, Dataset(locate(data.log)).config).keys() & named
    late = sorted(differing) + ["items"] * (data.items is not None)
    require(
        not late,
        f"{data.log} is already prepared. Give {', '.join(late)} to prepare_log instead.",
    )


def _text(path: PathName, what: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise RecPilotError(f"{what} is a path, not {type(path).__name__}.")
    return os.fspath(path)


def _named(rewards: Mapping[RewardFunction | str, float]) -> dict[str, RewardFunction | str]:
    """Names each reward function as gin would, so that `train` can import it to resume the run."""
    usage = "rewards maps each function or name to its weight, as in {margin: 0.5}"
    require(isinstance(rewards, Mapping), f"{usage}, and is not a {type(rewards).__name__}.")
    named, uses = dict[str, RewardFunction | str](), collections.Counter[str]()
    for function, weight in rewards.items():
        require(
            (callable(function) or isinstance(function, str)) and isinstance(weight, numbers.Real),
            f"{usage}, not {function!r:.80} to {weight!r:.40}.",
        )
        if isinstance(function, str):
            named[function] = function
            continue
        inner = getattr(function, "func", function)  # A `functools.partial` has no name.
        owner = inner if hasattr(inner, "__name__") else type(inner)
        name = f"{owner.__module__}.{owner.__name__.strip('<>')}"
        uses[name] += 1
        named[name if uses[name] == 1 else f"{name}_{uses[name]}"] = function
    return named
