"""Gets a catalogue's item vectors: from its `embedding` column, or by encoding its titles."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from recpilot_jax.data.item_vectors import ItemVectors
from recpilot_jax.data.reading.catalogue import read_catalogue
from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.embedding_column import IGNORE_IT, fetch_vectors
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.data.reading.table import OtherLayout
from recpilot_jax.data.text_cache import cached_vectors
from recpilot_jax.data.text_model import TextModel
from recpilot_jax.errors import require


def lasting_name(text_model: str) -> str:
    """Returns a hub model's name as it is, and a folder's as an absolute path."""
    is_folder = text_model and Path(text_model).is_dir()
    return str(Path(text_model).resolve()) if is_folder else text_model


def title_encoder(database: Database, layout: LogFormat, text_model: str) -> TextModel | None:
    """Loads `text_model`, if one is named. Raises if it does not suit the loaded catalogue."""
    if not text_model:
        return None
    require(
        not database.rows("FROM vectors LIMIT 1"),
        f"The catalogue has an embedding column, and --text_model {text_model} would make other "
        f"vectors. Use one of the two: {IGNORE_IT}",
    )
    require(
        bool(layout.catalogue_title and database.row("SELECT count(title) FROM catalogue")[0]),
        "--text_model encodes the items' titles, and the catalogue has none. "
        "--item_columns title=NAME names their column.",
    )
    return TextModel(lasting_name(text_model))


def loaded_vectors(
    database: Database,
    encoder: TextModel | None,
    advance: Callable[[int], None] = lambda done: None,
) -> ItemVectors | None:
    """Returns the vectors of the catalogue in `database`. `advance` gets the titles done."""
    if encoder is None:
        ids, values = fetch_vectors(database)
        return ItemVectors(ids, values, "") if ids else None
    titles = dict(database.rows("SELECT item, title FROM catalogue WHERE title NOTNULL ORDER BY 1"))
    values = cached_vectors(encoder, list(titles.values()), advance)
    return ItemVectors(list(titles), values, encoder.name)


def read_vectors(
    items: Any, trained: LogFormat, options: ReadOptions, text_model: str
) -> ItemVectors | None:
    """Returns the vectors of a catalogue that is newer than a model, under the catalogue's ids.

    The catalogue has the columns of the model's format, `trained`, or else the default ones.
    `text_model` is the model's own, and "" reads the `embedding` column.
    """

    def read(layout: LogFormat) -> ItemVectors | None:
        with connect(options.memory_limit) as database:
            read_catalogue(database, items, layout, options, with_vectors=True)
            return loaded_vectors(database, title_encoder(database, layout, text_model))

    try:
        return read(options.layout(trained))
    except OtherLayout as error:
        try:
            return read(options.layout(LogFormat()))
        except OtherLayout:
            raise error from None
