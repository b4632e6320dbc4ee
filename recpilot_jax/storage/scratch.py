"""Local scratch folders, which are removed even if a signal ends the command."""

import contextlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from recpilot_jax.process.clean_up import if_stopped, uninterrupted
from recpilot_jax.storage.caches import cache_folder
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.full_disk import writing


@contextlib.contextmanager
def temporary_folder(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    """Yields a temporary folder in `parent`, which by default is the system's temporary folder."""
    parent = parent or Path(tempfile.gettempdir())
    folder = parent.absolute() / f"{prefix}{uuid.uuid4().hex[:12]}"
    with _created_then_removed(folder):
        yield folder


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a temporary folder in the user's cache, after deleting any that killed processes left.

    Each such folder is locked while in use, so one that can be locked has been abandoned.
    """
    root = cache_folder() / "scratch"
    root.mkdir(exist_ok=True)
    for lock in root.glob("*.lock"):
        with contextlib.suppress(OSError), locked(lock, wait=False):
            shutil.rmtree(lock.with_suffix(""))
    folder = root / uuid.uuid4().hex
    with locked(folder.with_suffix(".lock"), wait=True), _created_then_removed(folder):
        yield folder


def remove(path: Path) -> None:
    """Removes a local file or folder, if it exists."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for _ in range(5):  # When a signal ends a command, DuckDB's threads may still be adding files.
        shutil.rmtree(path, ignore_errors=True)
        if not path.exists():
            return


def remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


@contextlib.contextmanager
def _created_then_removed(folder: Path) -> Iterator[None]:
    with if_stopped(lambda: remove(folder)), writing(folder.parent, folder):
        try:
            with uninterrupted():
                folder.mkdir(0o700)
            yield
        finally:
            remove(folder)
