"""Reads and atomically replaces a folder in a Cloud Storage bucket, which cannot rename one.

The new files are uploaded to `.new/`, followed by the marker `.new/.whole`. While that marker
exists, readers read `.new/` in place of the folder, and the writer copies the new files over the
old ones.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from etils import epath

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.storage import buckets
from recpilot_jax.storage.caches import cache_folder
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.lease import LOCK, leased, require_held
from recpilot_jax.storage.scratch import scratch_folder

NEW, COMPLETE = ".new", ".whole"


def replace(folder: epath.Path, draft: Path, manifest: str) -> None:
    """Replaces the files of a bucket's folder with those of the local folder `draft`.

    `manifest` names the file without which the folder does not load. It is deleted first and copied
    last, so that nobody can load a mix of old and new files.
    """
    with _locked_and_recovered(folder):
        files = sorted(draft.iterdir())
        (draft / COMPLETE).write_text(manifest, encoding="utf-8")
        for file in (*files, draft / COMPLETE):
            require_held(folder)
            buckets.upload(file, folder / NEW / file.name)
        _finish_replacing(folder)


def recover(folder: epath.Path) -> None:
    """Completes or undoes a replacement of `folder` whose process was killed part of the way."""
    if {NEW, LOCK} & buckets.listing(folder).keys():
        with _locked_and_recovered(folder):
            pass


def current(folder: epath.Path) -> tuple[epath.Path, buckets.Listing]:
    """Returns the folder to read and its listing: `.new/` during a replacement, else `folder`."""
    files = buckets.listing(folder)
    if NEW in files and COMPLETE in (new := buckets.listing(folder / NEW)):
        return folder / NEW, _without(new, COMPLETE)
    return folder, _without(files, NEW, LOCK)


@contextlib.contextmanager
def unchanged(folder: epath.Path) -> Iterator[tuple[epath.Path, buckets.Listing]]:
    """Yields the folder to read and its listing, and fails if it is replaced during the block."""
    source, files = current(folder)
    try:
        yield source, files
    finally:
        require(
            _generations(current(folder)[1]) == _generations(files),
            f"{folder} was replaced while it was being read. Try again.",
        )


@contextlib.contextmanager
def _locked_and_recovered(folder: epath.Path) -> Iterator[None]:
    """Locks the folder for the block, after completing or undoing any interrupted replacement."""
    try:
        with leased(folder):
            _finish_replacing(folder)
            yield
    except BlockingIOError as error:
        raise RecPilotError(f"Another command is writing {folder}.") from error


def _finish_replacing(folder: epath.Path) -> None:
    """Moves a complete `.new/` over the folder's files, or deletes an incomplete one."""

    def remove(path: epath.Path) -> None:
        require_held(folder)
        buckets.remove(path)

    new = buckets.listing(folder / NEW)
    if new.pop(COMPLETE, None):
        manifest = (folder / NEW / COMPLETE).read_bytes().decode()
        remove(folder / manifest)
        for name in _without(buckets.listing(folder), NEW, LOCK, *new):
            remove(folder / name)
        for name in (*_without(new, manifest), manifest):
            require_held(folder)
            buckets.copy(folder / NEW / name, folder / name)
        remove(folder / NEW / COMPLETE)
    for name in new:
        remove(folder / NEW / name)


def _without(files: buckets.Listing, *names: str) -> buckets.Listing:
    return {name: entry for name, entry in files.items() if name not in names}


def _generations(files: buckets.Listing) -> dict[str, str | None]:
    return {name: entry.get("generation") for name, entry in files.items()}


def staged(
    folder: epath.Path, names: Collection[str], fingerprint: Callable[[epath.Path], str]
) -> Path:
    """Returns a cached local copy of a bucket folder's files `names`, downloading it if need be.

    `fingerprint` reads a hash of the folder's data, for the cache key. If several processes ask at
    once, one downloads and the others wait for it.
    """
    root = cache_folder() / "data"
    root.mkdir(exist_ok=True)
    with contextlib.ExitStack() as held:
        with unchanged(folder) as (source, files):
            # The fingerprint does not cover the catalogue or the settings, but the checksums do.
            sums = {name: buckets.checksum(files[name]) for name in sorted(files) if name in names}
            digest = hashlib.sha256(json.dumps(sums).encode()).hexdigest()
            local = root / f"{fingerprint(source)[:16]}-{digest[:16]}"
            held.enter_context(locked(local.with_suffix(".lock"), wait=True))
            if local.exists():
                return local
            (draft := held.enter_context(scratch_folder()) / "data").mkdir()
            for name in sums:
                buckets.download(source / name, draft / name)
                with (draft / name).open("rb") as file:
                    os.fsync(file.fileno())  # A pre-empted machine may come back with this disk.
        return draft.rename(local)
