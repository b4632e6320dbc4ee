"""A local folder for files that grow, such as logs. A bucket cannot append, so it gets copies."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.scratch import scratch_folder


class Mirror:
    """A folder that is written at `local`, and copied to its bucket by `flush`.

    For a folder on a disk, `local` is the folder itself.
    """

    def __init__(self, folder: Location) -> None:
        self._folder, self._held = folder, ExitStack()
        self.local = (
            folder if isinstance(folder, Path) else self._held.enter_context(scratch_folder())
        )

    def flush(self) -> None:
        if isinstance(self._folder, Path):
            return
        for file in filter(Path.is_file, sorted(self.local.rglob("*"))):
            # What is uploaded is a copy, which cannot grow during the upload.
            with replacing(self._folder / file.relative_to(self.local)) as draft:
                shutil.copyfile(file, draft)

    def close(self) -> None:
        with self._held:
            self.flush()
