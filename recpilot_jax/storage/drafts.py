"""Writing a file or folder on a disk as a hidden draft beside it, which is then renamed."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from recpilot_jax.process.clean_up import if_stopped, uninterrupted
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.full_disk import writing
from recpilot_jax.storage.scratch import remove

_DRAFT = re.compile(r"\.(.*)\.\w+\.draft", re.DOTALL)
_LOCK = "lock"


def is_draft(name: str) -> bool:
    return bool(_DRAFT.fullmatch(name))


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a path to create, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    # A mount point cannot be renamed, and renaming the working folder would strand the shell.
    stays = path.is_dir() and (path.is_mount() or path == Path.cwd())
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with _draft_folder(path, path if stays else path.parent) as folder, writing(path, folder):
        draft, old = folder / "new", folder / "old"
        yield draft
        with uninterrupted():
            if stays:
                old.mkdir()
                for child in set(path.iterdir()) - {folder}:
                    child.rename(old / child.name)
                for child in list(draft.iterdir()):
                    child.rename(path / child.name)
                return
            if draft.is_dir() and path.is_dir():
                path.rename(old)
            draft.replace(path)


def clear_drafts(path: Path) -> None:
    """Clears every draft of a path that no other process may be writing now."""
    path = path.resolve()
    for folder in path.parent.glob(".*.draft"):
        if (found := _DRAFT.fullmatch(folder.name)) and found[1] == path.name:
            _empty(folder, path)
            shutil.rmtree(folder)


@contextlib.contextmanager
def _draft_folder(path: Path, parent: Path) -> Iterator[Path]:
    """Yields the first of a path's numbered draft folders that no live writer has locked.

    So what a killed writer left is cleared by the next, with no listing of a large folder.
    """
    held = contextlib.ExitStack()
    with if_stopped(held.close):
        try:
            with uninterrupted():
                for number in itertools.count():
                    folder = parent / f".{path.name}.{number}.draft"
                    with writing(path, folder), contextlib.suppress(BlockingIOError):
                        if _take(folder, held):
                            break
                held.callback(_empty, folder, path)
            _empty(folder, path)
            yield folder
        finally:
            with uninterrupted():
                held.close()


def _take(folder: Path, held: contextlib.ExitStack) -> bool:
    """Locks a draft folder until `held` closes. Raises `BlockingIOError` if it is in use."""
    try:
        folder.mkdir(0o700)
        is_new = True
    except FileExistsError:
        is_new = False
    try:
        # In a shared folder such as /tmp, the name may be another user's, or a link.
        if not is_new and (folder.is_symlink() or folder.stat().st_uid != os.getuid()):
            return False
        held.callback(_remove_if_empty, folder)
        held.enter_context(locked(folder / _LOCK, wait=False))
    except (FileNotFoundError, FileExistsError):  # Its last writer has just removed it.
        return False
    return True


def _empty(folder: Path, path: Path) -> None:
    """Empties a draft folder, after putting back an old folder that was not replaced."""
    if (folder / "old").exists() and not path.exists():
        (folder / "old").rename(path)
    for child in set(folder.iterdir()) - {folder / _LOCK}:
        remove(child)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
