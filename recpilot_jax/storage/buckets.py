"""Cloud Storage operations that `etils.epath` lacks, made directly with its gcsfs client."""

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
"""Maps each name in a bucket's folder to its metadata, such as `type`, `size` and `generation`."""

CLIENT_PACKAGES = ("gcsfs", "aiohttp", "requests", "google.auth", "google.api_core")
_SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


@functools.cache
def client() -> Any:
    """Returns the gcsfs client, which is shared with `epath` and therefore with Orbax."""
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
    """Turns a Cloud Storage error in the block into a `RecPilotError` that names the cause.

    Such errors are recognised by their module's name, since importing gcsfs takes a second.
    """
    try:
        yield
    except Exception as error:
        forbidden = isinstance(error, OSError) and str(error).startswith("Forbidden")
        if not (forbidden or type(error).__module__.startswith(CLIENT_PACKAGES)):
            raise
        detail = (str(error).strip() or type(error).__name__).splitlines()[-1][:300]
        unauthorised = getattr(error, "code", None) == 401
        if (forbidden or unauthorised) and client().credentials.credentials is None:
            cause = f"no credentials were found ({detail}). {_SIGN_IN}"
        elif unauthorised:
            cause = f"the credentials were refused ({detail}). {_SIGN_IN}"
        else:
            cause = f"no permission ({detail})." if forbidden else detail
        raise RecPilotError(f"Cannot use {subject}: {cause}") from error


def require_readable(path: epath.Path) -> None:
    """Checks that a gs:// path can be listed. This needs no permission on the bucket's settings."""
    with explained(path):
        bucket, key, _ = client().split_path(str(path))
        try:
            client().call("GET", "b/{}/o", bucket, prefix=key and f"{key}/", maxResults=1)
        except FileNotFoundError as error:
            raise RecPilotError(f"Cannot use {path}: there is no bucket {bucket}.") from error


def listing(folder: epath.Path) -> Listing:
    """Lists the direct children of a bucket's folder. A folder that does not exist has none."""
    try:
        with explained(folder):
            entries = client().ls(str(folder), detail=True)
    except FileNotFoundError:
        return {}
    paths = ((epath.Path(f"gs://{entry['name']}"), entry) for entry in entries)
    return {path.name: entry for path, entry in paths if path != folder}


def glob(pattern: epath.Path) -> dict[epath.Path, bool]:
    """Maps each match of a gs:// pattern to whether it is a file. Hidden files are skipped."""
    with explained(pattern):
        entries = client().glob(str(pattern), detail=True)
    found = {epath.Path(f"gs://{name}"): entries[name]["type"] == "file" for name in entries}
    return {path: found[path] for path in sorted(found) if not path.name.startswith(".")}


def checksum(entry: dict[str, Any]) -> str:
    """Identifies an object's contents by its size and hashes. A composite object has no MD5."""
    return f"{entry['size']} {entry['crc32c']} {entry.get('md5Hash')}"


def download(path: epath.Path, to: Path) -> None:
    with explained(path):
        client().get_file(str(path), str(to))


def upload(file: Path, to: epath.Path) -> None:
    """Uploads a file atomically, whereas `epath`'s `open` leaves a partial one after an error."""
    with explained(to):
        client().put_file(str(file), str(to))


def copy(path: epath.Path, to: epath.Path) -> None:
    """Copies a file on the server, whereas `epath`'s `copy` passes it through this machine."""
    with explained(to):
        client().cp_file(str(path), str(to))


def remove(path: epath.Path) -> None:
    with explained(path), contextlib.suppress(FileNotFoundError):
        client().rm_file(str(path))
