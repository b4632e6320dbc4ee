"""Replaces the model that is served in one move, and keeps the one before it as a way back."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.bundle import CARD, FILES, read_model, require_room
from recpilot_jax.model.forgotten import changing_list, read_forgotten, write_forgotten
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.files import names_in, replacing, whole
from recpilot_jax.storage.paths import Location, resolved


def previous_of(out: Location) -> Location:
    return resolved(out).with_name(f"{resolved(out).name}.previous")


@contextlib.contextmanager
def only_update_of(out: Location) -> Iterator[None]:
    """Checks that `out` may be replaced, and keeps other updates from a local one for the block."""
    for folder in (out, previous_of(out)):
        require_room(folder)
    with contextlib.ExitStack() as held:
        if isinstance(out := resolved(out), Path):
            out.parent.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(locked(out.with_name(f".{out.name}.update.lock"), wait=False))
            except BlockingIOError as error:
                raise RecPilotError(f"Another update is writing {out}.") from error
        yield


def publish(model: Path, out: Location) -> bool:
    """Copies the export `model` to `out`. Returns whether an earlier one there has been kept."""
    if has_earlier := CARD in names_in(out):
        _copy(out, previous_of(out))
    _copy(model, out)
    return has_earlier


def roll_back(out: Location) -> None:
    """Puts back the model that the last update of `out` replaced."""
    with only_update_of(out):
        previous = previous_of(out)
        require(CARD in names_in(previous), f"There is no earlier model {previous} to go back to.")
        read_model(previous)  # A damaged one is refused.
        _copy(previous, out)


def _copy(export: Location, to: Location) -> None:
    """Replaces `to` by a copy of `export`. Users who were forgotten in either stay forgotten."""
    with changing_list(to), whole(export) as source, replacing(to, CARD) as draft:
        draft.mkdir()
        for name in names_in(source) & FILES:
            (draft / name).write_bytes((source / name).read_bytes())
        write_forgotten(draft, read_forgotten(source, to))
