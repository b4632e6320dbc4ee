"""Files and folders on a disk or in a bucket, written so that a crash leaves the old or the new."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.storage import bucket_folders, buckets
from recpilot_jax.storage.lease import require_held
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.scratch import scratch_folder

_DRAFT = ".draft"


@contextlib.contextmanager
def replacing(path: Location, manifest: str = "") -> Iterator[Path]:
    """Yields a local path to create, which takes the place of `path` if the block succeeds.

    A folder for a bucket holds only files, and `manifest` is the one without which it is not read.
    """
    if isinstance(path, Path):
        with _renaming(path) as draft:
            yield draft
        return
    with scratch_folder() as scratch:
        yield (draft := scratch / "new")
        require_held(path)
        if manifest:
            bucket_folders.replace(path, draft, manifest)
        else:
            buckets.upload(draft, path)


@contextlib.contextmanager
def _renaming(path: Path) -> Iterator[Path]:
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # A mount point cannot be renamed, and renaming the working folder would strand the shell.
    stays = path.is_dir() and (path.is_mount() or path == Path.cwd())
    parent = path if stays else path.parent
    with tempfile.TemporaryDirectory(_DRAFT, f".{path.name}.", parent) as scratch:
        draft, old = Path(scratch, "new"), Path(scratch, "old")
        yield draft
        if stays:
            old.mkdir()
            for child in set(path.iterdir()) - {Path(scratch)}:
                child.rename(old / child.name)
            for child in list(draft.iterdir()):
                child.rename(path / child.name)
            return
        if draft.is_dir() and path.is_dir():
            path.rename(old)
        draft.replace(path)


def recover(path: Location) -> None:
    """Cleans up after a process that was killed while `replacing` the path.

    No other process may be replacing it now.
    """
    if not isinstance(path, Path):
        bucket_folders.recover(path)
        return
    path = path.resolve()
    for scratch in path.parent.glob(f".*{_DRAFT}"):
        if scratch.stem.rpartition(".")[0] != f".{path.name}":
            continue
        if (scratch / "old").exists() and not path.exists():
            (scratch / "old").rename(path)
        shutil.rmtree(scratch)


@contextlib.contextmanager
def whole(folder: Location) -> Iterator[Location]:
    """Yields the place at which to read a folder that `replacing` wrote."""
    if isinstance(folder, Path):
        yield folder
    else:
        with bucket_folders.unchanged(folder) as (source, _):
            yield source


@contextlib.contextmanager
def local_copy(file: Location) -> Iterator[Path]:
    """Yields a local path with the file's contents, for a library that reads only from a disk."""
    if isinstance(file, Path):
        yield file
    else:
        with scratch_folder() as scratch:
            buckets.download(file, scratch / file.name)
            yield scratch / file.name


def names_in(folder: Location) -> set[str]:
    if isinstance(folder, Path):
        return {path.name for path in folder.glob("*")}
    return set(bucket_folders.current(folder)[1])


def require_replaceable(folder: Location, own_files: set[str], marker: str, what: str) -> None:
    """Refuses a folder that holds anything but an earlier `what`, since all of it would go."""
    require(not folder.is_file(), f"{folder} is a file. Name a folder for the {what}.")
    present = names_in(folder) - {".DS_Store", "Thumbs.db"}
    foreign = sorted(present - own_files if marker in present else present)
    require(
        not foreign,
        f"{folder} holds other files ({', '.join(foreign[:3])}). "
        f"Name a new or empty folder for the {what}.",
    )


def remove_folder(folder: Location, first: str) -> None:
    """Removes a folder, if it is there, beginning with the file that vouches for the rest."""
    (folder / first).unlink(missing_ok=True)
    if folder.exists():
        epath.Path(folder).rmtree()


def write_text(path: Location, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Location, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Location) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise RecPilotError(f"{path} is damaged: {error}") from error


def read_manifest(path: Location, version: int, what: str) -> dict[str, Any]:
    """Reads the JSON file that describes a stored folder, and checks its format version."""
    require(path.is_file(), f"{path.parent} is not {what}: there is no {path}.")
    manifest = read_json(path)
    found = manifest.get("version") if isinstance(manifest, dict) else None
    require(
        found == version,
        f"{path} has format version {found}, and this release of recpilot-jax reads {version}.",
    )
    return manifest
