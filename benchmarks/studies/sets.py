"""The logs on which quality is measured. The shops of `made_up` are not real."""

import dataclasses
import gzip
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.demo_shop import EVENTS_OF_A_SHOPPER, SHOPPERS, write_demo_shop
from recpilot_jax.data.prepare import Source, prepare
from recpilot_jax.data.reading.formats import named_format
from recpilot_jax.data.split import without_new_visitors
from recpilot_jax.data.store import MANIFEST, Dataset
from recpilot_jax.storage.files import read_json, write_text

_PAPERS_SPLIT = DataConfig(split="last_purchase")
_EVERY_ITEM = DataConfig(min_item_events=1, split="last_purchase")


@dataclasses.dataclass(frozen=True)
class Set:
    title: str
    format: str
    log: str
    catalogue: str | None = None
    config: DataConfig = _PAPERS_SPLIT
    published: str = ""
    """For a standard benchmark, the figure to reach."""
    flags: tuple[str, ...] = ()
    """The gin flags of the published protocol."""
    with_split: Callable[[Path, Path], None] | None = None
    """Writes the log to a file of `user,item,time,session,split`, for a protocol of its own."""
    text_model: str = ""
    paper_flags: tuple[str, ...] = ()
    """The gin flags of the paper's network, where its default length of training is not used."""
    shoppers: int = 0
    """The size of a made-up shop, which is written when it is needed."""

    def source(self, data: Path, scratch: Path | None = None) -> Source:
        if self.shoppers:
            return write_demo_shop((scratch or data) / "shop", shoppers=self.shoppers)
        catalogue = self.catalogue and data / self.catalogue
        if catalogue and scratch and catalogue.suffix == ".json":
            catalogue = _as_table(catalogue, scratch / "attributes.csv")
        log, layout = data / self.log, named_format(self.format)
        if self.with_split and scratch:
            scratch.mkdir(parents=True, exist_ok=True)
            self.with_split(log, log := scratch / "log.csv")
            layout = dataclasses.replace(layout, action="", split="split", sessions="column")
        return Source(log, layout, catalogue, text_model=self.text_model)

    def prepared(self, data: Path, folder: Path) -> Dataset:
        if not (folder / MANIFEST).exists():
            dataset = prepare(self.source(data, folder.parent), folder, self.config)
            if self.with_split:  # A part that opens a user's events is only history.
                role = without_new_visitors(dataset.user, dataset.role)
                np.save(folder / "session_role.npy", role)
        return Dataset(folder)


def _diginetica(folder: Path, log: Path) -> None:
    """Writes each test line as a user, whose earlier items are history and are not trained on.

    The last items of the latest 5,000 training sessions are validation.
    """
    train, test = (
        [line.split()[1:] for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
        for path in (folder / "train.txt.gz", folder / "test.txt.gz")
    )
    parts = [("train", "train")] * (len(train) - 5000) + [("train", "validation")] * 5000
    parts += [("validation", "test")] * len(test)
    rows = (
        f"{user},{item},{time},{time},{split[time == len(items) - 1]}\n"
        for user, (items, split) in enumerate(zip(train + test, parts, strict=True))
        for time, item in enumerate(items)
    )
    write_text(log, "user,item,time,session,split\n" + "".join(rows))


def _tafeng(baskets: Path, log: Path) -> None:
    """Holds out the last basket of 20% of the users for the test, and of 8% for validation."""
    duckdb.read_csv(str(baskets)).select(
        """user, item, basket AS time, basket AS session, CASE
        WHEN basket < max(basket) OVER (PARTITION BY user) OR user % 25 >= 7 THEN 'train'
        WHEN user % 25 < 5 THEN 'test' ELSE 'validation' END AS split"""
    ).write_csv(str(log))


def _as_table(attributes: Path, table: Path) -> Path:
    """Rewrites S3Rec's lists of brand and category ids as a catalogue with one column of them."""
    rows = (f"{item},,{'|'.join(map(str, ids))}\n" for item, ids in read_json(attributes).items())
    write_text(table, "item,title,attributes\n" + "".join(rows))
    return table


_TMALL = "tmall2014/t_alibaba_data.csv"
_BEAUTY = "amazon-2014/Beauty.txt"
_GROCERIES = "completejourney/transactions.parquet", "completejourney/products.parquet"
_LEAVE_ONE_OUT = ("--gin_file=data/leave_one_out.gin",)


def _amazon(title: str, log: str, catalogue: str | None, published: str) -> Set:
    return Set(title, "sequences", log, catalogue, _EVERY_ITEM, published, _LEAVE_ONE_OUT)


def made_up(title: str, shoppers: int) -> Set:
    return Set(title, "default", "", config=DataConfig(), shoppers=shoppers)


PAPERS_SHOPPERS = 36_500
"""So many shoppers give about the paper's 306,000 training sessions with a purchase."""
SETS = {
    "tmall2014": Set("`tmall2014`", "tmall2014", _TMALL),
    "tmall2014-time": Set("`tmall2014`, split by time", "tmall2014", _TMALL, config=DataConfig()),
    "completejourney": Set("Complete Journey", "completejourney", *_GROCERIES),
    "movielens": Set(
        "MovieLens", "movielens", "movielens-small/ratings.csv", "movielens-small/movies.csv"
    ),
    "taobao": Set(
        "`taobao-32k`",
        "default",
        "taobao-32k/log.csv.gz",
        config=DataConfig(),
        paper_flags=("--gin.SL_STEPS=3500",),
    ),
    "merch-store": Set(
        "`merch-store`", "default", "merch-store/log.csv.gz", "merch-store/items.csv", DataConfig()
    ),
    "online-retail": Set(
        "Online Retail", "online-retail", "online-retail/online_retail.csv.gz", config=DataConfig()
    ),
    "beauty": _amazon("Amazon Beauty", _BEAUTY, None, "SASRec's .0531"),
    "beauty-attributes": _amazon(
        "Amazon Beauty, with attributes",
        _BEAUTY,
        "amazon-2014/Beauty_item2attributes.json",
        "BSARec's .0611, from ids alone",
    ),
    "beauty-titles": dataclasses.replace(
        _amazon(
            "Amazon Beauty, with titles",
            _BEAUTY,
            "amazon-2014/Beauty_items.csv.gz",
            "ActionPiece's .0424",
        ),
        text_model="Xenova/all-MiniLM-L6-v2",
    ),
    "sports": _amazon(
        "Amazon Sports", "amazon-2014/Sports_and_Outdoors.txt", None, "SASRec's .0314"
    ),
    "diginetica": Set(
        "Diginetica",
        "default",
        "diginetica",
        config=DataConfig(min_item_events=1),
        published="GCE-GNN's Hit@20 of .542",
        flags=(
            "--gin.MIN_ITEM_EVENTS=1",
            *("--gin.EvaluationConfig.k=20", "--gin.EvaluationConfig.test_users=0"),
        ),
        with_split=_diginetica,
    ),
    "demo": made_up("The made-up demo shop", SHOPPERS),
    **{
        f"paper-shop-{x}": made_up(
            f"A made-up shop, 1/{x} of the paper's size", PAPERS_SHOPPERS // x
        )
        for x in (64, 8)
    },
    "paper-shop": dataclasses.replace(
        made_up("A made-up shop of the paper's size", PAPERS_SHOPPERS),
        paper_flags=("--gin.SL_STEPS=9800",),
    ),
    "large-demo": made_up("A made-up shop", round(5_000_000 / EVENTS_OF_A_SHOPPER)),
    "tafeng": Set(
        "Ta-Feng",
        "default",
        "tafeng/baskets.csv.gz",
        config=DataConfig(),
        published="DNNTSP's Recall@10 of .153",
        with_split=_tafeng,
    ),
}
