"""Reading and atomically writing files and folders, on a local disk or in a bucket."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from recpilot_jax.errors import RecPilotError, require, require_version
from recpilot_jax.storage import bucket_folders, buckets
from recpilot_jax.storage.drafts import clear_drafts, drafting, is_draft
from recpilot_jax.storage.lease import require_held
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.scratch import scratch_folder

_MANIFESTS = {"config.json", "dataset.json", "sweep.json"}


@contextlib.contextmanager
def replacing(path: Location, manifest: str = "") -> Iterator[Path]:
    """Yields a local path to write a file or folder at. It replaces `path` if the block succeeds.

    To write a folder to a bucket, name as `manifest` the file without which the folder does not
    load. Such a folder cannot have subfolders.
    """
    if isinstance(path, Path):
        with drafting(path) as draft:
            yield draft
        return
    with scratch_folder() as scratch:
        yield (draft := scratch / "new")
        require_held(path)
        if manifest:
            bucket_folders.replace(path, draft, manifest)
        else:
            buckets.upload(draft, path)


def recover(path: Location) -> None:
    """Cleans up after a process that was killed during an atomic write to `path`.

    No other process may be writing `path` now.
    """
    if isinstance(path, Path):
        clear_drafts(path)
    else:
        bucket_folders.recover(path)


@contextlib.contextmanager
def whole(folder: Location) -> Iterator[Location]:
    """Yields the path at which to read `folder` whole, even while a bucket's copy is replaced."""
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
    """Returns the names of a folder's direct children. A folder that does not exist has none."""
    if isinstance(folder, Path):
        return {path.name for path in folder.glob("*")}
    return set(bucket_folders.current(folder)[1])


def require_replaceable(folder: Location, own_files: set[str], marker: str, what: str) -> None:
    """Refuses to overwrite a folder unless it is empty or holds only an earlier output.

    An earlier output has the file `marker`, and no files but `own_files`. `what` names the kind of
    output in the error message.
    """
    require(not folder.is_file(), f"{folder} is a file. Name a folder for the {what}.")
    present = {x for x in names_in(folder) if not is_draft(x)} - {".DS_Store", "Thumbs.db"}
    is_ours = marker in present and not any(
        _is_foreign_json(folder / name) for name in present & _MANIFESTS
    )
    foreign = sorted(present - own_files if is_ours else present)
    require(
        not foreign,
        f"{folder} holds other files ({', '.join(foreign[:3])}). "
        f"Name a new or empty folder for the {what}.",
    )


def _is_foreign_json(manifest: Location) -> bool:
    """Returns whether a file is valid JSON with no format version, and so is not this package's."""
    try:
        found = json.loads(manifest.read_bytes())
    except (ValueError, FileNotFoundError):  # A damaged or half-replaced folder may be replaced.
        return False
    return not (isinstance(found, dict) and isinstance(found.get("version"), int))


def remove_folder(folder: Location, first: str) -> None:
    """Removes a folder if it exists. The file `first`, which marks it as complete, goes first."""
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
    require_version(path, manifest.get("version") if isinstance(manifest, dict) else None, version)
    return manifest
