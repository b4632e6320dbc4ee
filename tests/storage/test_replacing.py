import itertools
import os

import pytest

from recpilot_jax.errors import RecPilotError
from recpilot_jax.storage import buckets
from recpilot_jax.storage.files import (
    names_in,
    recover,
    replacing,
    require_replaceable,
    whole,
    write_text,
)
from tests.emulator import stored

OLD = {"manifest": b"old", "weights": b"old", "dropped": b"old"}
NEW = {"manifest": b"new", "weights": b"new", "added": b"new"}


def write(folder, files):
    with replacing(folder, "manifest") as draft:
        draft.mkdir()
        for name, content in files.items():
            (draft / name).write_bytes(content)


def read(folder):
    with whole(folder) as source:
        return {name: (source / name).read_bytes() for name in names_in(folder)}


def fail_after(writes, patch):
    left = iter(range(writes))

    def limited(call):
        def attempt(*args):
            if next(left, None) is None:
                raise ConnectionResetError
            call(*args)

        return attempt

    for name in ("upload", "copy", "remove"):
        patch.setattr(buckets, name, limited(getattr(buckets, name)))


@pytest.mark.parametrize("old", [OLD, {}])
def test_cut_off_at_any_write_a_folder_reads_as_the_old_or_the_new(bucket, monkeypatch, old):
    outcomes = []
    for writes in itertools.count():
        folder = bucket / str(writes)
        for name, content in old.items():
            (folder / name).write_bytes(content)
        with monkeypatch.context() as patch:
            fail_after(writes, patch)
            try:
                write(folder, NEW)
                break
            except ConnectionResetError:
                outcomes.append(read(folder))
        plain = {name: content for name, content in stored(folder).items() if "/" not in name}
        assert "manifest" not in plain or plain in (old, NEW)
        require_replaceable(folder, {*OLD, *NEW}, "manifest", "model")
        recover(folder)
        assert stored(folder) == outcomes[-1]
    assert stored(folder) == NEW
    assert [files for files, _ in itertools.groupby(outcomes)] == [old, NEW]


def test_a_write_that_fails_keeps_what_an_unfinished_one_had_committed(bucket, monkeypatch):
    for files, writes in ((OLD, 6), (NEW, 10)):
        with monkeypatch.context() as patch, pytest.raises(ConnectionResetError):
            fail_after(writes, patch)
            write(bucket / "model", files)
        assert read(bucket / "model") == OLD


def test_a_reader_notices_that_the_folder_was_replaced_under_it(bucket):
    write(bucket / "model", OLD)
    with pytest.raises(RecPilotError, match="replaced while"), whole(bucket / "model"):
        write(bucket / "model", NEW)


def test_a_file_whose_block_fails_is_not_uploaded(bucket):
    write_text(bucket / "records", "old")
    with pytest.raises(KeyError), replacing(bucket / "records") as draft:
        draft.write_text("half")
        raise KeyError
    assert stored(bucket) == {"records": b"old"}


def test_a_file_too_large_for_one_request_arrives_whole(bucket):
    with replacing(bucket / "weights") as draft:
        draft.write_bytes(content := os.urandom(6 * 2**20))
    assert stored(bucket) == {"weights": content}
