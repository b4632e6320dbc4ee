import asyncio
import os

import pytest

from recpilot_jax.errors import RecPilotError
from recpilot_jax.llm.config import Account
from recpilot_jax.llm.embeddings import HashedWords, LocalModel, nearest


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


def test_a_folder_with_no_model_is_named(tmp_path):
    with pytest.raises(RecPilotError, match=r"Cannot load tokenizer.json|needs the embed extra"):
        LocalModel(str(tmp_path))
