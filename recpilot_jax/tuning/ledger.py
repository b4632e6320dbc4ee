"""A search's trials, in an Optuna study that several processes share and that survives a kill."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL

from recpilot_jax.errors import require
from recpilot_jax.run.manifest import MANIFEST
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.files import read_manifest, remove_folder, write_json
from recpilot_jax.tuning.space import Space

VERSION = 1
PLAN, STUDY, TRIALS, NAME = "search.json", "study.db", "trials", "recpilot"
RANDOM_TRIALS = 6
"""This many trials are drawn at random before the sampler learns from their scores."""
FULL_TRIALS, UNPRUNED_VALIDATIONS = 3, 2
"""Pruning waits for this many finished trials, and in each trial for this many validations."""


class Ledger:
    """Hands out trials. A running trial's process holds a lock, which a kill releases."""

    def __init__(self, folder: Path, plan: dict[str, Any]) -> None:
        """`plan` is all that the scores depend on. The caller holds the search's lock."""
        self._folder, plan = folder, {"version": VERSION} | plan
        if (folder / PLAN).exists():
            stored = read_manifest(folder / PLAN, VERSION, "a search")
            other = ", ".join(name for name in plan if stored.get(name, plan[name]) != plan[name])
            require(
                not other, f"{folder} holds a search that differs in {other}. Name another --out."
            )
        else:
            write_json(folder / PLAN, plan)
        (folder / TRIALS).mkdir(exist_ok=True)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(
            storage=URL.create("sqlite", database=str(folder / STUDY)).render_as_string(),
            pruner=optuna.pruners.MedianPruner(FULL_TRIALS, UNPRUNED_VALIDATIONS),
            study_name=NAME,
            direction="maximize",
            load_if_exists=True,
        )

    def in_state(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(states=states)

    def run_folder(self, number: int) -> Path:
        return self._folder / TRIALS / str(number)

    @contextlib.contextmanager
    def next_trial(self, space: Space, most: int, seed: int) -> Iterator[optuna.Trial | None]:
        """Claims a trial for the block, or yields None once `most` have ended or are running."""
        with contextlib.ExitStack() as claim:
            with search_lock(self._folder):
                self._requeue_abandoned()
                begun = self.in_state(TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING)
                trial = self._ask(space, seed) if len(begun) < most else None
                if trial:
                    claim.enter_context(self._lock_of(trial.number))
            yield trial

    def _ask(self, space: Space, seed: int) -> optuna.Trial:
        """Draws a trial. The first has the settings as they were given, and so no parameters."""
        asked = self.in_state(*{*TrialState} - {TrialState.FAIL})
        self.study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=(seed + len(asked)) % 2**32, constant_liar=True
        )
        is_first = all(x.params and x.state != TrialState.WAITING for x in asked)
        return self.study.ask({} if is_first else dict(space))

    def _requeue_abandoned(self) -> None:
        for trial in self.in_state(TrialState.RUNNING):
            with contextlib.suppress(BlockingIOError), self._lock_of(trial.number):
                if trial.params:
                    self.study.enqueue_trial(trial.params)
                self.study.tell(trial.number, state=TrialState.FAIL)

    def _lock_of(self, number: int) -> contextlib.AbstractContextManager[None]:
        return locked(self._folder / TRIALS / f".{number}.lock", wait=False)

    def best(self) -> FrozenTrial | None:
        """Returns the finished trial with the highest score. The earliest wins a tie."""
        return max(self.in_state(TrialState.COMPLETE), key=lambda x: x.values, default=None)

    def drop_beaten_runs(self) -> None:
        """Deletes the run folders of ended trials, except the best one and any that was tested."""
        with search_lock(self._folder):
            ended = self.in_state(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
            best = self.best()
            for trial in ended:
                folder = self.run_folder(trial.number)
                if not ((best and trial.number == best.number) or (folder / "config.gin").exists()):
                    remove_folder(folder, MANIFEST)


def search_lock(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Waits until no other process is changing the search in `folder`."""
    return locked(folder / ".search.lock", wait=True)
