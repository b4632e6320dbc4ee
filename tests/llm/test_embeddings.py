import asyncio

import pytest

from recpilot_jax.llm.cache import Cache
from recpilot_jax.llm.config import Account, LlmConfig, LlmError
from recpilot_jax.llm.connection import Connection
from recpilot_jax.llm.embeddings import ServerModel
from tests.scripted_llm import Raw


def test_a_server_is_asked_once_for_each_text(llm_server, tmp_path):
    def vectors(call):
        rows = [{"index": i, "embedding": [len(t), 1]} for i, t in enumerate(call.body["input"])]
        return Raw(body={"data": rows[::-1]})

    def embed(*texts):
        connection = Connection(LlmConfig(llm_server.url, "any"))
        model = ServerModel(connection, "embedder", Cache(tmp_path / "cache"))
        return asyncio.run(model.embed(texts, Account()))[:, 0].tolist()

    llm_server.answer = vectors
    assert (embed("a", "bb", "a"), embed("ccc", "bb")) == ([1, 2, 1], [3, 2])
    assert [call.body["input"] for call in llm_server.calls] == [["a", "bb"], ["ccc"]]
    llm_server.script = [Raw(body={"data": []})]
    with pytest.raises(LlmError, match="one vector"):
        embed("dddd")
