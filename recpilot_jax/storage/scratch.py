"""Local scratch space for files on their way to or from a bucket."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from recpilot_jax.storage.caches import cache_folder
from recpilot_jax.storage.file_lock import locked


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a temporary folder, after deleting any that killed processes left.

    Each is locked while in use, which is how an abandoned one is recognised.
    """
    root = cache_folder() / "scratch"
    root.mkdir(exist_ok=True)
    for lock in root.glob("*.lock"):
        with contextlib.suppress(OSError), locked(lock, wait=False):
            shutil.rmtree(lock.with_suffix(""))
    folder = root / uuid.uuid4().hex
    with locked(folder.with_suffix(".lock"), wait=True):
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
