"""A local stand-in for a folder of growing files, such as logs, since a bucket cannot append."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.scratch import scratch_folder


class Mirror:
    """Lets files be written under the local path `local`, and uploads them to `folder` on `flush`.

    If `folder` is on a local disk, `local` is the folder itself and nothing is copied.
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
            # A copy is uploaded, since the file itself might grow during the upload.
            with replacing(self._folder / file.relative_to(self.local)) as draft:
                shutil.copyfile(file, draft)

    def close(self) -> None:
        with self._held:
            self.flush()
