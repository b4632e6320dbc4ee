"""The rules for which changes a resumed run allows, given what it has already trained."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.learner.config import STAGE_NAMES, StageConfig, SupervisedConfig
from recpilot_jax.learner.network_trial import same_outputs
from recpilot_jax.learner.progress import Progress
from recpilot_jax.run.config import changes
from recpilot_jax.run.folder import Run
from recpilot_jax.run.manifest import Manifest

ELSEWHERE = "Name another run folder (--run_dir)."


def resumed(run: Run, stored: Manifest) -> Run:
    """Returns the run with the state in its `run.json`, or refuses settings that conflict."""
    old, new = stored.config, run.config
    if stored.fingerprint != run.dataset.fingerprint:
        _refuse(run, "was made from other data", changes(old.data, new.data))
        raise RecPilotError(f"{run.folder} was made from other data. {ELSEWHERE}")
    progress = run.checkpoints.progress() or Progress()
    if progress.total_steps:
        _require_same_start(run, stored, progress)
        kept = "init_from", "attribute_values", "count_weights", "validates_sessions"
        run = dataclasses.replace(run, **{name: getattr(stored, name) for name in kept})
    if progress.steps["grpo"]:
        _require_same_code(run, stored, run.reward_functions, "reward")
        require(
            not run.spec.traits.steering
            or list(old.grpo.own_rewards) == list(new.grpo.own_rewards),
            f"{run.folder} is steered by other rewards: {list(old.grpo.own_rewards)}. {ELSEWHERE}",
        )
        run = dataclasses.replace(run, fingerprints=stored.fingerprints | run.fingerprints)
    for stage in progress.settings:
        _require_stage_goes_on(run, progress, stage)
    return dataclasses.replace(run, finished=stored.finished and old == new)


def _require_same_start(run: Run, stored: Manifest, progress: Progress) -> None:
    """Refuses to resume with another network, seed, warm start or other setting fixed at step 1."""
    old, new = stored.config, run.config

    def changed(name: str) -> dict[str, str]:
        return changes(old, dataclasses.replace(old, **{name: getattr(new, name)}))

    _refuse(run, "holds another model", changes(old.policy, new.policy))
    _require_same_code(run, stored, [new.policy.network], "network")
    _refuse(run, "was made with another seed", changed("seed"))
    if progress.steps["grpo"] or not new.grpo.steps:
        _refuse(run, "keeps other checkpoints", changed("keeps"))
    require(
        _resolved(run.init_from) in (None, _resolved(stored.init_from)),
        f"{run.folder} did not start from {run.init_from}. {ELSEWHERE}",
    )
    _refuse(run, "was made from other data", changed("seqio_task"))


def _require_same_code(run: Run, stored: Manifest, names: Iterable[str], kind: str) -> None:
    for name in stored.fingerprints.keys() & names:
        require(
            same_outputs(stored.fingerprints[name], run.fingerprints[name]),
            f"{run.folder} was trained when the {kind} {name} gave other values. {ELSEWHERE}",
        )


def _require_stage_goes_on(run: Run, progress: Progress, stage: str) -> None:
    """Refuses fewer steps than supervised training or GRPO has taken, or a change after its end."""
    name, done = STAGE_NAMES[stage], progress.steps[stage]
    asked: StageConfig = run.config.stage(stage)
    require(
        asked.length >= done,
        f"{run.folder} has done {done} {name} steps, and this asks for {asked.steps}. {ELSEWHERE}",
    )
    require(
        asked.length > done or stage != progress.stage or not progress.between_validations,
        f"{run.folder} was stopped at {name} step {done}, before a validation. "
        "Ask for at least one step more.",
    )
    settings = progress.settings[stage]
    stalled = stage == "sl" and progress.has_stalled(SupervisedConfig(**settings))
    trained = dataclasses.replace(asked, **settings | ({} if stalled else {"steps": done}))
    if stage != progress.stage:
        _refuse(run, f"is past its {name} stage", changes(trained, asked))
    elif done == asked.steps:
        _refuse(run, f"has finished its {name} stage", changes(trained, asked))


def _refuse(run: Run, what: str, differences: dict[str, str]) -> None:
    require(not differences, f"{run.folder} {what}: {'; '.join(differences.values())}. {ELSEWHERE}")


def _resolved(path: str | None) -> str | None:
    """Normalises a path for comparison, with no request to its bucket, which may be gone."""
    if path is None:
        return None
    return path.rstrip("/") if path.startswith("gs://") else str(Path(path).resolve())
