"""Spark, on a real local cluster of two executors. `make test-spark` runs these."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax.data.store import Dataset
from recpilot_jax.model import spark_lists
from tests.spark_cluster import two_executors

pytest.importorskip("pyspark")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with two_executors(tmp_path_factory.mktemp("spark")) as session:
        yield session


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A release's log and trained model, which save training one."""
    with tarfile.open(Path(__file__).parents[1] / "release/6567021/files.tar.xz") as files:
        files.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
    return folder


@pytest.fixture(scope="module")
def log(stored):
    log = pd.read_csv(stored / "log.csv", dtype=str).dropna()
    log = log[log.time.str.isdigit()].astype({"time": int})
    return log.assign(
        user=pd.factorize(log.user)[0], time=pd.to_datetime(log.time, unit="s", utc=True)
    )


def test_a_dataframe_is_prepared_as_the_same_rows_are(spark, log, tmp_path):
    for name, rows in {"spark": spark.createDataFrame(log).repartition(3), "pandas": log}.items():
        recpilot_jax.prepare_log(rows, tmp_path / name, min_item_events=2)
    assert Dataset(tmp_path / "spark").fingerprint == Dataset(tmp_path / "pandas").fingerprint
    with pytest.raises(recpilot_jax.RecPilotError, match="no rows"):
        recpilot_jax.prepare_log(spark.createDataFrame(log).limit(0), tmp_path / "empty")


def test_the_executors_make_the_lists_that_one_process_does(spark, log, stored, monkeypatch):
    monkeypatch.setattr(spark_lists, "ROWS_IN_A_TASK", len(log) // 2 + 1)
    model, frame = recpilot_jax.load(stored / "finished/final"), spark.createDataFrame(log)
    frame = frame.union(frame.limit(9).withColumn("user", frame.user + None))
    asked = {"k": 5, "deny_bought": True, "reasons": True}
    lists = model.top_items(
        frame.withColumnRenamed("user", "Who"), columns={"user": "who"}, **asked
    )
    assert dict(lists.dtypes)["user"] == "bigint" and dict(lists.dtypes)["item"] == "string"
    found, expected = (
        x.sort_values(["user", "rank"], ignore_index=True)
        for x in (lists.toPandas(), model.top_items(log, **asked))
    )
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=2e-4)
    for rows, options, said in (
        (frame.drop("user"), {}, "no column 'user'"),
        (frame, {"merge_ids": True}, "in one spelling"),
    ):
        with pytest.raises(recpilot_jax.RecPilotError, match=said):
            model.top_items(rows, **options)
