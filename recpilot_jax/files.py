"""Writing files and folders so that a crash leaves either the old one or the new one."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recpilot_jax.errors import RecPilotError, require


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to create, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # A mount point cannot be renamed, and renaming the working folder would strand the shell.
    stays = path.is_dir() and (path.is_mount() or path == Path.cwd())
    parent = path if stays else path.parent
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=parent) as scratch:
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


def require_replaceable(folder: Path, own_files: set[str], marker: str, what: str) -> None:
    """Refuses a folder that holds anything but an earlier `what`, since all of it would go."""
    require(not folder.is_file(), f"{folder} is a file. Name a folder for the {what}.")
    present = {path.name for path in folder.glob("*")} - {".DS_Store", "Thumbs.db"}
    foreign = sorted(present - own_files if marker in present else present)
    require(
        not foreign,
        f"{folder} holds other files ({', '.join(foreign[:3])}). "
        f"Name a new or empty folder for the {what}.",
    )


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise RecPilotError(f"{path} is damaged: {error}") from error


def read_manifest(path: Path, version: int, what: str) -> dict[str, Any]:
    """The JSON file that says what a stored folder is, checked for a version that we can read."""
    require(path.is_file(), f"{path.parent} is not {what}: there is no {path}.")
    manifest = read_json(path)
    found = manifest.get("version") if isinstance(manifest, dict) else None
    require(
        found == version,
        f"{path} has format version {found}, and this release of recpilot-jax reads {version}.",
    )
    return manifest
