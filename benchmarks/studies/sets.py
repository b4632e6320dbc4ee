"""The real logs on which quality is measured. None of them is in this repository."""

import dataclasses
from pathlib import Path

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.prepare import Source, prepare
from recpilot_jax.data.reading.formats import named_format
from recpilot_jax.data.store import MANIFEST, Dataset


@dataclasses.dataclass(frozen=True)
class Set:
    title: str
    format: str
    log: str
    catalogue: str | None = None
    holdout_days: int = 0

    def source(self, data: Path) -> Source:
        catalogue = self.catalogue and data / self.catalogue
        return Source(data / self.log, named_format(self.format), catalogue)

    def prepared(self, data: Path, folder: Path) -> Dataset:
        if (folder / MANIFEST).exists():
            return Dataset(folder)
        return prepare(self.source(data), folder, DataConfig(holdout_days=self.holdout_days))


_TMALL = "tmall2014/t_alibaba_data.csv"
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
}
