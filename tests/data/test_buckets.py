import gzip
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from recpilot_jax import prepare, prepare_log
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.item_vectors import VECTOR_FILES
from recpilot_jax.data.prepare import Source
from recpilot_jax.data.store import ALIASES, FILES, Dataset
from recpilot_jax.storage import buckets
from tests.emulator import stored
from tests.fixtures import contents, refusal


@pytest.fixture
def uploaded(bucket, shop_data, tmp_path, monkeypatch):
    """Prepared data that this machine has not staged."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for file in shop_data.folder.iterdir():
        buckets.upload(file, bucket / "data" / file.name)
    return bucket / "data"


@pytest.fixture
def downloads(monkeypatch):
    download, names = buckets.download, []
    monkeypatch.setattr(buckets, "download", lambda a, b: (names.append(a.name), download(a, b)))
    return names


def test_a_glob_of_any_files_in_a_bucket_is_prepared_into_it(bucket, shop, shop_data, tmp_path):
    header, *rows = shop.log.read_text().splitlines(keepends=True)
    (bucket / "log/1/a.csv.gz").write_bytes(gzip.compress("".join([header, *rows[:99]]).encode()))
    (tmp_path / "b.csv").write_text("".join([header, *rows[99:]]))
    duckdb.read_csv(tmp_path / "b.csv", all_varchar=True).write_parquet(str(tmp_path / "b"))
    buckets.upload(tmp_path / "b", bucket / "log/2/b.parquet")
    for name in ("_SUCCESS", ".b.parquet.crc"):
        (bucket / "log/2" / name).write_bytes(b"?")
    buckets.upload(shop.catalogue, bucket / "items.csv")

    items = f"{bucket}/items.csv"
    prepare_log(f"{bucket}/log/*/*", f"{bucket}/data", items=items, min_item_events=2)
    dataset = Dataset(bucket / "data")
    assert set(stored(bucket / "data")) == FILES - {ALIASES, *VECTOR_FILES}
    assert dataset.fingerprint == shop_data.fingerprint
    assert dataset.catalogue() == shop_data.catalogue()


def test_faults_are_named_by_their_place_in_the_bucket(bucket):
    (bucket / "logs/a.csv").write_text("user,item,action,time\nu,a,click,soon\n")
    before, out = stored(bucket), f"--out={bucket}/data"
    log = f"--data={bucket}/logs/a.csv"
    assert f"{bucket}/logs/a.csv, line 2" in refusal(prepare, log, out)
    assert f"no file {bucket}/b*.csv" in refusal(prepare, f"--data={bucket}/b*.csv", out)
    assert f"{bucket}/logs/a.csv, line 2" in refusal(prepare, f"--data={bucket}/logs", out)
    assert "other files (a.csv)" in refusal(prepare, log, f"--out={bucket}/logs")
    assert stored(bucket) == before


def test_a_log_is_known_again_without_being_downloaded(bucket, downloads):
    digests = []
    for content in (b"a", b"a", b"b"):
        (bucket / "log.csv").write_bytes(content)
        digests.append(Source(f"{bucket}/log.csv").digest(DataConfig()))
    assert digests[0] == digests[1] != digests[2] and not downloads


def test_data_is_downloaded_once_however_many_ask_at_once(uploaded, shop_data, downloads):
    with ThreadPoolExecutor(3) as pool:
        (local,) = {dataset.local for dataset in pool.map(Dataset, [uploaded] * 4)}
    assert sorted(downloads) == sorted(FILES - {ALIASES, *VECTOR_FILES})
    assert contents(local) == contents(shop_data.folder)


def test_a_download_that_is_cut_off_is_not_taken_for_the_data(uploaded, shop_data, monkeypatch):
    def half(path, to):
        to.write_bytes(path.read_bytes())
        if path.name == "items.json":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(buckets, "download", half)
        Dataset(uploaded)
    assert contents(Dataset(uploaded).local) == contents(shop_data.folder)


def test_a_change_that_keeps_the_fingerprint_is_staged_anew(uploaded):
    assert Dataset(uploaded).catalogue()
    (uploaded / "catalogue.parquet").unlink()
    assert not Dataset(uploaded).catalogue()
