import json
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from recpilot_jax.errors import RecPilotError
from recpilot_jax.reports.memory import Memory
from recpilot_jax.serving.histories.store import HistoryStore, Write
from recpilot_jax.storage.sqlite import StoreError


def event(time, item="tea"):
    return [time, 0, "click", item, ""]


def test_a_repeat_counts_once_and_only_the_latest_events_are_kept(store_address):
    store = HistoryStore(store_address, kept_events=3)
    first = Write("add", "ann", [event(2), event(1), event(2)])
    assert store.write([first, first]) == [(0, 2, 2), (2, 2, 0)]
    store.write(
        [Write("add", "ann", [event(9), event(0), event(5)]), Write("add", "bo", [event(7)])]
    )
    found = HistoryStore(store_address).read(["ann", "bo", "nobody"])
    assert found == [[event(2), event(5), event(9)], [event(7)], []]


def test_a_logs_equal_rows_all_count_but_filling_twice_adds_nothing(store_address):
    store, fill = HistoryStore(store_address), Write("fill", "ann", [event(1, "b"), event(1)] * 2)
    assert [written.added for written in store.write([fill, fill])] == [4, 0]


def test_a_fill_does_not_bring_back_an_erased_user_who_may_still_return(store_address):
    store, fill = HistoryStore(store_address), Write("fill", "ann", [event(1)])
    assert store.write([fill, Write("erase", "ann"), fill])[1].before == 1
    assert store.read(["ann"]) == [[]]
    store.write([Write("add", "ann", [event(2)]), fill])
    assert store.read(["ann"]) == [[event(2)]]


def test_several_services_that_write_one_user_at_once_lose_nothing(store_address):
    def add_some(start):
        store = HistoryStore(store_address)
        for time in range(start, 80, 4):
            store.write([Write("add", "ann", [event(time)])])

    HistoryStore(store_address)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_some, range(4)))
    assert HistoryStore(store_address).read(["ann"]) == [list(map(event, range(80)))]


def test_the_files_are_private_and_keep_no_trace_of_an_erased_user(tmp_path):
    store = HistoryStore(str(tmp_path / "histories"))
    for time in range(200):
        store.write([Write("add", x, [event(time, f"{x}-likes-this")]) for x in ("ann", "bo")])
    store.write([Write("erase", "ann")])
    stored = b"".join(map(Path.read_bytes, tmp_path.iterdir()))
    assert b"bo-likes" in stored and b"ann" not in stored
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


def test_a_history_of_a_later_release_is_neither_read_nor_overwritten(store_address):
    store, later = HistoryStore(store_address), json.dumps({"version": 2}).encode()
    real, keys = store.backend.change, []
    store.backend.change = lambda own, _: keys.extend(own)
    store.write([Write("add", "ann")])
    store.backend.change = real
    real(keys, lambda _: {keys[0]: later})
    for call in (lambda: store.read(["ann"]), lambda: store.write([Write("add", "ann")])):
        with pytest.raises(StoreError, match="later release"):
            call()
    assert store.backend.get(keys) == [later]


def test_another_file_or_a_bad_address_is_refused_without_its_password(tmp_path, redis_server):
    Memory(tmp_path / "memory")
    (tmp_path / "log.csv").write_text("user,item\n" * 50)
    redis_server.kill()
    with_password = redis_server.url.replace("//", "//:hunter2@")
    for address, said in (
        (tmp_path / "memory", "but not histories"),
        (tmp_path / "log.csv", "not a database"),
        (with_password, "Cannot use redis://127.0.0.1"),
        ("redis://:hunter2@127.0.0.1:port", "is not redis://"),
    ):
        with pytest.raises(RecPilotError, match=said) as error:
            HistoryStore(str(address))
        assert "hunter2" not in str(error.value)
