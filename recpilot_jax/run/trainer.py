"""The two stages of a run, from wherever its last checkpoint left them."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Protocol

import jax
import jax.numpy as jnp

from recpilot_jax.batch import Batch
from recpilot_jax.data.batches import training_batches
from recpilot_jax.errors import Diverged
from recpilot_jax.learner.checkpoints import Progress
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.learner.grpo import make_grpo_step
from recpilot_jax.learner.loop import Step, run_steps
from recpilot_jax.learner.mesh import replicate, split_rows
from recpilot_jax.learner.optimiser import TrainState, initial_state
from recpilot_jax.learner.supervised import make_supervised_step
from recpilot_jax.run.examiner import Examiner
from recpilot_jax.run.folder import Run
from recpilot_jax.run.metric_log import MetricLog


class Watcher(Protocol):
    """Is told how training goes."""

    def stage_began(self, stage: str, done: int, steps: int) -> None: ...
    def stepped(self, step: int, metrics: dict[str, float]) -> None: ...
    def validated(self, step: int, ndcg: float, is_best: bool) -> None: ...


class Trainer:
    def __init__(self, run: Run, examiner: Examiner, watcher: Watcher) -> None:
        self._run, self._examiner, self._watcher = run, examiner, watcher
        self.progress = run.checkpoints.progress() or Progress()
        self.best = examiner.best(self.progress)

    def train(self) -> None:
        with contextlib.closing(MetricLog(self._run.folder, self.progress)) as log:
            for stage in STAGE_NAMES:
                if self.progress.steps[stage] < self._run.config.stage(stage).steps:
                    try:
                        self._train_stage(stage, log)
                    except Diverged as error:
                        raise Diverged(self._explain(error, stage)) from error

    def _train_stage(self, stage: str, log: MetricLog) -> None:
        run, progress, config = self._run, self.progress, self._run.config.stage(stage)
        batches = (split_rows(batch, run.mesh) for batch in self._batches(stage))
        state = (
            run.checkpoints.state(progress) if progress.steps[stage] else self._first_state(stage)
        )
        step, earlier = self._step(stage), progress.total_steps - progress.steps[stage]

        def report(number: int, metrics: dict[str, float]) -> None:
            log.write(stage, number, earlier + number, metrics)
            self._watcher.stepped(number, metrics)

        self._watcher.stage_began(stage, progress.steps[stage], config.steps)
        while (done := progress.steps[stage]) < config.steps:
            until = min(done - done % config.validate_every + config.validate_every, config.steps)
            numbers = range(done + 1, until + 1)
            state = run_steps(step, state, batches, numbers, run.config.log_every, report)
            scores = self._examiner.validate(state.params)
            log.write(stage, until, earlier + until, {f"validation/{k}": scores[k] for k in scores})

            ndcg = scores["ndcg@10"]
            is_best = stage not in progress.best or ndcg > progress.best[stage]["ndcg@10"]
            if is_best:
                progress.best[stage] = {"step": until, "ndcg@10": ndcg}
                self.best[stage] = jax.tree.map(jnp.copy, state.params)
            progress.stage, progress.steps[stage] = stage, until
            progress.settings[stage] = dataclasses.asdict(config)
            run.checkpoints.save(progress, state, self.best)
            self._watcher.validated(until, ndcg, is_best)

    def _batches(self, stage: str) -> Iterator[Batch]:
        run, config = self._run, self._run.config
        browsing = stage == "sl" and config.sl.browsing_sessions
        order = (
            config.stage(stage).batch_size,
            config.seed + (stage == "grpo"),
            self.progress.steps[stage],
        )
        if config.seqio_task:
            from recpilot_jax.interop.seqio_source import task_batches

            return task_batches(config.seqio_task, run.spec, browsing, *order)
        sessions = run.dataset.training_sessions(browsing=browsing)
        return training_batches(run.dataset, config.policy, sessions, *order)

    def _first_state(self, stage: str) -> TrainState:
        run = self._run
        init_key, sl_key, grpo_key = jax.random.split(jax.random.key(run.config.seed), 3)
        start = jax.jit(functools.partial(initial_state, config=run.config.stage(stage)))
        if stage == "sl":
            return replicate(start(jax.jit(run.spec.init)(init_key), key=sl_key), run.mesh)
        return replicate(start(self.best["sl"], key=grpo_key), run.mesh)

    def _step(self, stage: str) -> Step:
        run = self._run
        if stage == "sl":
            return make_supervised_step(run.spec, run.config.sl, run.mesh)
        step = make_grpo_step(run.spec, run.config.grpo, run.mesh)
        return lambda state, batch: step(state, batch, self.best["sl"])

    def _explain(self, error: Diverged, stage: str) -> str:
        last = self.progress
        kept = f"The checkpoint of {STAGE_NAMES[last.stage]} step {last.steps[last.stage]} is kept"
        setting = f"{type(self._run.config.stage(stage)).__name__}.learning_rate"
        return (
            f"{error} in the {STAGE_NAMES[stage]} stage. "
            f"{kept if last.total_steps else 'There is no checkpoint yet'}. "
            f"Run again with a lower {setting}."
        )
