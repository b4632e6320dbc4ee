import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from recpilot_jax.errors import RecPilotError
from recpilot_jax.storage.caches import _drop_truncated_programs
from recpilot_jax.storage.files import replacing, require_replaceable, write_text
from recpilot_jax.storage.scratch import temporary_folder
from tests.fixtures import no_room

KILLED = """
import os, pathlib, sys
from recpilot_jax.storage.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as draft:
    draft.mkdir()
    (draft / "half").touch()
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("is_working_folder", [False, True])
def test_the_draft_of_a_killed_writer_is_cleared_by_the_next(
    tmp_path, monkeypatch, is_working_folder
):
    (out := tmp_path / "model").mkdir()
    monkeypatch.chdir(out if is_working_folder else tmp_path)
    assert subprocess.run([sys.executable, "-c", KILLED, out]).returncode == -9
    assert list(tmp_path.rglob("half"))
    require_replaceable(out, {"whole"}, "whole", "model")
    with replacing(out) as draft:
        draft.mkdir()
        (draft / "whole").touch()
    assert sorted(tmp_path.rglob("*")) == [out, out / "whole"]


def test_a_live_writer_keeps_its_draft(tmp_path):
    with replacing(out := tmp_path / "out") as draft:
        draft.write_text("slow")
        write_text(out, "quick")
        assert out.read_text() == "quick"
    assert out.read_text() == "slow" and list(tmp_path.iterdir()) == [out]


def test_writers_that_race_for_one_file_all_succeed_and_leave_no_draft(tmp_path):
    out = tmp_path / "out"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: write_text(out, str(number)), range(200)))
    assert int(out.read_text()) < 200 and list(tmp_path.iterdir()) == [out]


def test_a_link_with_a_drafts_name_is_not_followed(tmp_path):
    write_text(kept := tmp_path / "mine/notes", "kept")
    (tmp_path / ".out.0.draft").symlink_to(kept.parent)
    write_text(tmp_path / "out", "new")
    assert list(kept.parent.iterdir()) == [kept]


def test_a_full_disk_is_named_by_the_users_path_or_else_by_the_scratch_folders(tmp_path):
    write_text(out := tmp_path / "out", "old")
    (elsewhere := tmp_path / "tmp").mkdir()
    with no_room(), pytest.raises(OSError, match=f"Cannot write {out}: "), replacing(out) as draft:
        draft.mkdir()
        write_text(draft / "part", "x" * 1000)
    with (
        no_room(),
        pytest.raises(OSError, match=f"Cannot write {elsewhere}: "),
        replacing(out),
        temporary_folder("scratch", elsewhere) as scratch,
    ):
        (scratch / "part").write_text("x" * 1000)
    assert out.read_text() == "old" and sorted(tmp_path.rglob("*")) == [out, elsewhere]


@pytest.mark.parametrize("name", ["dataset.json", "sweep.json", "config.json"])
def test_a_users_file_that_has_a_manifests_name_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text('{"version": 1}')
    require_replaceable(tmp_path, {name}, name, "output")
    (tmp_path / name).write_text('{"rate": 0.1}')
    with pytest.raises(RecPilotError, match=f"holds other files .{name}"):
        require_replaceable(tmp_path, {name}, name, "output")


def test_a_compiled_program_that_was_cut_off_leaves_the_cache(tmp_path):
    from jax._src.lru_cache import LRUCache

    cache = LRUCache(str(tmp_path), max_size=10**6)
    cache.put("whole", b"program")
    with no_room(), pytest.raises(OSError):
        cache.put("cut", bytes(1000))
    _drop_truncated_programs(tmp_path)
    assert (cache.get("whole"), cache.get("cut")) == (b"program", None)
