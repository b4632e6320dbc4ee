"""Scripted servers that answer as each maker's documents and known errors say that theirs does."""

import asyncio
import json
from typing import Annotated

import pydantic
import pytest

from recpilot_jax.llm.cache import Cache
from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import Account, LlmConfig, LlmError, Unreachable
from recpilot_jax.llm.embeddings import ServerModel
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.memory import Memory
from tests.reports import shop
from tests.scripted_llm import Raw, completion

THINKING = 3000


def refusal(message, **fields):
    return Raw(400, {"error": {"message": message, "type": "invalid_request_error", **fields}})


def nodes(schema):
    yield schema
    for own in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        yield from nodes(own)


def openai_reasoning(call):
    if "max_tokens" in call.body:
        said = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        return refusal(said, param="max_tokens", code="unsupported_parameter")
    if "temperature" in call.body:
        said = "Unsupported value: 'temperature' does not support 0.2 with this model."
        return refusal(said, param="temperature", code="unsupported_value")
    for node in nodes(call.schema):
        is_open = node.get("additionalProperties", node.get("type") == "object")
        if (
            is_open
            or "default" in node
            or node.get("required", []) != [*node.get("properties", [])]
        ):
            return refusal("Invalid schema for response_format.", param="response_format")
    if call.body["max_completion_tokens"] < 2 * THINKING:
        return refusal(
            "Could not finish the message because max_tokens or model output limit was reached."
        )
    return shop.faithful(call)


def gemini(call):
    if any("$ref" in node for node in nodes(call.schema)):
        return Raw(400, [{"error": {"code": 400, "status": "INVALID_ARGUMENT"}}])
    if call.body["max_tokens"] < THINKING:
        choice = {"message": {"role": "assistant", "content": '{"'}, "finish_reason": "length"}
        usage = {"prompt_tokens": 7, "completion_tokens": 1, "total_tokens": 100}
        return Raw(body={"choices": [choice], "usage": usage})
    return shop.faithful(call)


def anthropic(call):
    """It ignores `response_format`, so it gives only the fields that the prompt names."""
    assert call.body["max_tokens"] > 0
    asked = call.body["messages"][-1]["content"].partition("\n\n")[2]
    reply = {key: own for key, own in shop.faithful(call).items() if f'"{key}":' in asked}
    return f"Here it is:\n```json\n{json.dumps(reply)}\n```"


def ollama(call):
    if call.body["max_tokens"] < THINKING:
        return completion("", "length", reasoning="Let me see.")
    return completion(json.dumps(shop.faithful(call)), reasoning="I have seen.")


def vllm(call):
    """Its context is too short for the raised cap, and with no cap it gives what is left."""
    if (cap := call.body.get("max_tokens")) is None:
        return completion(json.dumps(shop.faithful(call)), reasoning_content="I have seen.")
    if cap > 4000:
        said = f"'max_tokens' or 'max_completion_tokens' is too large: {cap}."
        return Raw(
            400, {"object": "error", "message": said, "type": "BadRequestError", "code": 400}
        )
    return completion(None, "length", reasoning_content="Let me see.")


@pytest.mark.parametrize("server", [openai_reasoning, gemini, anthropic, ollama, vllm])
def test_the_first_reports_are_written_and_later_ones_waste_no_call(server, llm_server, tmp_path):
    async def write():
        llm = Llm(LlmConfig(llm_server.url, "scripted", concurrency=8, retries=0))
        agent = Agent(shop.catalogue(), Memory(tmp_path / "memory"), llm)
        first = [agent.write(agent.order(shop.record(user))) for user in "abcdefgh"]
        reports = await asyncio.gather(*first)
        llm_server.calls.clear()
        return [*reports, await agent.write(agent.order(shop.record("later")))]

    llm_server.answer = server
    assert {(r.intent.by, len(r.writing.failures)) for r in asyncio.run(write())} == {("llm", 0)}
    assert [call.step for call in llm_server.calls] == ["aspects", "passages"]


class Reply(pydantic.BaseModel):
    word: str


def ask(server, **settings):
    llm = Llm(LlmConfig(server.url, "scripted", **settings))
    return asyncio.run(llm.ask([{"role": "user", "content": "?"}], Reply, 20, Account())).word


def test_a_refusal_is_named_and_not_asked_again(llm_server):
    llm_server.script = [completion(None, refusal="I cannot help with that.")]
    with pytest.raises(LlmError, match="refused to answer: 'I cannot help"):
        ask(llm_server)
    assert len(llm_server.calls) == 1


def test_a_server_with_no_schemas_is_asked_for_less_each_time(llm_server):
    llm_server.script = [refusal("response_format is not supported")] * 2 + [{"word": "yes"}]
    assert ask(llm_server) == "yes"
    formats = [call.body.get("response_format", {}).get("type") for call in llm_server.calls]
    assert formats == ["json_schema", "json_object", None]


def test_a_field_that_the_user_set_is_never_changed(llm_server):
    llm_server.answer = lambda call: refusal("Unsupported value: 'temperature'")
    with pytest.raises(Unreachable, match="temperature"):
        ask(llm_server, options={"temperature": 0.5})
    assert len(llm_server.calls) == 1


def test_endless_thinking_ends_in_an_error(llm_server):
    llm_server.answer = lambda call: completion("", "length")
    with pytest.raises(LlmError, match="cut off"):
        ask(llm_server)
    assert [call.body["max_tokens"] for call in llm_server.calls] == [20, 4116, 16404, 16424]


def test_embeddings_are_asked_for_a_hundred_at_a_time(llm_server, tmp_path):
    def answer(call):
        rows = [{"embedding": [len(text)]} for text in call.body["input"]]
        return Raw(body={"data": rows}) if len(rows) <= 100 else refusal("at most 100 requests")

    llm_server.answer, llm = answer, Llm(LlmConfig(llm_server.url, "scripted"))
    embedder = ServerModel(llm.connection, "embedder", Cache(tmp_path / "cache"))
    vectors = asyncio.run(embedder.embed(["x" * n for n in range(1, 202)], Account()))
    assert vectors[:, 0].tolist() == list(range(1, 202))


class Few(pydantic.BaseModel):
    words: list[Annotated[str, pydantic.Field(max_length=9)]] = pydantic.Field(max_length=2)


def ask_twice(server, **settings):
    async def both(llm):
        question = [{"role": "user", "content": "Hello"}]
        return [await llm.ask(question, Few, 50, Account()) for _ in range(2)]

    return asyncio.run(both(Llm(LlmConfig(server.url, "scripted", **settings))))


def test_gemini_is_asked_again_without_the_seed(llm_server):
    said = 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
    llm_server.answer = lambda call: (
        Raw(400, [{"error": {"code": 400, "message": said}}])
        if "seed" in call.body
        else {"words": []}
    )
    assert ask_twice(llm_server, seed=7) == [Few(words=[])] * 2
    assert [call.body.get("seed") for call in llm_server.calls] == [7, None, None]


def test_anthropic_gets_a_schema_without_the_limits_that_it_refuses(llm_server):
    def anthropic(call):
        if any(node.keys() & {"maxItems", "maxLength"} for node in nodes(call.schema)):
            return refusal("response_format.json_schema: property 'maxItems' is not supported")
        return {"words": ["a"]}

    llm_server.answer = anthropic
    assert ask_twice(llm_server) == [Few(words=["a"])] * 2
    assert [call.schema["required"] for call in llm_server.calls] == [["words"]] * 3


def test_only_openai_is_sent_what_its_variables_hold(llm_server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "secret")
    llm_server.answer = lambda call: {"words": []}
    ask_twice(llm_server)
    assert "secret" not in str([call.headers for call in llm_server.calls])
    urls = (
        "https://api.openai.com/v1",
        "http://api.openai.com/v1",
        "https://api.openai.com.example/v1",
    )
    assert [LlmConfig(url, "model").key for url in urls] == ["secret", "", ""]
