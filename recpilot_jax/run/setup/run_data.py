"""A run's prepared data: made in a scratch folder, and moved in once every check has passed."""

import dataclasses
import shutil
from pathlib import Path

from recpilot_jax.data import diagnostics, store
from recpilot_jax.data.demo_shop import FILES, demo_source, write_demo_shop
from recpilot_jax.data.item_vectors import VECTOR_FILES
from recpilot_jax.data.prepare import ProgressCallback, Source, prepare
from recpilot_jax.data.reading.formats import LogFormat, named_format
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.summary import HOLD_NOTHING_OUT
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.folder import Run
from recpilot_jax.run.manifest import MANIFEST
from recpilot_jax.run.setup.resuming import ELSEWHERE
from recpilot_jax.storage import migrations
from recpilot_jax.storage.files import names_in, replacing
from recpilot_jax.storage.paths import Location


def prepared(
    data: Source | Dataset | None,
    config: RunConfig,
    folder: Location,
    scratch: Path,
    report: ProgressCallback,
) -> Dataset:
    """Returns data to train on. An event log is prepared, unless the run folder has it already."""
    if isinstance(data, Dataset):
        require(
            config.data.holds_out or not data.config.holds_out,
            f"{data.folder} holds sessions out. To train on them all, give data/everything.gin to "
            "`prepare` too, or give `train` the log.",
        )
        return _trainable(data)
    source, asked = data or _demo_shop(folder, scratch / "demo_shop"), config.data
    if store.MANIFEST in names_in(folder / "data"):
        earlier = Dataset(folder / "data")
        if (folder / MANIFEST).exists():
            layout = _as_first_read(source.layout, earlier.format)
            source = dataclasses.replace(source, layout=layout)
            asked = dataclasses.replace(asked, split=asked.split or earlier.config.split)
        is_alike = asked.split in (None, earlier.config.split)
        if is_alike and earlier.source and earlier.source == source.digest(asked):
            return _trainable(earlier)
    return _trainable(prepare(source, scratch / "data", asked, report))


def _demo_shop(folder: Location, copy: Path) -> Source:
    """Writes the demo shop in `copy`. A run keeps its own, which another release may have made."""
    stored = folder / "demo_shop"
    is_kept = set(FILES) <= set(names_in(stored)) and store.MANIFEST in names_in(folder / "data")
    if not (is_kept and Dataset(folder / "data").made_up):
        return write_demo_shop(copy)
    copy.mkdir()
    for name in FILES:  # A file in a bucket would have another digest than its local copy.
        (copy / name).write_bytes((stored / name).read_bytes())
    return demo_source(copy)


def _as_first_read(layout: LogFormat, stored: LogFormat) -> LogFormat:
    """Returns the log format, with the run's `stored` value for each default that has changed."""
    default = named_format(layout.name)
    names = migrations.kept_by_a_run(stored.as_stored()) if layout.name == stored.name else ()
    kept = (name for name in names if getattr(layout, name) == getattr(default, name))
    return dataclasses.replace(layout, **{name: getattr(stored, name) for name in kept})


def _trainable(dataset: Dataset) -> Dataset:
    """Refuses data in which training, validation or the test has no purchase."""
    training = len(dataset.training_sessions(browsing=False))
    validation, test = (len(dataset.sessions(role)) for role in (Role.VALIDATION, Role.TEST))
    needs = "users who buy in at least three sessions"
    if "cuts" in dataset.summary:
        needs = "sessions that buy, in each part of the split by time"
    if dataset.config.in_session:
        needs = "sessions with a step before their purchase, in each part of the split by time"
    opening = "The log is too small to train on."
    if days := dataset.config.holdout_days:
        last = dataset.summary["last_time"][:10]
        opening = f"The log cannot be split at {days} and {2 * days} days before its end, {last}."
        needs = "purchases in each of the three parts"
    advice = [HOLD_NOTHING_OUT] * (dataset.config.holds_out and not dataset.format.split)
    require(
        training > 0 and (min(validation, test) > 0 or not dataset.config.holds_out),
        f"{opening} It has {training} training sessions that buy an item of the vocabulary, "
        f"{validation} for validation and {test} for the test, and needs some of each. "
        + " ".join([f"That takes {needs}.", *advice, *diagnostics.described(dataset.summary)]),
    )
    return dataset


def moved_in(run: Run, scratch: Path) -> Run:
    """Moves newly prepared data, and any demo data, from the scratch folder into the run folder."""
    fresh, data = scratch / "data", run.folder / "data"
    if run.dataset.folder == fresh:
        earlier = _earlier_data(run, data)
        if earlier is None or _is_outdated(earlier, run.dataset):
            if earlier:
                run = dataclasses.replace(run, finished=False)
                # Otherwise a kill could leave the new data beside results that pass for its own.
                dataclasses.replace(run, dataset=earlier).write_manifest()
                if (earlier.local / store.CATALOGUE).exists() > (fresh / store.CATALOGUE).exists():
                    for name in names_in(earlier.local) & {store.CATALOGUE, *VECTOR_FILES}:
                        shutil.copy(earlier.local / name, fresh)
            with replacing(data, store.MANIFEST) as draft:
                shutil.move(fresh, draft)
        run = dataclasses.replace(run, dataset=Dataset(data))
    for file in (scratch / "demo_shop").glob("*"):
        if not (kept := run.folder / "demo_shop" / file.name).exists():
            with replacing(kept) as draft:
                shutil.move(file, draft)
    return run


def _earlier_data(run: Run, data: Location) -> Dataset | None:
    """Returns the prepared data in the run folder, and refuses any that is not of the same log."""
    present = names_in(data)
    if not present and not data.is_file():
        return None
    earlier = Dataset(data) if store.MANIFEST in present else None
    if earlier is None or earlier.fingerprint != run.dataset.fingerprint:
        raise RecPilotError(
            f"{data} holds something other than this log's prepared data. {ELSEWHERE}"
        )
    return earlier


def _is_outdated(earlier: Dataset, fresh: Dataset) -> bool:
    """Says whether the same events now come with another log format, catalogue or item vectors."""
    if earlier.format != fresh.format or not (fresh.local / store.CATALOGUE).exists():
        return earlier.format != fresh.format
    # A table in memory is prepared again at every call, so only its contents can tell.
    return (
        fresh.source is not None
        or earlier.vectors_digest() != fresh.vectors_digest()
        or earlier.catalogue() != fresh.catalogue()
    )
