import dataclasses
import itertools
import json
import re
import socket
from pathlib import Path

import duckdb
import numpy as np
import pytest

import recpilot_jax
from recpilot_jax import RecPilotError, simulate
from recpilot_jax.llm.cache import digest
from recpilot_jax.simulation.shoppers import prompts
from recpilot_jax.simulation.shoppers.item_vectors import item_vectors
from recpilot_jax.simulation.shoppers.item_views import ItemView
from recpilot_jax.simulation.world import Part
from tests.fixtures import refusal
from tests.scripted_llm import Raw, completion
from tests.simulation.cinema import FILMS, horror_fan, results

ONE_VISIT = "--recommender=popular", "--pages=2"
SEMANTIC_ID = re.compile(r"(<[a-hz]_\d+>)+")


@pytest.fixture
def pictured(files, tmp_path):
    """A catalogue in which films with an even number have a picture, which nothing may fetch."""
    with socket.create_server(("127.0.0.1", 0)) as host:
        address = f"http://127.0.0.1:{host.getsockname()[1]}/poster"
        header, *films = files[1].read_text().splitlines()
        cells = ["{}/{}.jpg", "file:///{1}.jpg", "{}/{}.jpg", ""]
        rows = [f"{film},{cells[n % 4].format(address, n)}" for n, film in enumerate(films)]
        (path := tmp_path / "pictured.csv").write_text("\n".join([f"{header},image_url", *rows]))
        yield path
        host.setblocking(False)
        with pytest.raises(BlockingIOError):
            host.accept()


def asked(server, field):
    return [call for call in server.calls if field in call.data]


def test_the_prompts_for_text_keep_their_cache_keys(world):
    own = (
        prompts.TASTES,
        prompts.PAGE,
        prompts.EXIT,
        prompts.RECOGNISE,
        prompts.RATE,
        prompts.DECIDE,
    )
    sent = [prompts.messages(ItemView(world).prompt(prompt), {}, {}) for prompt in own]
    assert digest(sent) == "cf4835dc7f10c2e6feecbef281e993b1"


def test_without_the_flag_no_picture_or_id_is_sent(llm_flags, llm_server, pictured):
    found = results("compare", *llm_flags, *ONE_VISIT, f"--items={pictured}")
    sent = json.dumps([call.body for call in llm_server.calls])
    assert "genre: Horror" in sent and not re.search("poster|image_url|<a_", sent)
    assert found["llm"]["items"]["view"] == "text" and not found["llm"]["items"]["shown_as_text"]
    assert not Path("out/semantic_ids.parquet").exists()


def test_pictures_go_as_addresses_and_other_items_as_text(llm_flags, llm_server, pictured, capsys):
    given = *llm_flags, *ONE_VISIT, f"--items={pictured}", "--item_view=picture"
    tally, texts = results("compare", *given)["llm"]["items"], []
    for call in asked(llm_server, "page"):
        assert call.parts[-1]["text"].startswith("Reply with JSON")
        for slot, text in call.data["page"].items():
            film = int(re.search(r"\d+", text)[0])
            if film % 2:
                assert "genre: " in text and slot not in call.pictures
            else:
                assert text == f"<b>Film {film}</b>"
                assert call.pictures[slot].endswith(f"poster/{film}.jpg")
            texts.append(text)
    assert 0 < tally["shown_as_text"] == sum("genre" in text for text in texts) < len(texts)
    assert (tally["shown"], tally["items_as_text"]) == (len(texts), FILMS // 2)
    assert "no picture, which are shown as text: 100 of 200" in capsys.readouterr().out
    assert "shown as text: 100 of 200" in Path("out/index.html").read_text()
    llm_server.calls.clear()
    assert results("compare", *given)["llm"]["items"] == tally and not llm_server.calls


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Raw(400, {"error": {"message": "image_url is for other models"}}), "for other models"),
        (Raw(500, {"error": {"message": "image input is not supported"}}), "is not supported"),
        (completion("I cannot see pictures."), "No question with pictures got a valid reply"),
    ],
)
def test_a_server_that_takes_no_pictures_stops_the_run(
    llm_flags, llm_server, pictured, reply, said
):
    llm_server.answer = lambda call: reply if call.pictures else horror_fan(call)
    given = *llm_flags, *ONE_VISIT, f"--items={pictured}", "--item_view=picture", "--llm_retries=0"
    message = refusal(simulate, "--study=compare", *given)
    assert said in message and "need a model that takes them" in message
    assert not Path("out/results.json").exists()
    llm_server.answer = horror_fan
    assert results("compare", *given)["llm"]["unanswered"] == 0


def test_one_invalid_reply_to_pictures_is_only_counted(llm_flags, llm_server, pictured):
    def answer(call):
        is_late = call.pictures and call.data["fatigue"] != "fresh"
        return completion("no") if is_late else horror_fan(call)

    llm_server.answer = answer
    found = results("compare", *llm_flags, *ONE_VISIT, f"--items={pictured}", "--item_view=picture")
    assert found["llm"]["unanswered"] > 0


def by_first_code(call):
    """Plays a shopper who chooses the items whose first code is that of one that they liked."""
    if call.schema["properties"].get("item_1", {}).get("type") != "boolean":
        return horror_fan(call)
    liked = {text.partition(">")[0] for text in call.data["history"]["liked"]}
    return {slot: text.partition(">")[0] in liked for slot, text in call.data["items"].items()}


def test_a_shopper_can_know_their_own_items_by_prefixes_alone(llm_flags, llm_server):
    llm_server.answer = by_first_code
    found = results("fidelity", *llm_flags, "--item_view=semantic_id", "--users=6")
    assert found["accuracy"]["1:1 matched"] > 0.65
    table = duckdb.sql("FROM 'out/semantic_ids.parquet'").df()
    for call in asked(llm_server, "items"):
        seen = [*call.data["items"].values(), *itertools.chain(*call.data["history"].values())]
        assert set(seen) <= set(table.semantic_id) and not call.pictures
        assert not re.search("Film|genre|Iron Ridge", json.dumps(call.body["messages"]))
    assert len(table) == FILMS and all(map(SEMANTIC_ID.fullmatch, table.semantic_id))
    alone = (~table.codes.map(tuple).duplicated(keep=False)).mean()
    assert found["llm"]["items"]["semantic_ids"]["own_id"] == alone >= 0.95


def test_item_vectors_read_only_the_shoppers_part(world):
    def with_other_items(*changed):
        other = dataclasses.replace(world)
        other.parts.update(
            {
                part: world.parts[part]._replace(item=world.parts[part].item[::-1])
                for part in changed
            }
        )
        vars(other)["pairs"] = None
        return item_vectors(other)

    vectors = item_vectors(world)
    np.testing.assert_array_equal(with_other_items(*set(Part) - {Part.SHOPPER}), vectors)
    assert not np.allclose(with_other_items(Part.SHOPPER), vectors)


def test_a_view_that_cannot_apply_is_refused(flags, llm_flags, llm_server):
    picture = "--item_view=picture"
    assert "needs an LLM" in refusal(simulate, "--study=compare", *flags, picture)
    assert "takes no --item_view" in refusal(simulate, "--study=report", *llm_flags, picture)
    assert "Name it image_url" in refusal(simulate, "--study=compare", *llm_flags, picture)
    assert not llm_server.calls and not Path("out/results.json").exists()


def test_the_environment_takes_the_same_views(files, pictured, llm_server, tmp_path, caplog):
    llm_server.answer = horror_fan
    llm = {"llm_url": llm_server.url, "llm_model": "fan", "memory": tmp_path / "memory.sqlite"}
    for view in ("picture", "semantic_id"):
        shop = recpilot_jax.simulated_shop(files[0], items=pictured, users=1, item_view=view, **llm)
        shop.reset(seed=0)
        unseen = [item for item in range(0, FILMS, 2) if item not in shop.seen[0]]
        shop.step(np.array([unseen[:4]]))
        shop.close()
    pictures, ids = asked(llm_server, "page")
    assert len(pictures.pictures) == 4 and "shown as text: 100 of 200" in caplog.text
    assert all(map(SEMANTIC_ID.fullmatch, ids.data["page"].values())) and not ids.pictures
    for view, said in (("picture", "needs an LLM"), ("video", "is none of: text, picture")):
        with pytest.raises(RecPilotError, match=said):
            recpilot_jax.simulated_shop(files[0], items=pictured, item_view=view)
