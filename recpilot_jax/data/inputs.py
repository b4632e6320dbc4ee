"""The data that a user names for a run: a log with its reading options, or a prepared folder."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.prepare import Source
from recpilot_jax.data.reading.database import MEMORY_LIMIT
from recpilot_jax.data.reading.formats import named_format
from recpilot_jax.data.store import ALIASES, CATALOGUE, FILES, Dataset
from recpilot_jax.errors import require
from recpilot_jax.storage.files import names_in
from recpilot_jax.storage.paths import locate

_ORDINARY_NAMES = {ALIASES, CATALOGUE, "items.json", "users.json", "summary.json"}


@dataclasses.dataclass(frozen=True)
class DataInput:
    """A log and its catalogue as the user gave them. Nothing is read until `open` is called."""

    log: Any
    format: str | None = None
    items: Any = None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The arguments of `LogFormat.with_options`."""
    skip_bad_rows: bool = False
    memory_limit: str = MEMORY_LIMIT

    @property
    def is_prepared(self) -> bool:
        """Whether the log is a folder of prepared data, and not one of a log's files."""
        is_folder = isinstance(self.log, str | os.PathLike) and locate(self.log).is_dir()
        return is_folder and not FILES.isdisjoint(names_in(locate(self.log)) - _ORDINARY_NAMES)

    def source(self) -> Source:
        """Returns the log as something to prepare."""
        layout = named_format(self.format or "default").with_checked_options(self.options)
        return Source(self.log, layout, self.items, False, self.skip_bad_rows, self.memory_limit)

    def open(self) -> Source | Dataset:
        """Returns the prepared data, if that is what was named, and otherwise the log."""
        if not self.is_prepared:
            return self.source()
        dataset = Dataset(locate(self.log))
        require(
            self.format in (None, dataset.format.name)
            and dataset.format.with_checked_options(self.options) == dataset.format
            and (self.items is None or "catalogue" in dataset.summary),
            f"{self.log} is already prepared. Give the flags that describe a log or a catalogue "
            "to `prepare` instead.",
        )
        return dataset


def separate_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Splits keyword options into those for reading a log and the fields of `DataConfig`."""
    fields = {field.name for field in dataclasses.fields(DataConfig)}
    reading = {name: value for name, value in options.items() if name not in fields}
    return reading, {name: value for name, value in options.items() if name in fields}
