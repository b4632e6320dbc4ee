"""Bucket operations that `epath` lacks, made with the gcsfs client beneath it."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from recpilot_jax.errors import RecPilotError

Listing = dict[str, dict[str, Any]]
"""A listing maps each name to its metadata, such as `type`, `size` and `generation`."""

CLIENT_PACKAGES = ("gcsfs", "aiohttp", "requests", "google.auth", "google.api_core")
_SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


@functools.cache
def client() -> Any:
    """Returns the gcsfs client that `epath` uses, and so Orbax too."""
    # Without this, `epath` changes to TensorFlow's client wherever that is installed.
    os.environ.setdefault("EPATH_USE_TF", "0")
    # gcsfs logs a traceback for each error that it also raises.
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
    filesystem = epath.backend.fsspec_backend.fs("gs://")
    # A cached listing would hide for ever what another host, or TensorStore, has written.
    filesystem.dircache.use_listings_cache = False
    filesystem.invalidate_cache()
    return filesystem


@contextlib.contextmanager
def explained(subject: object = "the bucket") -> Iterator[None]:
    """Turns the client's errors into a `RecPilotError` that names the cause.

    They are recognised by their module's name, since importing the client takes a second.
    """
    try:
        yield
    except Exception as error:
        forbidden = isinstance(error, OSError) and str(error).startswith("Forbidden")
        if not (forbidden or type(error).__module__.startswith(CLIENT_PACKAGES)):
            raise
        said = (str(error).strip() or type(error).__name__).splitlines()[-1][:300]
        unknown = getattr(error, "code", None) == 401
        if (forbidden or unknown) and client().credentials.credentials is None:
            cause = f"no credentials were found ({said}). {_SIGN_IN}"
        elif unknown:
            cause = f"the credentials were refused ({said}). {_SIGN_IN}"
        else:
            cause = f"no permission ({said})." if forbidden else said
        raise RecPilotError(f"Cannot use {subject}: {cause}") from error


def require_readable(path: epath.Path) -> None:
    """Checks access by listing the path, which needs no right to the bucket's own settings."""
    with explained(path):
        bucket, key, _ = client().split_path(str(path))
        try:
            client().call("GET", "b/{}/o", bucket, prefix=key and f"{key}/", maxResults=1)
        except FileNotFoundError as error:
            raise RecPilotError(f"Cannot use {path}: there is no bucket {bucket}.") from error


def listing(folder: epath.Path) -> Listing:
    """Lists a folder's direct children. A folder that does not exist has none."""
    try:
        with explained(folder):
            entries = client().ls(str(folder), detail=True)
    except FileNotFoundError:
        return {}
    paths = ((epath.Path(f"gs://{entry['name']}"), entry) for entry in entries)
    return {path.name: entry for path, entry in paths if path != folder}


def glob(pattern: epath.Path) -> dict[epath.Path, bool]:
    """Maps each match to whether it is a file. Hidden files are left out, as on a disk."""
    with explained(pattern):
        entries = client().glob(str(pattern), detail=True)
    found = {epath.Path(f"gs://{name}"): entries[name]["type"] == "file" for name in entries}
    return {path: found[path] for path in sorted(found) if not path.name.startswith(".")}


def checksum(entry: dict[str, Any]) -> str:
    """Identifies a file's contents from its metadata alone. A composed object has no MD5."""
    return f"{entry['size']} {entry['crc32c']} {entry.get('md5Hash')}"


def download(path: epath.Path, to: Path) -> None:
    with explained(path):
        client().get_file(str(path), str(to))


def upload(file: Path, to: epath.Path) -> None:
    """Uploads a file atomically, whereas `epath`'s `open` keeps a partial one after an error."""
    with explained(to):
        client().put_file(str(file), str(to))


def copy(path: epath.Path, to: epath.Path) -> None:
    """Copies a file on the server, whereas `epath`'s `copy` passes it through this machine."""
    with explained(to):
        client().cp_file(str(path), str(to))


def remove(path: epath.Path) -> None:
    with explained(path), contextlib.suppress(FileNotFoundError):
        client().rm_file(str(path))
