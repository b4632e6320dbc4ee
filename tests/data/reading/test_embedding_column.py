import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from recpilot_jax import RecPilotError, prepare, prepare_log
from recpilot_jax.data.catalogue_vectors import read_vectors
from recpilot_jax.data.reading import embedding_column
from recpilot_jax.data.reading.catalogue import read_fields
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS
from recpilot_jax.data.store import Dataset
from tests.data.reading.test_catalogue import LOG

IDS = ["b", "007", "a"]
VALUES = np.random.default_rng(0).normal(size=(3, 24)).astype(np.float32)
TITLES = {item: {"title": "Tea"} for item in [*IDS, "none"]}


def catalogue(cells=VALUES, column="embedding", blank=None):
    return pd.DataFrame({"item": [*IDS, "none"], "title": "Tea", column: [*cells, blank]})


@pytest.fixture
def prepared_with(tmp_path):
    def prepare_with(items, **options):
        prepare_log(LOG, tmp_path / "out", items=items, **options)
        return Dataset(tmp_path / "out")

    return prepare_with


def assert_read(dataset):
    vectors = dataset.vectors()
    assert (vectors.ids, vectors.text_model, vectors.values.dtype) == (sorted(IDS), "", np.float32)
    np.testing.assert_allclose(vectors.of([*IDS, "none"]), [*VALUES, [0] * 24], atol=1e-6)
    assert dataset.catalogue() == TITLES and not dataset.summary["warnings"]


def joined(separator, around="{}"):
    return lambda row: around.format(separator.join(map(str, row)))


@pytest.mark.parametrize(
    "written",
    [
        *(str, repr, lambda row: str(list(row)), lambda row: str(row.tolist())),
        *(lambda row: str(row[None]), lambda row: str(tuple(row.tolist()))),
        *map(joined, [",", ", ", " ", "\t", ";", "|"]),
        *(joined(",", "{{{}}}"), joined(", ", "tensor([{}], device='cuda:0')")),
    ],
)
def test_a_csv_cell_may_hold_a_vector_in_any_usual_form(tmp_path, prepared_with, written):
    catalogue(map(written, VALUES)).to_csv(tmp_path / "items.csv", index=False)
    assert_read(prepared_with(tmp_path / "items.csv"))


@pytest.mark.parametrize("form", ["arrays", "lists", "polars", "fixed", "parquet", "jsonl"])
def test_a_list_column_is_read_in_parts(tmp_path, prepared_with, monkeypatch, form):
    monkeypatch.setattr(embedding_column, "_NUMBERS_AT_ONCE", 24)
    lists = catalogue(VALUES.tolist())
    lists.to_parquet(tmp_path / "parquet")
    lists.to_json(tmp_path / "jsonl", orient="records", lines=True)
    polars = pl.from_pandas(lists)
    fixed = polars.cast({"embedding": pl.Array(pl.Float32, 24)})
    tables = {"arrays": catalogue(blank=np.nan), "lists": lists, "polars": polars, "fixed": fixed}
    assert_read(prepared_with(tables.get(form, tmp_path / form)))


@pytest.mark.parametrize("blank", ["", " ", "[]", "nan", "None", json.dumps([0] * 24)])
def test_an_item_may_have_no_vector(prepared_with, blank):
    assert_read(prepared_with(catalogue(map(str, VALUES), blank=blank)))


def test_a_catalogue_with_no_vectors_gives_none(prepared_with):
    for items in (None, catalogue([None] * 3), catalogue().drop(columns="embedding")):
        assert prepared_with(items).vectors() is None


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ([1.0, 2.0], "has length 2, where the usual length is 24"),
        *(([x] * 24, "not a finite number") for x in (np.nan, np.inf, 1e39)),
        ([1.0] * 23 + [None], "not a finite number"),
        ("[1 2]", "has length 2"),
        *((f"[{x}{', 1' * 23}]", "not a finite number") for x in ("nan", "-inf", "1e39", "x", "")),
        ("0,5 " * 12, "not a finite number"),
        (str(np.ones(2000)), r"cut short with '\.\.\.'"),
    ],
)
def test_a_bad_vector_is_refused_with_its_item(prepared_with, cell, fault):
    others = map(str, VALUES[1:]) if isinstance(cell, str) else VALUES[1:].tolist()
    with pytest.raises(RecPilotError, match=f"item 'b' .*{fault}.* 1 of 3"):
        prepared_with(catalogue([cell, *others]))


def test_the_files_of_a_catalogue_must_agree_on_the_length(tmp_path, prepared_with):
    (tmp_path / "parts").mkdir()
    catalogue()[:2].to_parquet(tmp_path / "parts/1.parquet")
    catalogue(VALUES[:, :5])[2:].to_parquet(tmp_path / "parts/2.parquet")
    with pytest.raises(RecPilotError, match="item 'a' has length 5"):
        prepared_with(tmp_path / "parts")


def test_a_repeated_item_must_repeat_its_vector(prepared_with):
    assert_read(prepared_with(pd.concat([catalogue(), catalogue()])))
    with pytest.raises(RecPilotError, match="an earlier row describes the item 'b'"):
        prepared_with(pd.concat([catalogue(), catalogue(-VALUES)]))


def test_the_column_may_have_another_name_or_be_ignored(prepared_with):
    named = {"item_columns": {"embedding": "CLIP vector"}}
    assert_read(dataset := prepared_with(catalogue(column="CLIP vector"), **named))
    assert read_fields(catalogue(column="CLIP vector"), dataset.format) == TITLES
    with pytest.raises(RecPilotError, match="has no column 'CLIP vector'"):
        prepared_with(catalogue(), **named)
    with pytest.raises(RecPilotError, match=r"single number.* embedding= ignores"):
        prepared_with(catalogue([1, 2, 3]))
    ignored = prepared_with(catalogue([1, 2, 3]), item_columns={"embedding": ""})
    assert ignored.vectors() is None and ignored.catalogue() == TITLES


def test_vectors_follow_merged_ids(prepared_with):
    vectors = prepared_with(catalogue().replace({"item": {"007": "7"}}), merge_ids=True).vectors()
    np.testing.assert_array_equal(vectors.of(["007"]), VALUES[1:2])


def test_a_reader_that_needs_no_vectors_skips_the_column():
    assert read_fields(catalogue(["[1, 2]", "[1]", "x"]), LogFormat()) == TITLES


def test_a_newer_catalogue_has_the_trained_columns_or_the_default_ones():
    trained = LogFormat(catalogue_item="sku", catalogue_embedding="clip")
    own = catalogue(column="clip").rename(columns={"item": "sku"})
    for items in (own, catalogue()):
        vectors = read_vectors(items, trained, DEFAULT_OPTIONS, "")
        np.testing.assert_array_equal(vectors.of(IDS), VALUES)
    assert read_vectors(own.drop(columns="clip"), trained, DEFAULT_OPTIONS, "") is None


def test_the_command_counts_the_vectors(tmp_path, capsys):
    LOG.to_csv(log := tmp_path / "log.csv")
    catalogue().to_parquet(items := tmp_path / "items.parquet")
    prepare.main([f"--data={log}", f"--items={items}", f"--out={tmp_path / 'out'}"])
    assert "3 items have one of width 24, 1 of them in the log" in capsys.readouterr().out
