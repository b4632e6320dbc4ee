import json
import os
import subprocess
import sys

import pytest

import recpilot_jax
from recpilot_jax import ask, report
from recpilot_jax.reports.document import Report
from tests.reports.shop import faithful, said
from tests.research.store import FINISH, brief, move
from tests.scripted_llm import Raw

RUNNING = move("sql", "SELECT item, title, kwh FROM candidates ORDER BY kwh", "<i>Compare</i>")


@pytest.fixture
def llm_flags(llm_server):
    llm_server.answer = brief
    return ["--llm_url", llm_server.url, "--llm_model", "scripted", "--llm_retries", "0"]


@pytest.fixture
def flags(store_files, llm_flags, tmp_path):
    files = {"data": "log", "items": "items", "reviews": "reviews"}
    named = [f"--{flag}={store_files[name]}" for flag, name in files.items()]
    return [*named, *llm_flags, "--user=o'neil", "--planner=chain", f"--out={tmp_path}"]


def test_an_answer_is_checked_cited_and_drawn_without_jax(flags, llm_server, tmp_path):
    cheapest = said("{r3} is the cheapest to run, at {r3.kwh} kWh.", "r3 kwh lowest")
    llm_server.script = [
        *(RUNNING, move("search", "kettle rattles"), FINISH),
        {"rows": ["r3"], "items": ["F2"], "answer": [cheapest, said("It costs $5.")]},
    ]
    program = "import sys, recpilot_jax.ask as a; a.main(); assert 'jax' not in sys.modules"
    command = [sys.executable, "-c", program, "<u>Which</u>?", *flags, "--among", "F1", "F2"]
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert out.startswith(
        "Norda Tall is the cheapest to run, at 110 kWh.\n\nF2  Norda Tall\n\n"
        "r3: item=F2; title=Norda Tall; kwh=110.0\n"
    )
    stored = json.loads(next(tmp_path.glob("*.json")).read_text())
    assert (stored["version"], stored["path"], stored["usage"]["calls"]) == (1, [1, 2, 3, 4], 4)
    assert [each["sentence"] for each in stored["dropped"]] == ["It costs $5."]
    page = next(tmp_path.glob("*.html")).read_text()
    for tag in ("u", "i", "b", "script"):
        assert f"<{tag}>" not in page and f"&lt;{tag}&gt;" in page
    assert "neil" not in json.dumps([call.body for call in llm_server.calls])


def test_a_spent_budget_gives_an_answer_that_says_so(flags, llm_server, capsys):
    llm_server.script = [move("search", "fridge")]
    ask.main(["Which?", *flags, "--max_steps=1"])
    expected = "This answer is partial: the budget of 1 steps was spent.\nIt is worth a look."
    assert capsys.readouterr().out.startswith(expected)


def test_an_answer_that_cites_nothing_says_so(flags, llm_server, capsys, tmp_path):
    llm_server.script = [move("search", "zebra")]
    ask.main(["Which?", *flags])
    assert capsys.readouterr().out.startswith("This answer cites no row of the data.\nIt is worth")
    assert "cites no row" in next(tmp_path.glob("*.html")).read_text()


def test_a_verdict_that_was_assumed_is_shown(flags, llm_server, capsys):
    llm_server.script = [move("search", "norda"), "Perhaps.", "Who knows?"]
    ask.main(["Which?", *flags, "--planner=inspiring"])
    assert "than the last step?”, so no was assumed." in capsys.readouterr().out


def test_a_failed_server_is_an_error_and_the_rows_are_not_lost(flags, llm_server, capsys):
    llm_server.script = [move("search", "norda"), Raw(503)]
    with pytest.raises(SystemExit, match="answered 503"):
        ask.main(["Which?", *flags])
    assert "There is no answer.\n\nr1: item=F2" in capsys.readouterr().out


def answered(
    flags, llm_server, tmp_path, reply, query="SELECT item, title, kwh FROM items ORDER BY kwh"
):
    llm_server.script = [move("sql", query), FINISH, reply]
    ask.main(["Which?", *flags])
    return json.loads(next(tmp_path.glob("*.json")).read_text()), next(
        tmp_path.glob("*.html")
    ).read_text()


def test_a_pick_goes_with_the_sentence_that_it_rests_on(flags, llm_server, tmp_path):
    sentences = [
        said("{r3} is the cheapest to run.", "r3 kwh lowest"),
        said("It is the one to buy."),
        said("Buy {r3} for that reason."),
    ]
    reply = {"rows": ["r3"], "items": ["F3"], "answer": sentences}
    stored, page = answered(flags, llm_server, tmp_path, reply)
    assert (stored["text"], stored["items"]) == ("", {})
    assert stored["dropped"][1]["fault"] == "it rests on a sentence that was dropped"
    assert page.index("The pick Kelvo Mini is withdrawn") < page.index("How it got there")


def test_only_rows_that_bear_on_the_answer_are_its_evidence(flags, llm_server, tmp_path, capsys):
    cited = ["r99", *(f"r{n}" for n in range(2, 9))]
    reply = {"rows": cited, "items": ["F9"], "answer": [said("{r1} costs {r1.price}.")]}
    query = "SELECT item, title FROM items, range(2) ORDER BY range, item"
    stored, page = answered(flags, llm_server, tmp_path, reply, query)
    assert stored["unused"] == ["r2", "r3", "r4", "r6", "r7"]
    answer, out = page.partition("How it got there")[0], capsys.readouterr().out
    assert (
        "Norda" not in answer and '<th><a href="#step1">r1</a>' in answer and 'id="step1"' in page
    )
    for note in (
        "rows that it never found: r99.",
        "left out: r8.",
        "items that it never found: F9.",
    ):
        assert note in answer and note in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "is empty"),
        (["why " * 1000], "2,000 characters"),
        (["Which?", "--user=zed"], "no events of the user 'zed'"),
        (["Which?", "--user=\udcff"], "not UTF-8"),
        (["Which?", "--among", "F1", "F9"], "lacks 'F9'"),
        (["Which?", "--llm_url="], "needs an LLM"),
        (["Which?", "--max_seconds=nan"], "--max_seconds"),
        (["Which?", "--sql_rows=0"], "--sql_rows"),
        (["Which?", "--search_url=engine"], "--search_url"),
    ],
)
def test_bad_input_is_refused_before_any_call(flags, llm_server, arguments, message):
    with pytest.raises(SystemExit, match=message):
        ask.main([*flags, *arguments])
    assert not llm_server.calls


@pytest.mark.slow
def test_the_policy_is_a_source_of_candidates(finished_run, shop, llm_flags, llm_server):
    export = finished_run / "export"
    record = next(recpilot_jax.load(export).recommend_log(shop.log, k=10))
    llm_server.script = [move("recommend")]
    files = f"--data={shop.log}", f"--items={shop.catalogue}", f"--model={export}"
    ask.main(["What next?", *files, *llm_flags, f"--user={record['user']}", "--planner=chain"])
    rows = llm_server.calls[-1].data["steps"][0]["observation"]
    listed = [row.partition("item=")[2].partition(";")[0] for row in rows]
    assert listed == [candidate["item"] for candidate in record["candidates"]][: len(listed)]
    assert f"score={round(record['candidates'][0]['score'], 2)}; reason=" in rows[0] and rows[4:]


@pytest.fixture
def reported(store_files, llm_flags, llm_server, tmp_path):
    candidates = [{"item": item, "score": -n} for n, item in enumerate(["F1", "F2", "F3"])]
    record = {"version": 1, "user": "ann", "history": [], "trajectories": []}
    (records := tmp_path / "records.jsonl").write_text(
        json.dumps(record | {"candidates": candidates})
    )

    def run(*research, flags=()):
        script = iter(research)

        def answer(call):
            if call.step == "aspects":
                return {"aspects": [["price"]]}
            return next(script) if call.step in ("step", "answer") else faithful(call)

        llm_server.answer = answer
        files = f"--items={store_files['items']}", f"--reviews={store_files['reviews']}"
        report.main(
            [f"--trajectories={records}", f"--out={tmp_path}/out", *files, *llm_flags, *flags]
        )
        return {path.suffix: path.read_text() for path in tmp_path.glob("out/*")}

    return run


def test_a_report_quotes_the_reviews_that_the_agent_cited(reported):
    made_up = move("sql", "SELECT 3 AS review, 'It explodes.' AS text")
    files = reported(made_up, FINISH, {"rows": ["r1", "r3"]})
    (evidence,) = Report.model_validate_json(files[".json"]).evidence
    assert (evidence.item, evidence.reviews, evidence.mean_rating) == ("F1", 2, 3.5)
    assert [(quote.review, quote.rating) for quote in evidence.quotes] == [(2, 2)]
    for form in (".html", ".md"):
        assert "eview 2, rated 2 of 5" in files[form] and "<script>" not in files[form]
    assert not any("explodes" in text for text in files.values())


def test_the_writer_reads_reviews_and_a_report_takes_at_most_five_rounds(reported, llm_server):
    reported(move("search", "door"), move("search", "cold"), {"rows": ["r1"]})
    (passages,) = (call.data["items"] for call in llm_server.calls if call.step == "passages")
    assert (passages["A"]["r1"], passages["A"]["mean_rating"]) == ("Keeps everything cold.", "3.5")
    # The passages are written meanwhile, and a server's embeddings would be the fifth round.
    rounds = [call.step for call in llm_server.calls if call.step != "passages"]
    assert rounds == ["aspects", "step", "step", "answer"]


def test_a_report_is_written_without_evidence_and_a_rerun_adds_it(reported, tmp_path):
    with pytest.raises(SystemExit, match="answered 500"):
        reported(Raw(500))
    assert "What reviewers say" not in next(tmp_path.glob("out/*.html")).read_text()
    assert "What reviewers say" in reported(FINISH, {"rows": ["r1"]})[".html"]


def test_with_its_budget_spent_a_report_quotes_the_lowest_rated(reported):
    (evidence,) = Report.model_validate_json(reported(flags=["--max_tokens=1"])[".json"]).evidence
    assert [quote.rating for quote in evidence.quotes] == [2, 5]


def test_the_service_takes_its_copy_of_the_reviews_with_it(store_files, llm_flags, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    files = f"--items={store_files['items']}", f"--reviews={store_files['reviews']}"
    command = [sys.executable, "-m", "recpilot_jax.report", "--serve", "--port=0", *files]
    with subprocess.Popen(
        [*command, *llm_flags, f"--memory={tmp_path}/memory.sqlite"],
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
    ) as service:
        next(line for line in service.stdout if b"Listening" in line)
        while_serving = list(scratch.iterdir())
        service.terminate()
    assert while_serving and not list(scratch.iterdir())
