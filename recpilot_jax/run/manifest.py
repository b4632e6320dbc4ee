"""`run.json`, which records a run's settings, its data and whether it has finished."""

import dataclasses

import pydantic

from recpilot_jax.errors import RecPilotError
from recpilot_jax.policy.baskets import SteeredBy
from recpilot_jax.run.config import RunConfig
from recpilot_jax.storage import migrations
from recpilot_jax.storage.files import read_manifest, write_json
from recpilot_jax.storage.paths import Location

VERSION = 3
MANIFEST = "run.json"


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The contents of `run.json`. Fields that `Run` also has are documented there."""

    data: str
    """The path of the prepared data, which is relative if it lies in the run folder."""
    fingerprint: str
    config: RunConfig
    init_from: str | None
    finished: bool
    fingerprints: dict[str, list[float]]
    steered_by: tuple[SteeredBy, ...] = ()
    attribute_values: int = 0
    count_weights: dict[str, list[float]] | None = None
    validates_sessions: bool = False

    @staticmethod
    def read(folder: Location) -> "Manifest":
        stored = read_manifest(folder / MANIFEST, VERSION, "a run folder")
        try:
            return pydantic.TypeAdapter(Manifest).validate_python(migrations.run_manifest(stored))
        except (KeyError, TypeError, ValueError) as error:
            raise RecPilotError(f"{folder / MANIFEST} is damaged: {error}") from error

    @staticmethod
    def find(folder: Location) -> "Manifest | None":
        """Reads a folder's `run.json`, or returns None if the folder holds no run yet."""
        return Manifest.read(folder) if (folder / MANIFEST).exists() else None

    def write(self, folder: Location) -> None:
        """Writes `run.json` in a run folder, unless the file already has these contents."""
        if Manifest.find(folder) != self:
            write_json(folder / MANIFEST, {"version": VERSION, **dataclasses.asdict(self)})
