"""The lock that lets only one command at a time write to a run folder."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from recpilot_jax.data.prepare import ProgressCallback
from recpilot_jax.errors import RecPilotError
from recpilot_jax.process.clean_up import if_stopped
from recpilot_jax.storage import lease
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.files import recover
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.scratch import remove_if_empty, scratch_folder, temporary_folder

_SCRATCH = ".preparing."


@contextlib.contextmanager
def run_lock(folder: Location, outputs: Iterable[str], report: ProgressCallback) -> Iterator[None]:
    """Locks a run folder for a `with` block, and clears temporary files that a killed run left.

    Only those for the names in `outputs` are cleared, since `infer` may be writing others.
    """
    with contextlib.ExitStack() as held:
        try:
            if isinstance(folder, Path):
                if not folder.exists():
                    held.enter_context(if_stopped(lambda: remove_if_empty(folder)))
                    folder.mkdir(parents=True, exist_ok=True)
                    held.callback(remove_if_empty, folder)
                held.enter_context(locked(folder / lease.LOCK, wait=False))
                for left in folder.glob(f"{_SCRATCH}*"):
                    shutil.rmtree(left)
            else:
                doing = f"Waiting up to {lease.TAKEOVER_SECONDS:.0f} s for an earlier run's lock"
                held.enter_context(lease.leased(folder, lambda: report(doing, 0)))
        except BlockingIOError as error:
            raise RecPilotError(
                f"Another run is using {folder}. Name another --run_dir."
            ) from error
        for name in outputs:
            recover(folder / name)
        yield


def scratch_for(folder: Location) -> contextlib.AbstractContextManager[Path]:
    """Makes a temporary folder, inside a local run folder so that files can be renamed into it."""
    return temporary_folder(_SCRATCH, folder) if isinstance(folder, Path) else scratch_folder()
