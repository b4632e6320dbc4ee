"""The data given for training: an event log with its read options, or a prepared dataset."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from recpilot_jax.data.catalogue_vectors import lasting_name
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.item_vectors import VECTOR_FILES
from recpilot_jax.data.prepare import Source
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS, ReadOptions
from recpilot_jax.data.store import ALIASES, CATALOGUE, FILES, Dataset
from recpilot_jax.errors import require
from recpilot_jax.storage.files import names_in
from recpilot_jax.storage.paths import locate

_ORDINARY_NAMES = {ALIASES, CATALOGUE, "items.json", "users.json", "summary.json", *VECTOR_FILES}


@dataclasses.dataclass(frozen=True)
class DataInput:
    """A log and its catalogue as the user gave them. Nothing is read until `open` is called."""

    log: Any
    items: Any = None
    options: ReadOptions = DEFAULT_OPTIONS
    text_model: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        require(
            isinstance(self.text_model, str | os.PathLike | None),
            f"text_model is a model's name or folder, not {type(self.text_model).__name__}.",
        )

    @property
    def _text_model(self) -> str:
        return lasting_name(os.fspath(self.text_model or ""))

    @property
    def is_prepared(self) -> bool:
        """Whether `log` names a prepared dataset, rather than a log's file or folder."""
        is_folder = isinstance(self.log, str | os.PathLike) and locate(self.log).is_dir()
        return is_folder and not FILES.isdisjoint(names_in(locate(self.log)) - _ORDINARY_NAMES)

    def source(self) -> Source:
        """Returns the log and catalogue as a `Source`, with the format options applied."""
        layout, options = self.options.layout(), self.options
        return Source(self.log, layout, self.items, options=options, text_model=self._text_model)

    def open(self) -> Source | Dataset:
        """Opens `log` as a `Dataset` if it is already prepared, or else as a `Source`."""
        if not self.is_prepared:
            return self.source()
        dataset = Dataset(locate(self.log))
        require(
            self.options.format in (None, dataset.format.name)
            and self.options.layout(dataset.format) == dataset.format
            and (self.items is None or "catalogue" in dataset.summary),
            f"{self.log} is already prepared. Give the flags that describe a log or a catalogue "
            "to `prepare` instead.",
        )
        require(
            self._text_model in ("", dataset.summary.get("vectors", {}).get("text_model")),
            f"{self.log} is already prepared, without --text_model {self.text_model}. Give that "
            "to `prepare` instead.",
        )
        return dataset


def separate_options(
    keywords: Mapping[str, Any], format: str | None
) -> tuple[ReadOptions, dict[str, Any]]:
    """Splits a Python call's keywords into options for reading a log, and `DataConfig` fields."""
    reading = dict(keywords)
    fields = [field.name for field in dataclasses.fields(DataConfig)]
    settings = {name: reading.pop(name) for name in fields if name in reading}
    return ReadOptions.from_keywords(reading, format), settings
