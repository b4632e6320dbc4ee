import asyncio
import os

import numpy as np
import pandas as pd
import pytest

from recpilot_jax import prepare_log
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.text_model import TextModel
from recpilot_jax.errors import RecPilotError
from recpilot_jax.llm.config import Account
from recpilot_jax.llm.embeddings import HashedWords, LocalModel, nearest
from tests.data.reading.test_catalogue import LOG


def closest(embedder, query, texts):
    vectors = asyncio.run(embedder.embed([query, *texts], Account()))
    return texts[nearest(vectors[0], vectors[1:], 1)[0]]


def test_hashed_words_find_shared_words():
    assert closest(HashedWords(), "Quiet fridges", ["a cheap oven", "", "a fridge"]) == "a fridge"


def test_a_local_model_knows_synonyms():
    if not (name := os.environ.get("RECPILOT_TEST_EMBEDDER")):
        pytest.skip("`make test-embed` downloads the model")
    texts = ["You want a fast laptop.", "In choosing your fridge, you went for a lower price."]
    assert closest(LocalModel(name), "You need a cheap refrigerator.", texts) == texts[1]


def test_a_text_model_gives_each_item_the_vector_of_its_own_title(tmp_path):
    if not (name := os.environ.get("RECPILOT_TEST_EMBEDDER")):
        pytest.skip("`make test-embed` downloads the model")
    titles = {"007": "Tall steel fridge", "a": "Lipstick", "b": "Refrigerator", "c": "word " * 900}
    items = pd.DataFrame(titles.items(), columns=["item", "title"])
    prepare_log(LOG, tmp_path, items=items, text_model=name)
    vectors, model = Dataset(tmp_path).vectors().of(list(titles)), TextModel(name)
    assert nearest(vectors[0], vectors, 2) == [0, 2]
    np.testing.assert_allclose(vectors, [model.encode([x])[0] for x in titles.values()], atol=1e-5)


def test_bert_weights_give_the_vectors_of_their_onnx_file():
    if not (name := os.environ.get("RECPILOT_TEST_BERT")):
        pytest.skip("`make test-embed` downloads the model")
    texts = ["Tall steel fridge", "Lipstick", "Crème brûlée, 2 x 100 g", "word " * 900]
    onnx = TextModel(os.environ["RECPILOT_TEST_EMBEDDER"]).encode(texts)
    np.testing.assert_allclose(TextModel(name).encode(texts), onnx, atol=2e-3)


def test_a_folder_with_no_model_is_named(tmp_path):
    with pytest.raises(RecPilotError, match=r"Cannot load tokenizer.json|needs the embed extra"):
        LocalModel(str(tmp_path))
