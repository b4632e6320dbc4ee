import json
import re
import subprocess
import sys

import pytest

from recpilot_jax import feedback, infer, memory, report
from tests.reports import shop
from tests.scripted_llm import HANG, Raw


@pytest.fixture
def flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "items.csv").write_text(shop.CSV)
    save(shop.raw_record("ann"), shop.raw_record("bob", history="2"))
    return ["--trajectories=records.jsonl", "--items=items.csv", "--out=out"]


@pytest.fixture
def llm_flags(flags, llm_server):
    llm_server.answer = shop.faithful
    limits = ["--llm_retries=0", "--llm_concurrency=1"]
    return [*flags, f"--llm_url={llm_server.url}", "--llm_model=scripted", *limits]


def save(*records, encoding="utf-8", newline="\n"):
    lines = [record if isinstance(record, str) else json.dumps(record) for record in records]
    with open("records.jsonl", "w", encoding=encoding, newline=newline) as file:  # noqa: PTH123
        file.write("\n".join(lines))


def files(folder, ending="html"):
    return {path.name: path.read_text() for path in sorted(folder.glob(f"out/*.{ending}"))}


def test_a_rerun_does_only_what_is_missing(llm_flags, llm_server, tmp_path, capsys):
    report.main(llm_flags)
    pages, calls = files(tmp_path), len(llm_server.calls)
    assert [len(files(tmp_path, ending)) for ending in ("html", "md", "json")] == [2, 2, 2]
    assert "Calls: 4, with 28 tokens in and 12 out" in capsys.readouterr().out
    (tmp_path / "out" / min(pages)).unlink()
    report.main(llm_flags)
    assert "written: 1. Already there: 1" in capsys.readouterr().out
    assert (files(tmp_path), len(llm_server.calls)) == (pages, calls)


def test_a_failed_call_loses_no_report_and_is_tried_again(llm_flags, llm_server, tmp_path):
    llm_server.script = [None, Raw(500)]
    with pytest.raises(SystemExit, match=r"In 1 reports a server failed.*answered 500"):
        report.main(llm_flags)
    assert len(files(tmp_path)) == 2
    llm_server.calls.clear()
    report.main(llm_flags)
    assert [call.step for call in llm_server.calls] == ["passages"]


def test_a_killed_batch_goes_on_and_never_imports_jax(llm_flags, llm_server, tmp_path):
    program = "import sys; sys.modules['jax'] = None; import recpilot_jax.reports.service; "
    program += "from recpilot_jax import feedback, memory, report; report.main()"
    llm_server.script = [None] * 3 + [HANG]
    with subprocess.Popen([sys.executable, "-c", program, *llm_flags]) as process:
        llm_server.wait_for_calls(4)
        process.kill()
    assert len(files(tmp_path)) == 1
    report.main(llm_flags)
    assert (len(files(tmp_path)), len(llm_server.calls)) == (2, 5)


def test_only_an_llm_needs_the_report_extra(flags, llm_flags, tmp_path):
    program = "import sys; sys.modules.update(openai=None, httpx=None, fastapi=None); "
    program += "from recpilot_jax import ask, report; report.main()"
    command = [sys.executable, "-c", program]
    subprocess.run([*command, *flags], check=True)
    assert len(files(tmp_path)) == 2
    refusal = subprocess.run([*command, *llm_flags], capture_output=True, text=True).stderr
    assert "needs the report extra" in refusal and "Traceback" not in refusal


def test_bad_records_are_named_and_the_rest_written(flags, tmp_path, capsys):
    good = shop.raw_record()
    long = good | {"history": [{"action": "a", "item": "1"}] * 50_001}
    save("{", good | {"version": 2}, long, " " + "x" * 2**23, shop.raw_record(items="x"), good)
    with pytest.raises(SystemExit, match="Records with no report: 5"):
        report.main(flags)
    causes = ["Invalid JSON", "version 2", "at most 50000", "at most 8,388,608", "lacks every"]
    for line, (said, cause) in enumerate(
        zip(capsys.readouterr().err.splitlines(), causes, strict=True), 1
    ):
        assert f"line {line}:" in said and cause in said
    assert len(files(tmp_path)) == 1


def test_a_file_as_windows_saves_it_gives_the_same_reports(flags, tmp_path):
    report.main(flags)
    pages, lines = files(tmp_path), (tmp_path / "records.jsonl").read_text().splitlines()
    save(*lines, "", "", encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "items.csv").write_text(shop.CSV.replace(",", ";"), "utf-8-sig", newline="\r\n")
    report.main([*flags, "--out=again/out"])
    assert files(tmp_path / "again") == pages


def test_a_users_name_cannot_leave_the_folder_or_take_anothers_file(flags, tmp_path):
    save(*map(shop.raw_record, ["../../x", "a/b", "a_b", "", "\0", "é" * 900]))
    report.main(flags)
    assert len(files(tmp_path)) == 6


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--trajectories=none"], "no file none"),
        (["--out=items.csv"], "is a file"),
        (["--user=carol"], "no record for the user 'carol'"),
        (["--llm_model=x"], "go together"),
        (["--embed_model=x"], "needs --embed_url"),
        (["--memory=items.csv"], "not a database"),
        (["--language=xx"], "must be en or es"),
        (["--language=de-DE"], "must be en or es"),
        (["--currency=euros"], "a code such as EUR"),
        (["--only_attributes=colour"], "'colour' is none of"),
        (["--only_attributes=price", "--attributes=brand=match"], "disagrees"),
        (["--public_url=https://shop.example"], "is for --serve"),
    ],
)
def test_bad_flags_are_named(flags, more, cause):
    with pytest.raises(SystemExit, match=cause):
        report.main([*flags, *more])


@pytest.mark.parametrize(
    ("more", "hidden"),
    [([], "secret"), (["--only_attributes=price,noise_db,brand"], "secret|litres|frost")],
)
def test_a_column_that_is_left_out_reaches_no_file_and_no_llm(
    llm_flags, llm_server, tmp_path, more, hidden
):
    header, *rows = shop.CSV.splitlines()
    rows = [f"{row},{n}1357,secret {n}" for n, row in enumerate(rows)]
    (tmp_path / "items.csv").write_text("\n".join([f"{header},margin,supplier", *rows]))
    report.main([*llm_flags, *more])
    feedback.main(["--memory=out.memory.sqlite", "--items=items.csv", "--user=ann", "--bought=4"])
    stored = [
        path.read_bytes().decode("latin-1")
        for path in (*tmp_path.glob("out/*"), *tmp_path.glob("out.*"))
    ]
    everything = " ".join([*stored, *(json.dumps(call.data) for call in llm_server.calls)])
    assert "noise_db" in everything
    assert not re.search(rf'{hidden}|supplier|"margin|\b\d1,?357\b', everything)


def test_feedback_is_remembered_shown_and_deleted(flags, tmp_path, capsys):
    def said(command, *given):
        capsys.readouterr()
        command.main(["--memory=out.memory.sqlite", *given])
        return capsys.readouterr().out

    report.main(flags)
    bought = "--items=items.csv", "--user=ann", "--bought", "2"
    assert [json.loads(said(feedback, *bought))["repeated"] for _ in range(2)] == [False, True]
    assert "written: 1. Already there: 1" in said(report, *flags)
    assert sorted("have learnt" in page for page in files(tmp_path).values()) == [False, True]
    assert list(json.loads(said(memory, "--show=ann"))["rubric"]) == ["price"]
    said(memory, "--delete=ann")
    assert json.loads(said(memory, "--show=ann"))["reports"] == []
    with pytest.raises(SystemExit, match="no memory"):
        memory.main(["--memory=other", "--show=ann"])


@pytest.mark.slow
def test_what_infer_writes_gives_the_same_reports_in_both_forms(finished_run, request, tmp_path):
    source = request.getfixturevalue("shop")
    for form in ("jsonl", "parquet"):
        out = tmp_path / f"records.{form}"
        infer.main([f"--model={finished_run}/export", f"--data={source.log}", f"--out={out}"])
        given = f"--trajectories={out}", f"--items={source.catalogue}"
        report.main([*given, f"--out={tmp_path / form / 'out'}"])
    assert len(pages := files(tmp_path / "jsonl")) == 60
    assert files(tmp_path / "parquet") == pages


def test_the_published_folder_has_only_pages_whose_names_tell_nothing(llm_flags, tmp_path):
    save(shop.raw_record("ann@example.com"))
    report.main(llm_flags)
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert [re.sub("^[0-9a-f]{32}", "", name) for name in names] == [".html", ".json", ".md"]
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.glob("out.*")}
    assert modes == {"out.memory.sqlite": 0o600, "out.memory.sqlite.cache": 0o600}


@pytest.mark.parametrize("user", ["ann", "two\nlines"])
def test_deleting_a_user_deletes_their_pages_in_every_folder(flags, tmp_path, capsys, user):
    save(shop.raw_record(user), shop.raw_record("bob", history="2"))
    for out in ("out", "far/out"):
        report.main([*flags, f"--out={out}", "--memory=kept.sqlite"])
    memory.main(["--memory=kept.sqlite", "--expire=0"])
    capsys.readouterr()
    memory.main(["--memory=kept.sqlite", f"--show={user}"])
    assert len(json.loads(capsys.readouterr().out)["pages"]) == 2
    memory.main(["--memory=kept.sqlite", f"--delete={user}"])
    for folder in (tmp_path, tmp_path / "far"):
        assert [json.loads(text)["user"] for text in files(folder, "json").values()] == ["bob"]
        assert len(list(folder.glob("out/*"))) == 3


def test_records_whose_ids_lost_their_zeros_are_refused(flags, tmp_path, capsys):
    (tmp_path / "items.csv").write_text(re.sub(r"(?m)^([12]),", r"0\1,", shop.CSV))
    with pytest.raises(SystemExit, match="Records with no report: 2"):
        report.main(flags)
    assert "has no '1', but has '01'" in capsys.readouterr().err
