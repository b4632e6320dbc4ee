"""One run in each experiment tracker, through that tracker's own client and its own variables."""

import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

PROJECT = "recpilot"
STEP = "run_step"
Numbers = Mapping[str, float]


class Client(Protocol):
    """An open run in a tracker. Any of its calls may fail or hang."""

    id: str

    def log(self, step: int, metrics: Numbers) -> None: ...
    def conclude(self, results: Numbers) -> None: ...
    def end(self, has_finished: bool) -> None: ...


class WeightsAndBiases:
    def __init__(self, name: str, earlier_id: str | None, settings: Mapping[str, Any]) -> None:
        import wandb

        # By default the client would also upload the console, which shows the log's figures.
        private = wandb.Settings(console="off", silent=True, login_timeout=1)
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=os.environ.get("WANDB_NAME", name),
            id=earlier_id,
            resume="allow",
            reinit="create_new",
            settings=private,
        )
        self._run.config.update(dict(settings), allow_val_change=True)
        # Its own step may never go back, as a resumed run's does.
        self._run.define_metric("*", step_metric=STEP)
        self.id: str = self._run.id

    def log(self, step: int, metrics: Numbers) -> None:
        self._run.log({STEP: step, **metrics})

    def conclude(self, results: Numbers) -> None:
        self._run.summary.update(dict(results))

    def end(self, has_finished: bool) -> None:
        self._run.finish(int(not has_finished))


class Mlflow:
    def __init__(self, name: str, earlier_id: str | None, settings: Mapping[str, Any]) -> None:
        import mlflow
        from mlflow.entities import Param, RunTag

        self._client = client = mlflow.MlflowClient()
        if earlier_id:
            client.update_run(earlier_id, "RUNNING")
            run = client.get_run(earlier_id)
        else:
            title = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
            known = client.get_experiment_by_name(title)
            experiment = known.experiment_id if known else client.create_experiment(title)
            run = client.create_run(experiment, run_name=name)
        self.id: str = run.info.run_id
        # A parameter can never change, so one that a resumed run has changed becomes a tag.
        first, texts = run.data.params, {x: str(value) for x, value in settings.items()}
        new = [Param(x, text) for x, text in texts.items() if x not in first]
        changed = [RunTag(x, text) for x, text in texts.items() if first.get(x, text) != text]
        client.log_batch(self.id, params=new, tags=changed)

    def log(self, step: int, metrics: Numbers) -> None:
        from mlflow.entities import Metric

        now = round(time.time() * 1000)
        rows = [Metric(_plain(name), value, now, step) for name, value in metrics.items()]
        self._client.log_batch(self.id, rows)

    def conclude(self, results: Numbers) -> None:
        self.log(0, results)

    def end(self, has_finished: bool) -> None:
        self._client.set_terminated(self.id, "FINISHED" if has_finished else "KILLED")


def _plain(name: str) -> str:
    """Spells a metric's name in the characters that MLflow allows."""
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))


CLIENTS: dict[str, Callable[[str, str | None, Mapping[str, Any]], Client]] = {
    "wandb": WeightsAndBiases,
    "mlflow": Mlflow,
}
"""Each tracker's client, by the name that its module and its extra share."""
