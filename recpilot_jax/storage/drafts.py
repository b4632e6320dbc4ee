"""Atomic local writes: a file or folder is written as a hidden draft, and then renamed."""

import contextlib
import ctypes
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from recpilot_jax.process.clean_up import if_stopped, uninterrupted
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.full_disk import writing
from recpilot_jax.storage.scratch import remove, remove_if_empty

_DRAFT = re.compile(r"\.(.*)\.\w+\.draft", re.DOTALL)
_LOCK = "lock"
_HERE, _EXCHANGE = -100, 2
"""The C library's AT_FDCWD, and its RENAME_EXCHANGE or RENAME_SWAP."""


def is_draft(name: str) -> bool:
    """Returns whether `name` is an atomic write's temporary folder, such as `.out.0.draft`."""
    return bool(_DRAFT.fullmatch(name))


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder at. It replaces `path` if the block succeeds."""
    path = path.resolve()
    # A mount point cannot be renamed, and renaming the working folder would strand the shell.
    in_place = path.is_dir() and (path.is_mount() or path == Path.cwd())
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with _draft_folder(path, path if in_place else path.parent) as folder, writing(path, folder):
        draft, old = folder / "new", folder / "old"
        yield draft
        with uninterrupted():
            if in_place:
                old.mkdir()
                for child in set(path.iterdir()) - {folder}:
                    child.rename(old / child.name)
                for child in list(draft.iterdir()):
                    child.rename(path / child.name)
                return
            if draft.is_dir() and path.is_dir():
                if _exchanged(draft, path):
                    return
                path.rename(old)
            draft.replace(path)


def _exchanged(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, so that neither path is ever missing, if the system can.

    Linux and macOS can on local disks, but NFS cannot. Python's `os` has no such call.
    """
    system, paths = ctypes.CDLL(None), (bytes(first), bytes(second))
    if hasattr(system, "renameat2"):
        return system.renameat2(_HERE, paths[0], _HERE, paths[1], _EXCHANGE) == 0
    return hasattr(system, "renamex_np") and system.renamex_np(*paths, _EXCHANGE) == 0


def clear_drafts(path: Path) -> None:
    """Deletes the temporary files of unfinished writes to `path`. No writer may be running now."""
    path = path.resolve()
    for folder in path.parent.glob(".*.draft"):
        if (found := _DRAFT.fullmatch(folder.name)) and found[1] == path.name:
            _empty(folder, path)
            shutil.rmtree(folder)


@contextlib.contextmanager
def _draft_folder(path: Path, parent: Path) -> Iterator[Path]:
    """Locks and yields the first folder `.NAME.N.draft` in `parent` that no other process holds.

    Reusing the names lets a writer clear a killed one's draft without listing a large folder.
    """
    held = contextlib.ExitStack()
    with if_stopped(held.close):
        try:
            with uninterrupted():
                for number in itertools.count():
                    folder = parent / f".{path.name}.{number}.draft"
                    with writing(path, folder), contextlib.suppress(BlockingIOError):
                        if _try_to_lock(folder, held):
                            break
                held.callback(_empty, folder, path)
            _empty(folder, path)
            yield folder
        finally:
            with uninterrupted():
                held.close()


def _try_to_lock(folder: Path, held: contextlib.ExitStack) -> bool:
    """Locks an atomic write's temporary folder until `held` closes. Returns False if unusable.

    If another writer holds the folder, this raises `BlockingIOError`.
    """
    try:
        folder.mkdir(0o700)
        is_new = True
    except FileExistsError:
        is_new = False
    try:
        # In a shared folder such as /tmp, the name may be another user's, or a link.
        if not is_new and (folder.is_symlink() or folder.stat().st_uid != os.getuid()):
            return False
        held.callback(remove_if_empty, folder)
        held.enter_context(locked(folder / _LOCK, wait=False))
    except (FileNotFoundError, FileExistsError):  # Its last writer has just removed it.
        return False
    return True


def _empty(folder: Path, path: Path) -> None:
    """Empties an atomic write's temporary folder, restoring `path` if a killed write moved it."""
    if (folder / "old").exists() and not path.exists():
        (folder / "old").rename(path)
    for child in set(folder.iterdir()) - {folder / _LOCK}:
        remove(child)
