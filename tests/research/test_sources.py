import asyncio
import gzip
import json
import re
import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from recpilot_jax.errors import RecPilotError
from recpilot_jax.research import prompts
from recpilot_jax.research.search import FullText, SearxngSearch
from tests.research import store

REVIEWS = "SELECT * EXCLUDE (row) FROM numbered"


def reviews_in(store_files, path, content, **reading):
    path.write_bytes(content)
    with store.opened(store_files | {"reviews": path}, **reading) as shop:
        return shop.database.rows(REVIEWS)


def test_reviews_as_people_save_them_read_the_same(fridges, store_files, tmp_path):
    clean, text = fridges.database.rows(REVIEWS), store.FILES["reviews"]
    header, *rows = (line.split(",") for line in text.splitlines())
    lines = "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in reversed(rows))
    excel = text.replace(",", ";").replace("\n", "\r\n") + ";;;;\r\nann;F2;3;;\r\n"
    assert reviews_in(store_files, tmp_path / "a.csv", excel.encode("utf-8-sig")) == clean
    assert reviews_in(store_files, tmp_path / "b.json.gz", gzip.compress(lines.encode())) == clean
    own = text.replace("text", "Body").encode("utf-16")
    reading = {"columns": {"text": "body"}, "encoding": "utf-16"}
    assert reviews_in(store_files, tmp_path / "c.csv", own, **reading) == clean


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("item,rating,text\nF1,5,Good\nF2,ten,Good\n", {}, "line 3: the rating 'ten'"),
        ("item,text\n,Good\n", {}, "line 2: the item is missing"),
        ("item,body\nF1,Good\n", {}, "--review_columns"),
        ("item,text\nF1,Good\n", {"rating": "stars"}, "no column 'stars'"),
        ("item,text\nF1,Good\n", {"mood": "text"}, "has no 'mood'"),
        ("item,text\nF1,\n", {}, "holds no reviews"),
    ],
)
def test_bad_reviews_are_named(store_files, tmp_path, content, columns, message):
    with pytest.raises(RecPilotError, match=message):
        reviews_in(store_files, tmp_path / "bad.csv", content.encode(), columns=columns)


def test_reviews_without_authors_are_counted_and_are_nobodys(store_files, tmp_path):
    (file := tmp_path / "plain.csv").write_text("item,stars,text\nF1,4,Good\nZ9,,Bad\n")
    with store.opened(store_files | {"reviews": file}) as shop, shop.tables("ann") as tables:
        assert re.findall(r"\d+", shop.reviews_read()) == ["2", "1", "1", "0"]
        assert "reviews" in tables.columns and "my_reviews" not in tables.columns


def test_the_catalogue_keeps_its_units_codes_and_odd_values(store_files, tmp_path):
    rows = "1,A,2 kg,01234,$9", "2,B,3 kg,20000,from $8", "3,C,900 g,30000,$7"
    (file := tmp_path / "items.csv").write_text("\n".join(["item,title,weight,size,price", *rows]))
    with store.opened(store_files | {"items": file}) as shop:
        assert shop.database.rows("SELECT * EXCLUDE (item, title) FROM items") == [
            (2, None, 9, None, "01234"),
            (3, None, None, "from $8", "20000"),
            (None, "900 g", 7, None, "30000"),
        ]
        assert "weight number in kg, weight_as_written" in prompts.system(shop.shared, {})


def test_an_index_that_is_stopped_half_built_is_built_again(store_files, tmp_path):
    (file := tmp_path / "many.csv").write_text("item,text\n" + "F1,It hums.\n" * 5000)
    with store.opened(store_files | {"reviews": file}) as shop:
        search, over = FullText(shop), threading.Event()
        over.set()
        with pytest.raises(sqlite3.OperationalError, match="interrupted"):
            search._find("hums", over)
        assert len(asyncio.run(search.find("hums"))) == 6


def test_full_text_finds_a_review_by_its_stem_and_takes_operators_as_words(fridges):
    found = asyncio.run(FullText(fridges).find('rattling" AND NOT (door:*'))
    assert [(row["review"], row["title"]) for row in found] == [("1", "Polar One")]
    assert asyncio.run(FullText(fridges).find("norda"))[0]["item"] == "F2"


@pytest.fixture
def engine():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(parse_qs(urlsplit(self.path).query))
            self.send_response(server.status)
            self.send_header("location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(server.body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.status = [], 200
        url = f"http://127.0.0.1:{server.server_port}/search?language=en"
        server.find = SearxngSearch(url).find
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_endpoint_is_sent_the_words_as_one_parameter(engine):
    engine.body = {"results": [{"title": "A test", "url": "u", "content": "Two\nlines"}]}
    found = asyncio.run(engine.find("a&format=csv#b"))
    assert found == [{"page": "A test", "url": "u", "text": "Two lines"}]
    assert engine.asked == [{"language": ["en"], "q": ["a&format=csv#b"], "format": ["json"]}]


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [(302, {}, "answered 302"), (200, {"hits": []}, "amiss"), (200, ["x"] * 2**20, "too long")],
    ids=["redirect", "shape", "size"],
)
def test_an_endpoints_failure_is_an_error_for_the_model(engine, status, body, message):
    engine.status, engine.body = status, body
    with pytest.raises(RecPilotError, match=message):
        asyncio.run(engine.find("fridge"))
    assert len(engine.asked) == 1
