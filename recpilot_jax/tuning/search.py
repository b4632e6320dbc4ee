"""A search's loop over trials, which ends by writing the best settings as a gin file."""

import shutil
import time
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import distribution_to_json
from optuna.trial import FrozenTrial, TrialState
from rich.console import Console

from recpilot_jax.data.inputs import DataInput
from recpilot_jax.data.prepare import ProgressCallback
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.run.pipeline import RunRequest
from recpilot_jax.run.setup.gin_config import GinSettings, by_gin_name
from recpilot_jax.run.setup.lock import scratch_for
from recpilot_jax.run.setup.run_data import prepared
from recpilot_jax.storage.files import write_text
from recpilot_jax.tuning.ledger import PLAN, Ledger, search_lock
from recpilot_jax.tuning.space import NDCG, Space, metric_for, searched_stages
from recpilot_jax.tuning.trials import Pruning, score, supervised_only

BEST, DATA, SUPERVISED = "best.gin", "data", "supervised"


class Search:
    """A search in `folder`. Making one checks the settings, and prepares the data once."""

    def __init__(
        self,
        folder: Path,
        data: DataInput | None,
        settings: GinSettings,
        space: Space,
        report: ProgressCallback,
    ) -> None:
        self._folder, self._settings, self._space = folder, settings, space
        self._config = config = settings.config()
        self._stages = searched_stages(space, settings)
        self._metric = metric_for(self._stages, config)
        folder.mkdir(parents=True, exist_ok=True)
        with search_lock(folder):
            names = {x.name for x in folder.iterdir() if not x.name.startswith(".")}
            require(PLAN in names or not names, f"{folder} holds other files. Name another --out.")
            with scratch_for(folder) as scratch:
                source = data.open() if data else None
                dataset = prepared(source, config, folder, scratch, report)
                plan = {
                    "data": [dataset.fingerprint, dataset.source],
                    **{name: repr(value) for name, value in by_gin_name(config).items()},
                    "ranges": {name: distribution_to_json(x) for name, x in space.items()},
                }
                self._ledger = Ledger(folder, plan)
                if dataset.folder == scratch / DATA:
                    if not (folder / DATA).exists():
                        (scratch / DATA).rename(folder / DATA)
                    dataset = Dataset(folder / DATA)
        self.dataset = dataset

    def run(self, trials: int, console: Console) -> RunRequest | None:
        """Takes trials until there are enough, and returns the request that tests the best.

        It returns None while another process has a trial running, which then does the test.
        """
        ledger, label = self._ledger, "NDCG@10" if self._metric == NDCG else "hit rate"
        console.print(f"Searching {', '.join(self._space)}, by validation {label}.")
        if self._stages == {"grpo"}:
            with search_lock(self._folder):
                config = supervised_only(self._config)
                score(self._folder / SUPERVISED, self.dataset, config, Pruning(None, NDCG))
        while True:
            with ledger.next_trial(self._space, trials, self._config.seed) as trial:
                if trial is None:
                    break
                began, outcome = time.monotonic(), self._tried(trial)
            seconds, own = time.monotonic() - began, _described(trial.params)
            console.print(f"Trial {trial.number}: {outcome} in {seconds:.0f} s, with {own}.")
            ledger.drop_beaten_runs()
        if ledger.in_state(TrialState.RUNNING):
            return None
        if (best := ledger.best()) is None:
            raise RecPilotError("No trial finished. The lines above give each one's cause.")
        console.print(self._verdict(best, label))
        settings = self._settings.with_values(best.params)
        write_text(self._folder / BEST, settings.as_file(settings.config()))
        data = DataInput(str(self.dataset.folder))
        return RunRequest(ledger.run_folder(best.number), data, settings)

    def _tried(self, trial: optuna.Trial) -> str:
        """Trains a trial and records its end, which it returns in words."""
        folder, study = self._ledger.run_folder(trial.number), self._ledger.study
        pruning = Pruning(trial, self._metric)
        try:
            config = self._settings.with_values(trial.params).config()
            if "grpo" not in self._stages:
                config = supervised_only(config)
            elif "sl" not in self._stages:
                shutil.copytree(self._folder / SUPERVISED, folder)
            value = score(folder, self.dataset, config, pruning)
        except optuna.TrialPruned:
            study.tell(trial, state=TrialState.PRUNED)
            return f"pruned at validation {pruning.validations}"
        except RecPilotError as error:
            if not trial.params:  # Whatever stops the given settings would stop every trial.
                raise
            study.tell(trial, state=TrialState.PRUNED)
            return f"failed ({error})"
        study.tell(trial, value)
        return f"{value:.4f}"

    def _verdict(self, best: FrozenTrial, label: str) -> str:
        finished = self._ledger.in_state(TrialState.COMPLETE)
        given = "".join(f", against {x.value:.4f} as given" for x in finished if not x.params)
        return (
            f"The best is trial {best.number}, with {_described(best.params)}. Its validation "
            f"{label} is {best.value:.4f}{given * bool(best.params)}. The best of many trials "
            "flatters itself, so go by its test."
        )


def _described(values: dict[str, Any]) -> str:
    shown = {x: f"{v:.3g}" if isinstance(v, float) else repr(v) for x, v in values.items()}
    return ", ".join(f"{x} = {v}" for x, v in shown.items()) or "the settings as given"
