"""The real logs on which quality is measured. None of them is in this repository."""

import dataclasses
from pathlib import Path

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.prepare import Source, prepare
from recpilot_jax.data.reading.formats import named_format
from recpilot_jax.data.store import MANIFEST, Dataset
from recpilot_jax.storage.files import read_json, write_text


@dataclasses.dataclass(frozen=True)
class Set:
    title: str
    format: str
    log: str
    catalogue: str | None = None
    holdout_days: int = 0
    published: str = ""
    """For a standard benchmark, the figure to reach. It is then run with `leave_one_out.gin`."""

    @property
    def flags(self) -> list[str]:
        return ["--gin_file=data/leave_one_out.gin"] if self.published else []

    def source(self, data: Path, scratch: Path | None = None) -> Source:
        catalogue = self.catalogue and data / self.catalogue
        if catalogue and scratch and catalogue.suffix == ".json":
            catalogue = _as_table(catalogue, scratch / "attributes.csv")
        return Source(data / self.log, named_format(self.format), catalogue)

    def prepared(self, data: Path, folder: Path) -> Dataset:
        if (folder / MANIFEST).exists():
            return Dataset(folder)
        config = DataConfig(holdout_days=self.holdout_days, split="last_purchase")
        if self.published:
            config = DataConfig(min_item_events=1, split="last_purchase")
        return prepare(self.source(data, folder.parent), folder, config)


def _as_table(attributes: Path, table: Path) -> Path:
    """Rewrites S3Rec's lists of brand and category ids as a catalogue with one column of them."""
    rows = (f"{item},,{'|'.join(map(str, ids))}\n" for item, ids in read_json(attributes).items())
    write_text(table, "item,title,attributes\n" + "".join(rows))
    return table


_TMALL = "tmall2014/t_alibaba_data.csv"
_BEAUTY = "amazon-2014/Beauty.txt"
SETS = {
    "tmall2014": Set("`tmall2014`", "tmall2014", _TMALL),
    "tmall2014-time": Set("`tmall2014`, split at one time", "tmall2014", _TMALL, holdout_days=7),
    "completejourney": Set(
        "Complete Journey",
        "completejourney",
        "completejourney/transactions.parquet",
        "completejourney/products.parquet",
    ),
    "movielens": Set(
        "MovieLens", "movielens", "movielens-small/ratings.csv", "movielens-small/movies.csv"
    ),
    "beauty": Set("Amazon Beauty", "sequences", _BEAUTY, published="SASRec's .0531"),
    "beauty-attributes": Set(
        "Amazon Beauty, with attributes",
        "sequences",
        _BEAUTY,
        "amazon-2014/Beauty_item2attributes.json",
        published="BSARec's .0611, from ids alone",
    ),
    "sports": Set(
        "Amazon Sports",
        "sequences",
        "amazon-2014/Sports_and_Outdoors.txt",
        published="SASRec's .0314",
    ),
}
