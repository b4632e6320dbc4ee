"""Replacing a folder of files in a bucket, which cannot rename.

The new files go to `.new/`, and then `.new/.whole` is written. From that moment readers take
`.new/` for the folder, until its files have been copied over the old ones.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from etils import epath

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.storage import buckets
from recpilot_jax.storage.lease import LOCK, leased, require_held

NEW, WHOLE = ".new", ".whole"


def replace(folder: epath.Path, draft: Path, manifest: str) -> None:
    """Replaces the files of a bucket's folder with those of the local folder `draft`.

    The file `manifest` is absent while old and new are mixed, so a copy made then is not taken as
    whole.
    """
    with _settled(folder):
        files = sorted(draft.iterdir())
        (draft / WHOLE).write_text(manifest, encoding="utf-8")
        for file in (*files, draft / WHOLE):
            require_held(folder)
            buckets.upload(file, folder / NEW / file.name)
        _settle(folder)


def recover(folder: epath.Path) -> None:
    """Finishes or clears what a killed writer left."""
    if {NEW, LOCK} & buckets.listing(folder).keys():
        with _settled(folder):
            pass


def current(folder: epath.Path) -> tuple[epath.Path, buckets.Listing]:
    """Returns the folder from which to read the files, which may be `.new/`, and its listing."""
    own = buckets.listing(folder)
    if NEW in own and WHOLE in (new := buckets.listing(folder / NEW)):
        return folder / NEW, _without(new, WHOLE)
    return folder, _without(own, NEW, LOCK)


@contextlib.contextmanager
def unchanged(folder: epath.Path) -> Iterator[tuple[epath.Path, buckets.Listing]]:
    """Yields `current`, and fails if the block may have read files of two versions."""
    source, files = current(folder)
    try:
        yield source, files
    finally:
        require(
            _generations(current(folder)[1]) == _generations(files),
            f"{folder} was replaced while it was being read. Try again.",
        )


@contextlib.contextmanager
def _settled(folder: epath.Path) -> Iterator[None]:
    """Holds the folder's lease for the block, after finishing any interrupted replacement."""
    try:
        with leased(folder):
            _settle(folder)
            yield
    except BlockingIOError as error:
        raise RecPilotError(f"Another command is writing {folder}.") from error


def _settle(folder: epath.Path) -> None:
    """Moves a complete `.new/` over the folder's files, or deletes an incomplete one."""

    def remove(path: epath.Path) -> None:
        require_held(folder)
        buckets.remove(path)

    new = buckets.listing(folder / NEW)
    if new.pop(WHOLE, None):
        manifest = (folder / NEW / WHOLE).read_bytes().decode()
        remove(folder / manifest)
        for name in _without(buckets.listing(folder), NEW, LOCK, *new):
            remove(folder / name)
        for name in (*_without(new, manifest), manifest):
            require_held(folder)
            buckets.copy(folder / NEW / name, folder / name)
        remove(folder / NEW / WHOLE)
    for name in new:
        remove(folder / NEW / name)


def _without(files: buckets.Listing, *names: str) -> buckets.Listing:
    return {name: entry for name, entry in files.items() if name not in names}


def _generations(files: buckets.Listing) -> dict[str, str | None]:
    return {name: entry.get("generation") for name, entry in files.items()}
