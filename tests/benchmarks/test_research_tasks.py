import asyncio
import json

import pytest
import research
from research_tasks import cases, scores

from recpilot_jax.catalogue.items import read_attributes
from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.formats import named_format
from recpilot_jax.research.reviews import Reviews
from recpilot_jax.research.sandbox import SqlLimits, run_query
from recpilot_jax.research.shop import ShopDatabase, read_sources
from tests.research.store import FINISH, move

USERS = 8


@pytest.fixture
def files(tmp_path):
    """A user's last two purchases share a day and a review, of which only they give 1 star."""
    rows = [
        f"u{user},i{(3 * user + n) % 30},purchase,2025-01-0{min(n, 4) + 1},"
        + (f"1,head{user},secret{user}" if n > 3 else f"5,fine,plain{user} {n}")
        for user in range(USERS)
        for n in range(6)
    ]
    (tmp_path / "log.csv").write_text(
        "\n".join(["user,item,action,time,rating,summary,text", *rows])
    )
    (tmp_path / "items.csv").write_text("item,title\n" + "".join(f"i{n},T{n}\n" for n in range(30)))
    return tmp_path / "log.csv", tmp_path / "items.csv"


def test_the_answer_is_in_no_table_and_the_splits_share_no_user(files):
    layout = named_format("default")
    catalogue = read_attributes(files[1], layout)
    with connect() as database:
        read_sources(database, files[0], Reviews(files[0]), layout)
        test, validation = (cases.choose(database, catalogue, s, 4, 0) for s in cases.SPLITS)
        assert len({case.user for case in test + validation}) == USERS
        assert len({case.candidates.index(case.item) for case in test}) > 1
        cases.hide(database, test)
        case = test[0]
        with ShopDatabase(database, catalogue).tables(case.user) as tables:
            limits = SqlLimits(rows=99)
            rows = {n: asyncio.run(run_query(f"FROM {n}", tables, limits)) for n in tables.columns}
    assert [row["rating"] for row in rows["my_events"]] == ["5.0"] * 4
    assert case.text not in (everything := json.dumps(rows)) and case.summary not in everything
    assert validation[0].text in everything
    assert sum(int(row["ratings"]) for row in rows["popularity"]) == 6 * USERS - 2 * len(test)


def test_the_metrics_are_those_worked_by_hand():
    assert scores.of_ratings([5, 1, 3], [2, 5, None]) == {"RMSE": 12.5**0.5, "MAE": 3.5}
    lists = scores.of_lists("aaa", [["b", "b", "c", "a"], [*"bcdefa"], None])
    assert lists == pytest.approx({"HR@5": 1 / 3, "NDCG@5": 0.5 / 3})
    texts = scores.of_texts(["a great gift", "late"], ["A great gift", None])
    assert (texts["ROUGE-1"], texts["ROUGE-L"]) == (50, 50)
    bias = scores.position_bias(["abcdefghij"], [["a", "j"]])
    assert bias == {"mean place": 0.5, "in first tenth": 0.5}


def test_all_five_run_and_a_chooser_of_the_first_shown_is_found_out(files, llm_server, tmp_path):
    def answer(call):
        shown = [listed.split()[0] for listed in call.data.get("candidates", ["i1"])]
        reply = {"rating": 4, "item": shown[:5], "text": "secret", "summary": "head"}
        step = FINISH if call.data["steps"] else move("search", "T1")
        return {"step": step, "inspire": {"another_way": False}}.get(call.step, reply)

    llm_server.answer = answer
    flags = [f"--data={files[0]}", f"--reviews={files[0]}", f"--items={files[1]}", "--cases=2"]
    flags += [f"--llm_url={llm_server.url}", "--llm_model=scripted", f"--work={tmp_path}"]
    results = research.main(flags)
    assert list(results) == ["rating", "direct", "sequential", "explanation", "summary"]
    assert results["rating"]["inspiring, 3-shot"]["MAE"] == 3
    assert results["rating"]["The user's mean"]["MAE"] == 4
    assert results["direct"]["inspiring, 0-shot"]["mean place"] < 0.15
    shots = [len(call.data.get("examples", [])) for call in llm_server.calls]
    assert (shots.count(0), shots.count(3)) == (40, 40)
    for call in llm_server.calls:
        assert "secret" not in str(call.data) or "headline" in call.data["question"]
    research.main(flags)
    assert len(llm_server.calls) == 80
