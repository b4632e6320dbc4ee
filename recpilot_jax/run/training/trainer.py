"""Runs supervised training and then GRPO, from wherever the run's last checkpoint left them."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import traverse_util

from recpilot_jax.errors import Diverged
from recpilot_jax.learner.checkpoint_writer import CheckpointWriter
from recpilot_jax.learner.checkpoints import Checkpoint
from recpilot_jax.learner.cluster import is_leader
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.learner.cpu import keeping_freed_memory, release_freed_memory
from recpilot_jax.learner.grpo import make_grpo_step
from recpilot_jax.learner.loop import Meter, TrainStep, run_steps
from recpilot_jax.learner.mesh import on_mesh
from recpilot_jax.learner.optimiser import CompiledStep, Metrics, TrainState
from recpilot_jax.learner.progress import HIT_RATE, Progress
from recpilot_jax.learner.rates import Rates
from recpilot_jax.learner.supervised import make_supervised_step
from recpilot_jax.learner.touched_rows import make_current_weights
from recpilot_jax.policy.spec import Params
from recpilot_jax.run.folder import Run
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.setup.initial_weights import InitialWeights
from recpilot_jax.run.tracking.tracker import Tracker
from recpilot_jax.run.training.compiling import compile_ahead
from recpilot_jax.run.training.feeding import StageFeed, first_state, stage_feed
from recpilot_jax.run.training.metric_log import MetricLog, NoLog
from recpilot_jax.run.training.profile import profiled
from recpilot_jax.run.training.selection import is_best_so_far, why_last
from recpilot_jax.run.training.stopping import StopNotice
from recpilot_jax.run.training.variety import with_distinct_share
from recpilot_jax.storage.paths import Location


class TrainingListener(Protocol):
    """The callbacks through which the trainer reports its progress."""

    def compiling(self) -> None: ...
    def stage_began(self, stage: str, done: int, steps: int) -> None: ...
    def stepped(self, step: int, metrics: dict[str, float]) -> None: ...
    def validated(self, step: int, scores: dict[str, float], is_best: bool) -> None: ...
    def weighed(self, ndcg: float) -> None: ...


class Trainer:
    """Runs supervised training and GRPO with validation, and keeps each one's best weights."""

    def __init__(
        self,
        run: Run,
        evaluator: Evaluator,
        listener: TrainingListener,
        profile: Location | None = None,
        trackers: Sequence[Tracker] = (),
    ) -> None:
        """`profile` is a folder for profiler traces of a few supervised and GRPO steps."""
        self._profile, self._trackers = profile, trackers
        self._run, self._evaluator, self._listener = run, evaluator, listener
        latest = run.checkpoints.latest()
        self.progress, self.best = (latest.progress, latest.best) if latest else (Progress(), {})
        self._resumed: TrainState | None = latest.state if latest else None
        evaluator.rescore(self.progress, self.best)
        self._saved = self.progress.stage, self.progress.steps[self.progress.stage]
        self._notice = StopNotice()

    def train(self) -> bool:
        """Trains the remaining steps. On SIGTERM it saves and returns False. All hosts call it."""
        run, progress = self._run, self.progress
        steps = {stage: self._jitted(stage) for stage in STAGE_NAMES if self._is_unfinished(stage)}
        if steps:
            run.stopwatch.begin("compile")
            self._listener.compiling()
            evaluator = self._evaluator
            compile_ahead(run, steps, evaluator.programs(), evaluator.ranker.counts)
        with (
            contextlib.closing(
                MetricLog(run.folder, progress, self._trackers) if is_leader() else NoLog()
            ) as log,
            contextlib.closing(CheckpointWriter(run.checkpoints, progress.total_steps)) as writer,
        ):
            for stage, jitted in steps.items():
                if not self._notice.given:
                    try:
                        with contextlib.ExitStack() as unsaved:
                            self._train_stage(stage, jitted, log, writer, unsaved)
                    except Diverged as error:
                        raise Diverged(self._explain(error, stage)) from error
        self._resumed = None
        return not self._notice.given

    def _is_unfinished(self, stage: str) -> bool:
        stalled = stage == "sl" and self.progress.has_stalled(self._run.config.sl)
        return self.progress.steps[stage] < self._run.config.stage(stage).length and not stalled

    def _train_stage(
        self,
        stage: str,
        jitted: CompiledStep,
        log: MetricLog | NoLog,
        writer: CheckpointWriter,
        unsaved: contextlib.ExitStack,
    ) -> None:
        """Runs the `sl` or `grpo` stage. Until `unsaved` closes, SIGTERM waits for a checkpoint."""
        run, progress, config = self._run, self.progress, self._run.config.stage(stage)
        run.stopwatch.begin("compile")
        state, feed = self._begin(stage)
        if stage == "grpo":
            jitted = with_distinct_share(jitted, run, self.best["sl"], feed.items)
        step = unsaved.enter_context(self._step(stage, jitted))
        earlier, has_begun = progress.total_steps - progress.steps[stage], False

        def report(number: int, metrics: dict[str, float]) -> None:
            log.write(stage, number, earlier + number, metrics)
            self._listener.stepped(number, metrics)

        def timed(*inputs: Any) -> tuple[TrainState, Metrics]:
            nonlocal has_begun
            started = step(*inputs)
            if not has_begun:  # Until now there was nothing to save, and no need to delay a stop.
                unsaved.enter_context(self._notice.listening())
                has_begun = True
            run.stopwatch.begin(stage)
            return started

        def must_stop() -> bool:
            writer.check()
            return self._notice.poll()

        def save() -> None:
            log.flush()
            writer.save(Checkpoint(progress, state, self.best))
            self._saved = stage, progress.steps[stage]

        meter, is_saved = Meter(progress.unlogged, run.config.log_every, report), True
        self._listener.stage_began(stage, progress.steps[stage], config.length)
        while self._is_unfinished(stage) and not self._notice.given:
            done = progress.steps[stage]
            until = min(done - done % config.interval + config.interval, config.length)
            numbers = range(done + 1, until + 1)
            with keeping_freed_memory():
                state, done = run_steps(timed, state, feed, numbers, meter, must_stop)
            run.stopwatch.begin("validate")
            if done == until:
                scores = self._validate(stage, done, state, feed)
                log.write(
                    stage, done, earlier + done, {f"validation/{k}": scores[k] for k in scores}
                )
            progress.stage, progress.steps[stage] = stage, done
            progress.settings[stage] = dataclasses.asdict(config)
            progress.between_validations = done < until
            has_ended = stage == "sl" and not self._is_unfinished(stage)
            if has_ended and self._evaluator.weigh_counts(progress, self.best["sl"]):
                self._listener.weighed(progress.best["sl"]["ndcg@10"])
            run.stopwatch.begin("save")
            if is_saved := writer.is_due(run.config.checkpoint_seconds):
                save()
        if not is_saved:
            save()
        writer.wait()

    def _validate(
        self, stage: str, step: int, state: TrainState, feed: StageFeed
    ) -> dict[str, float]:
        """Validates the weights, and keeps them if they are the best so far of `stage`."""
        params = state.params
        if self._run.config.is_packed(stage):
            current = make_current_weights(self._run.spec.traits, self._run.mesh)
            params = current(Rates.of(self._run.config.sl), state, feed.items.bags)
        scores = self._grpo_scores(params) if stage == "grpo" else self._evaluator.validate(params)
        own: dict[str, Any] = {"step": step, "ndcg@10": None}
        own |= {name: scores[name] for name in ("ndcg@10", HIT_RATE) if name in scores}
        is_best = is_best_so_far(self._run, self.progress, stage, own)
        if is_best or why_last(self._run, stage):
            self.progress.best[stage], self.best[stage] = own, jax.tree.map(jnp.copy, params)
        self._listener.validated(step, scores, is_best)
        return scores

    def _grpo_scores(self, params: Params) -> dict[str, float]:
        """Validates GRPO's weights, and the first time also the supervised weights' sessions."""
        config, evaluator, of_sl = self._run.config, self._evaluator, self.progress.best["sl"]
        if not config.data.holds_out:
            return {}
        by_sessions = self._run.validates_sessions
        if by_sessions and HIT_RATE not in of_sl:
            of_sl |= evaluator.validate_sessions(self.best["sl"])
        if not config.grpo_keeps_the_list:
            return evaluator.validate(params, sessions=by_sessions)
        of_sessions = evaluator.validate_sessions(params) if by_sessions else {}
        return {"ndcg@10": of_sl["ndcg@10"]} | of_sessions

    def _begin(self, stage: str) -> tuple[TrainState, StageFeed]:
        run, done = self._run, self.progress.steps[stage]
        release_freed_memory()
        start = InitialWeights.read(run.folder)
        state, self._resumed = self._resumed if done else None, None
        if state is None:
            self.progress.unlogged.clear()
            params = self.best.get("sl", {})
            if stage == "sl":
                params = on_mesh(traverse_util.unflatten_dict(start.weights, sep="/"), run.mesh)
            state = first_state(run, stage, params)
        return state, stage_feed(run, stage, self.progress, start)

    def _jitted(self, stage: str) -> CompiledStep:
        run = self._run
        if stage == "sl":
            return make_supervised_step(run.spec, run.config.sl, run.mesh)
        return make_grpo_step(run.spec, run.config.grpo, run.mesh, run.own_rewards)

    def _step(
        self, stage: str, jitted: CompiledStep
    ) -> contextlib.AbstractContextManager[TrainStep]:
        reference = [self.best["sl"]] if stage == "grpo" else []

        def step(*inputs: Any) -> tuple[TrainState, Metrics]:
            return jitted(*inputs, *reference)

        if self._profile:
            return profiled(step, self._profile / stage)
        return contextlib.nullcontext(step)

    def _explain(self, error: Diverged, stage: str) -> str:
        last_stage, last_step = self._saved
        kept = f"The checkpoint of {STAGE_NAMES[last_stage]} step {last_step} is kept"
        setting = f"{type(self._run.config.stage(stage)).__name__}.learning_rate"
        own = ", ".join(self._run.config.grpo.own_rewards)
        if stage == "grpo" and own:
            setting += f", once {own} is finite for every session, even one that buys nothing"
        return (
            f"{error} in the {STAGE_NAMES[stage]} stage. "
            f"{kept if last_step else 'There is no checkpoint yet'}. "
            f"Run again with a lower {setting}."
        )
