"""Turns a log and its catalogue into a prepared dataset."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from recpilot_jax.data import diagnostics, store
from recpilot_jax.data.catalogue_match import match_catalogue
from recpilot_jax.data.catalogue_vectors import lasting_name, loaded_vectors, title_encoder
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.item_vectors import write_vectors
from recpilot_jax.data.ordering import OrderedLog
from recpilot_jax.data.reading import times
from recpilot_jax.data.reading.aliases import join_items
from recpilot_jax.data.reading.catalogue import Listing, read_catalogue
from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.file_lists import partitioned_files
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.log import read_log
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS, ReadOptions
from recpilot_jax.data.reading.outliers import leave_out_outliers
from recpilot_jax.data.reading.split_column import count_parts
from recpilot_jax.data.summary import require_usable, summarise
from recpilot_jax.data.text_model import TextModel, model_files
from recpilot_jax.data.unlisted import recent_sales, require_whole_catalogue
from recpilot_jax.data.writing import Writer
from recpilot_jax.errors import require
from recpilot_jax.storage import buckets
from recpilot_jax.storage.files import replacing, require_replaceable, write_json
from recpilot_jax.storage.paths import Location

POSITIONS = 10**5 * 10**6
"""If a log's time stamps are all below this many microseconds, they are sequence numbers."""
ProgressCallback = Callable[[str, float], None]
"""A callback that receives the current stage's name and the approximate share of work done."""


def quiet(doing: str, share: float) -> None:
    """The `ProgressCallback` that shows nothing."""


@dataclasses.dataclass(frozen=True)
class Source:
    """A log and its catalogue, each a file, a folder, a glob, `tfds:NAME` or a table."""

    log: Any
    layout: LogFormat = dataclasses.field(default_factory=LogFormat)
    catalogue: Any = None
    made_up: bool = False
    options: ReadOptions = DEFAULT_OPTIONS
    text_model: str = ""
    """The name or folder of a pretrained model that makes item vectors from the titles."""

    def digest(self, config: DataConfig) -> str | None:
        """Hashes the input files and the settings, or returns None if the data is not in files."""
        groups = [partitioned_files(x) for x in (self.log, self.catalogue) if x is not None]
        any_split = dataclasses.replace(config, split=None)  # The manifest records the split.
        settings = [self.layout.as_stored(), any_split.as_stored(), self.options.skip_bad_rows]
        settings += [partition for group in groups for partition in group.values() if partition]
        files = [path for group in groups for path in group]
        if self.text_model:
            settings.append(lasting_name(self.text_model))
            files += model_files(Path(self.text_model))
        return _digest(files, json.dumps(settings)) if all(groups) else None


def prepare(
    source: Source, folder: Location, config: DataConfig, report: ProgressCallback = quiet
) -> store.Dataset:
    """Reads, splits and stores a log as a dataset. The folder is written atomically."""
    require_replaceable(folder, store.FILES, store.MANIFEST, "prepared data")
    _require_one_split(source.layout, config)
    require(
        source.catalogue is not None or not source.text_model,
        "--text_model encodes the items' titles, so it needs a catalogue (--items).",
    )
    report("Reading", 0)
    layout, digest = source.layout, source.digest(config)
    actions = config.actions if layout.action else config.actions[-1:]
    with (
        replacing(folder, store.MANIFEST) as draft,
        connect(source.options.memory_limit, draft.parent) as database,
    ):
        draft.mkdir()
        extra: dict[str, Any] = {}
        listing = Listing({})
        if source.catalogue is not None:
            listing, dropped = read_catalogue(
                database, source.catalogue, layout, source.options, with_vectors=True
            )
        encoder = title_encoder(database, layout, source.text_model)
        left_out = read_log(
            database, source.log, layout, actions, source.options, for_training=True
        )
        leave_out_outliers(database, left_out)
        if aliases := join_items(database, layout, listing.aliases):
            write_json(draft / store.ALIASES, dataclasses.asdict(aliases))
        if layout.time_zone == "UTC" and (zone := times.zone_of_offsets(database)):
            layout = dataclasses.replace(layout, time_zone=zone)
        findings = list(diagnostics.in_rows(database, layout, left_out))
        if layout.split:
            extra["split_rows"] = count_parts(database, left_out, len(actions) - 1)
        events, *span = database.row("SELECT count(*), min(time), max(time) FROM events")
        config = _with_split(config, layout, span[1])
        report(f"Grouping {events:,} events by user", 0.3)
        log = OrderedLog(database, layout, config, for_training=True)
        if source.catalogue is not None:
            unlisted = match_catalogue(database, layout, listing.withdrawn)
            catalogue = database.connection.table("catalogue")
            catalogue.order("item").write_parquet(str(draft / store.CATALOGUE))
            extra["catalogue"] = {
                "items": len(catalogue),
                "dropped": dropped,
                "log_items_not_listed": len(unlisted),
                "bars_unlisted": layout.unlisted_items != "keep",
                "withdrawn": sorted(listing.withdrawn),
            }
        has_validation = bool(layout.split and extra["split_rows"]["validation"])
        writer = Writer(log, layout, config, len(actions) - 1, has_validation)
        report("Making sessions", 0.6)
        writer.write(draft, lambda done: report("Making sessions", 0.6 + 0.35 * done / events))
        write_json(draft / "items.json", writer.item_ids)
        findings += diagnostics.in_events(database, writer.counts)
        if source.catalogue is not None:
            findings += diagnostics.in_catalogue(database)
        extra["warnings"] = [finding._asdict() for finding in findings]

        summary = summarise(writer, actions, left_out, span) | extra
        require_usable(summary, writer, actions)
        if source.catalogue is not None:
            summary |= _store_vectors(database, encoder, draft, writer.item_ids, report)
        contents = [f"{name}.npy" for name in store.ARRAYS] + ["items.json", "users.json"]
        contents += ["click_features.npy"] * bool(layout.features)
        manifest = {
            "version": store.VERSION,
            "format": layout.as_stored(),
            "config": writer.config.as_stored(),
            "actions": actions,
            "made_up": source.made_up,
            "opens_with_purchase": writer.counts["opens with a purchase"] > 0,
            "fingerprint": _digest([draft / name for name in contents], json.dumps(actions)),
            "source": digest,
        }
        write_json(draft / "summary.json", summary)
        write_json(draft / store.MANIFEST, manifest)
        if source.catalogue is not None and not layout.unlisted_items:
            in_doubt = [item for item in unlisted if item not in listing.withdrawn]
            require_whole_catalogue(in_doubt, recent_sales(store.Dataset(draft)))
    return store.Dataset(folder)


def _store_vectors(
    database: Database,
    encoder: TextModel | None,
    folder: Path,
    logged: Sequence[str],
    report: ProgressCallback,
) -> dict[str, Any]:
    """Writes the catalogue's item vectors, if it has any, and returns their part of the summary."""
    titles = database.row("SELECT count(title) FROM catalogue")[0]

    def advance(done: int) -> None:
        report(f"Encoding titles, {done:,} of {titles:,}", 0.95)

    if (vectors := loaded_vectors(database, encoder, advance)) is None:
        return {}
    write_vectors(folder, vectors)
    about = {
        "items": len(vectors.ids),
        "log_items": len(set(logged).intersection(vectors.ids)),
        "width": vectors.values.shape[1],
        "text_model": vectors.text_model,
    }
    return {"vectors": about}


def _require_one_split(layout: LogFormat, config: DataConfig) -> None:
    is_by_time = config.holdout_days or config.split == "time"
    require(
        not layout.split or (config.holds_out and not is_by_time),
        "The log has a split column of its own, so leave out DataConfig.split, "
        "DataConfig.holdout_days and DataConfig.holds_out (data/global_time.gin, "
        "data/everything.gin).",
    )
    require(
        not (layout.sequences and is_by_time),
        "The format sequences has no times, so it cannot be split by time (DataConfig.split, "
        "DataConfig.holdout_days).",
    )
    require(
        not (config.in_session and layout.split),
        "DataConfig.in_session splits by time, and the log has a split column of its own.",
    )


def _with_split(config: DataConfig, layout: LogFormat, last_time: int) -> DataConfig:
    """Sets the default train/test split: by time if the log has real times and no split column."""
    is_by_user = layout.split or layout.sequences or 0 <= last_time < POSITIONS
    split = config.split or ("last_purchase" if is_by_user else "time")
    return dataclasses.replace(config, split=split)


def _digest(files: Sequence[Location], settings: str) -> str:
    digest = hashlib.sha256(settings.encode())
    for path in files:
        if isinstance(path, Path):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:  # So that a run can resume without downloading its log.
            digest.update(buckets.checksum(buckets.client().info(str(path))).encode())
    return digest.hexdigest()
