import sys
import types

import numpy as np
import pandas as pd
import pytest

from recpilot_jax import RecPilotError, prepare_log, train
from recpilot_jax.data import catalogue_vectors, text_cache
from recpilot_jax.data.bert import Bert
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.inputs import DataInput
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS
from recpilot_jax.data.store import Dataset
from recpilot_jax.run.setup.run_data import _is_outdated
from tests.data.reading.test_catalogue import LOG

ITEMS = pd.DataFrame({"item": ["007", "a", "b", "c"], "title": ["Tea", "Kettle", "Tea", None]})


@pytest.fixture
def encoded(monkeypatch, tmp_path):
    """The texts that a made-up model has encoded, as their length and that of its name."""
    texts = []

    def model(name):
        def encode(new):
            texts.extend(new)
            return np.array([[len(text), len(name)] for text in new], np.float32)

        return types.SimpleNamespace(name=name, digest=name, encode=encode)

    monkeypatch.setattr(catalogue_vectors, "TextModel", model)
    monkeypatch.setattr(text_cache, "TEXTS_AT_ONCE", 2)
    monkeypatch.setattr(text_cache, "cache_folder", lambda: tmp_path / "cache")
    return texts


def dataset(folder, items=ITEMS, **options):
    prepare_log(LOG, folder, items=items, **options)
    return Dataset(folder)


def test_a_title_is_encoded_once_for_each_model(tmp_path, encoded):
    vectors = dataset(tmp_path / "out", text_model="m").vectors()
    assert (vectors.ids, vectors.text_model) == (["007", "a", "b"], "m")
    assert vectors.of(["c", "a", "b"]).tolist() == [[0, 0], [6, 1], [3, 1]]
    grown = catalogue_vectors.read_vectors(ITEMS.fillna("Cups"), LogFormat(), DEFAULT_OPTIONS, "m")
    assert grown.of(["c", "a"]).tolist() == [[4, 1], [6, 1]]
    assert encoded == ["Tea", "Kettle", "Cups"]
    assert dataset(tmp_path / "out", text_model="other").vectors().of(["a"]).tolist() == [[6, 5]]


@pytest.mark.parametrize("damaged", ["cache", "cache/text_vectors/m.sqlite"])
def test_a_cache_that_cannot_be_used_is_done_without(tmp_path, encoded, damaged):
    (tmp_path / damaged).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / damaged).write_text("neither a folder nor a database")
    assert dataset(tmp_path / "out", text_model="m").vectors().of(["a"]).tolist() == [[6, 1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"items": None}, "needs a catalogue"),
        ({"items": ITEMS.assign(title=None)}, "the catalogue has none"),
        ({"item_columns": {"title": ""}}, "the catalogue has none"),
        ({"items": ITEMS.assign(embedding="[1, 2]")}, "has an embedding column"),
        ({"text_model": object()}, "name or folder, not object"),
        ({}, "needs the embed extra"),
    ],
)
def test_a_text_model_that_cannot_be_used_is_refused(tmp_path, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(RecPilotError, match=message):
        dataset(tmp_path / "out", **{"text_model": "m"} | arguments)
    assert not (tmp_path / "out").exists()


def test_the_demo_takes_no_text_model(capsys):
    with pytest.raises(SystemExit) as stopped:
        train.main(["--text_model=m"])
    assert "need --data" in f"{stopped.value} {capsys.readouterr().err}"


def test_prepared_data_takes_only_its_own_text_model(tmp_path, encoded):
    dataset(plain := tmp_path / "plain")
    dataset(own := tmp_path / "own", text_model="m")
    assert DataInput(own, text_model="m").open().vectors() and DataInput(own).open().vectors()
    for folder in (plain, own):
        with pytest.raises(RecPilotError, match="already prepared, without --text_model other"):
            DataInput(folder, text_model="other").open()


def test_the_digest_of_files_covers_the_text_model_and_its_folder(tmp_path):
    LOG.to_csv(log := tmp_path / "log.csv")

    def digest(text_model):
        return DataInput(log, text_model=text_model).source().digest(DataConfig())

    digests = [digest(name) for name in (None, "m", "other", tmp_path)]
    (tmp_path / "model.safetensors").write_text("tuned")
    assert len({*digests, digest(tmp_path)}) == 5


def test_a_run_notices_other_vectors_in_a_dataframe(tmp_path, encoded):
    sources = [{}, {"text_model": "m"}, {"text_model": "n"}]
    sources += [{"items": ITEMS.assign(embedding=cell)} for cell in ("[1, 2]", "[1, 3]")]
    datasets = [dataset(tmp_path / str(n), **source) for n, source in enumerate(sources)]
    assert datasets[0].vectors_digest() == b""
    assert all(_is_outdated(a, b) == (a is not b) for a in datasets for b in datasets)
    assert not _is_outdated(datasets[1], dataset(tmp_path / "again", text_model="m"))


def test_damaged_vectors_are_named(tmp_path):
    stored = dataset(tmp_path, ITEMS.assign(embedding="[1, 2]"))
    (tmp_path / "item_vectors.npy").write_bytes(b"cut off")
    with pytest.raises(RecPilotError, match=r"item_vectors\.npy is damaged"):
        stored.vectors()


def test_weights_of_another_architecture_are_refused():
    with pytest.raises(RecPilotError, match="'mpnet', which needs an ONNX file"):
        Bert({"model_type": "mpnet"}, {})
