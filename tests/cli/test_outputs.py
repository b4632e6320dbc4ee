"""What the commands do with an --out that is a user's own file, or is on a full disk."""

import re

import pandas as pd
import pytest

from recpilot_jax import export, infer, simulate
from recpilot_jax.cli.infer_flags import may_be_replaced
from recpilot_jax.learner.progress import Progress
from recpilot_jax.model.list_files import write_lists, write_vectors
from recpilot_jax.run.training.metric_log import MetricLog
from tests.fixtures import no_room, refusal

USERS_FILES = {
    "items.csv": b"item,title\n1,Kettle\n",
    "ratings.csv": b"user,item,score\n1,2,5\n",
    "events.jsonl": b'{"user": "a", "item": "b"}\n',
    "notes.jsonl": b"\n{ is no JSON",
    "sheet.csv": b"\xff\xfei\x00",
    "torn.parquet": b"PAR1",
}


def test_infer_keeps_a_file_that_it_did_not_write(shop, tmp_path):
    pd.DataFrame({"user": ["a"], "item": ["b"]}).to_parquet(tmp_path / "log.parquet")
    for name, content in USERS_FILES.items():
        (tmp_path / name).write_bytes(content)
    for out in list(tmp_path.iterdir()):
        before = out.read_bytes()
        assert "did not write" in refusal(infer, "--model=m", f"--data={shop.log}", f"--out={out}")
        assert out.read_bytes() == before


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_infer_knows_its_own_tables_and_an_empty_file(tmp_path, suffix):
    (out := tmp_path / f"out.{suffix}").touch()
    assert may_be_replaced(out)
    line = {"owner": "a", "items": ["b"], "scores": [1.0], "reasons": ["c"]}
    for owner, reasons in (("user", False), ("user", True), ("source", False)):
        write_lists(out, owner, [line], "1GB", reasons)
        assert may_be_replaced(out)
    write_vectors(out, "item", [("a", pd.Series([1.0]))], "1GB")
    assert may_be_replaced(out)


@pytest.mark.parametrize("name", ["history.parquet", "results.json", "index.html"])
def test_simulate_keeps_a_users_file(shop, tmp_path, name):
    (tmp_path / name).write_text("{}")
    flags = "--study=compare", f"--data={shop.log}", f"--out={tmp_path}"
    assert f"{name} is not from a simulation" in refusal(simulate, *flags)


def test_on_a_full_disk_a_command_names_its_output_and_leaves_nothing(stand_in_run, tmp_path):
    for command, out, *flags in (
        (export, "model", f"--run_dir={stand_in_run}"),
        (infer, "vectors.csv", f"--model={stand_in_run}/export", "--item_vectors"),
    ):
        with no_room():
            said = refusal(command, *flags, f"--out={tmp_path / out}")
        assert re.match(rf"error: Cannot write (in )?{tmp_path}/\.?{out}\S*: File too large", said)
        assert not any(tmp_path.iterdir())


def test_on_a_full_disk_the_metrics_log_fails_and_does_not_hang(tmp_path):
    log = MetricLog(tmp_path, Progress())
    with no_room(), pytest.raises(OSError, match=f"Cannot write {tmp_path}/tensorboard"):
        log.write("sl", 1, 1, dict.fromkeys("abc", 1.0))
    log.close()
