"""What a checkpoint holds, and how to read one onto any mesh.

A checkpoint has all that training needs to resume. It also has the best supervised and GRPO weights
so far. The former are GRPO's reference policy, so deleting an old checkpoint loses nothing.
"""

import dataclasses
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
import tensorstore
from etils import epath
from jax.sharding import Mesh
from jaxtyping import Array, UInt32

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.learner.cluster import by_leader, is_leader, on_any_host
from recpilot_jax.learner.config import StageConfig
from recpilot_jax.learner.mesh import placed_shapes
from recpilot_jax.learner.optimiser import ADAM_STATE, TrainState, initial_state, make_optimiser
from recpilot_jax.learner.progress import Progress
from recpilot_jax.learner.rates import Rates
from recpilot_jax.policy.spec import Params, PolicySpec
from recpilot_jax.policy.steering import steering_shapes
from recpilot_jax.storage.buckets import CLIENT_PACKAGES
from recpilot_jax.storage.paths import Location, resolved

VERSION = 2
Found = TypeVar("Found")
_TRANSIENT = re.compile(
    r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED|RESOURCE_EXHAUSTED|PERMISSION_DENIED"
    r"|UNAUTHENTICATED):|os_error_code='(?!2')"
)
"""This matches TensorStore's and XLA's messages for faults that a retry may cure.

OS error 2 is left out: it is a missing file, which means damage.
"""


class Checkpoint(NamedTuple):
    """A run's progress, its training state, and its best supervised (`sl`) and `grpo` weights."""

    progress: Progress
    state: TrainState
    best: dict[str, Params]

    def to_save(self) -> ocp.args.Composite:
        arrays = {"state": _by_name(self.state)} | ({"best": self.best} if self.best else {})
        record = {"version": VERSION, "checksum": _checksum(arrays)}
        return ocp.args.Composite(
            progress=ocp.args.JsonSave(record | dataclasses.asdict(self.progress)),
            **{item: ocp.args.StandardSave(tree) for item, tree in arrays.items()},
        )


def require_reachable(folder: Location) -> None:
    """Checks that TensorStore, which writes checkpoints with its own login, can use a bucket."""
    if isinstance(folder, Path):
        return
    try:
        tensorstore.KvStore.open(f"{folder}/").result().read("probe").result()
    except ValueError as error:
        raise RecPilotError(
            f"Cannot keep checkpoints in {folder}: {str(error).partition(' [')[0][:300]}. "
            "TensorStore, which writes them, takes a VM's or pod's service account, a key file or "
            "a user's sign-in, and no federated or impersonated credentials."
        ) from error


class _Damaged(Exception):
    pass


class Checkpoints:
    """Reads a run's checkpoints, which are numbered by supervised and GRPO steps together."""

    def __init__(self, folder: Location, spec: PolicySpec, mesh: Mesh, items: int = 0) -> None:
        """`items` counts all items, out-of-vocabulary too, to size the per-item reward values."""
        self.folder, self._spec, self._mesh, self._items = resolved(folder), spec, mesh, items

    def steps(self) -> list[int]:
        """Returns the steps of the checkpoints that were written to the end, newest first."""
        found = ocp.utils.checkpoint_steps(self.folder) if self.folder.is_dir() else []
        return sorted(found, reverse=True)

    def progress(self) -> Progress | None:
        """Reads the newest readable checkpoint's `Progress`, with no arrays and no other host."""
        return self._newest(self.steps(), lambda step: self._record(step)[0], warns=False)

    def latest(self) -> Checkpoint | None:
        """Restores the newest undamaged checkpoint onto the mesh. All hosts must call it."""
        return self._newest(by_leader(self.steps), self._checked, warns=is_leader())

    def _newest(self, steps: list[int], read: Callable[[int], Found], warns: bool) -> Found | None:
        for step in steps:
            try:
                return read(step)
            except _Damaged as error:
                fault = f"The checkpoint {self.folder / str(step)} is damaged ({error})"
            require(
                step != steps[-1],
                f"{fault}, and there is no undamaged one. To start again, delete {self.folder}.",
            )
            if warns:
                logging.getLogger(__name__).warning("warning: %s. Using the one before it.", fault)
        return None

    def _checked(self, step: int) -> Checkpoint:
        fault = None
        try:
            progress, checksum = self._record(step)
            arrays = self._arrays(step, progress)
        except _Damaged as error:
            fault = error
        if on_any_host(fault is not None):
            raise fault or _Damaged("another host cannot read its part")
        if checksum not in (None, _checksum(arrays)):
            raise _Damaged("its arrays do not have the checksum with which they were saved")
        named = arrays["state"]
        empty = jax.eval_shape(make_optimiser(Rates.of(StageConfig())).init, named["adam"]["mu"])
        # Adam and the schedule each hold the count, and one buffer cannot be donated twice.
        opt_state = optax.tree.set(empty, **named["adam"])
        opt_state = jax.tree.map(lambda x: x if x.ndim else x.copy(), opt_state)
        state = TrainState(
            named["params"], opt_state, named["step"], named["key_data"], named.get("rows")
        )
        return Checkpoint(progress, state, arrays.get("best", {}))

    def _record(self, step: int) -> tuple[Progress, int | None]:
        fields = self._restore(step, "progress", ocp.JsonCheckpointHandler())
        if not isinstance(fields, dict):
            raise _Damaged("it has no record of progress")
        version, checksum = fields.pop("version", None), fields.pop("checksum", None)
        require(
            version in (*range(1, VERSION + 1), None),
            f"The checkpoints in {self.folder} have format version {version}, "
            f"and this release of recpilot-jax reads up to {VERSION}.",
        )
        try:
            progress = Progress(**fields)
            if version and progress.total_steps == step:
                return progress, checksum
        except (TypeError, AttributeError):
            pass
        raise _Damaged("its record of progress is not this step's")

    def _arrays(self, step: int, progress: Progress) -> dict[str, Any]:
        spec, key = self._spec, jax.random.key(0)
        rewards = len(progress.settings.get("grpo", {}).get("own_rewards", ()))
        rewards *= spec.traits.steering
        steering = steering_shapes(spec.tokens, self._items, rewards, spec.config.width)
        params = {"sl": spec.shapes(), "grpo": spec.shapes() | steering}
        by_row = spec.traits.packed and progress.stage == "sl"
        best = {stage: params[stage] for stage in progress.best}
        state = jax.eval_shape(
            lambda p: _by_name(initial_state(p, StageConfig(), key, by_row=by_row)),
            params[progress.stage],
        )
        shapes = {"state": state} | ({"best": best} if best else {})
        # The restore is not strict about shapes, since the table's padding depends on the mesh.
        return {
            item: self._restore(
                step, item, ocp.StandardCheckpointHandler(), ocp.args.StandardRestore(tree, False)
            )
            for item, tree in placed_shapes(shapes, self._mesh).items()
        }

    def _restore(self, step: int, item: str, handler: Any, args: Any = None) -> Any:
        """Restores one part of a checkpoint by `handler`: a checkpointer waits for failed hosts."""
        path = epath.Path(self.folder / str(step) / item)
        try:
            return handler.restore(path, args=args)
        except Exception as error:  # Orbax raises plain Exception for an unreadable array.
            said = " ".join(str(error.__cause__ or error).split())[:200]
            if _is_transient(error):
                raise RecPilotError(f"Cannot read the checkpoint {path.parent}: {said}") from error
            raise _Damaged(said) from error


def _is_transient(error: BaseException | None) -> bool:
    """Returns whether a read error may be the machine's or network's, and not the checkpoint's."""
    if error is None:
        return False
    of_system = isinstance(error, OSError | MemoryError) and not isinstance(
        error, FileNotFoundError
    )
    of_network = type(error).__module__.startswith(CLIENT_PACKAGES)
    return (
        of_system
        or of_network
        or bool(_TRANSIENT.search(str(error)))
        or _is_transient(error.__cause__)
    )


def _by_name(state: TrainState) -> dict[str, Any]:
    """Returns the training state under our own keys, so that it loads with any Optax version."""
    adam = optax.tree.get(state.opt_state, ADAM_STATE)
    return {
        "params": state.params,
        "adam": {"count": adam.count, "mu": adam.mu, "nu": adam.nu},
        "step": state.step,
        "key_data": state.key_data,
    } | ({"rows": state.rows} if state.rows else {})


def _checksum(arrays: Any) -> int:
    """Sums the arrays' 32-bit words, a checksum that neither sharding nor padding changes."""
    return int(quick_jit(_sum_of_words, is_brief=True)(arrays))


def _sum_of_words(arrays: Any) -> UInt32[Array, ""]:
    return jnp.stack([x.view(jnp.uint32).sum() for x in jax.tree.leaves(arrays)]).sum()
