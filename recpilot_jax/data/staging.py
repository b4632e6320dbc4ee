"""Downloads prepared data from a bucket to the local disk, where it can be memory-mapped."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Collection
from pathlib import Path

from etils import epath

from recpilot_jax.storage import buckets
from recpilot_jax.storage.bucket_folders import unchanged
from recpilot_jax.storage.caches import cache_folder
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.scratch import scratch_folder


def staged(
    folder: epath.Path, names: Collection[str], fingerprint: Callable[[epath.Path], str]
) -> Path:
    """Returns a cached local copy of the named files, downloading them if need be.

    If several processes ask at once, one downloads and the others wait for it.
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
