import dataclasses
import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from recpilot_jax.reports import rendering
from recpilot_jax.reports.language import Language
from tests.reports import shop

NASTY = "<script>alert(1)</script> [a](http://a.example) ![b](c) `d` | *e* {{ 7*7 }} \" onload='f"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def pages(agent, words):
    quoted = '"' + words.replace('"', '""') + '"'
    text = shop.CSV.replace("Arvenna One fridge", quoted).replace(",Brulo,", f',{quoted[:40]}",')
    record = shop.raw_record(items=[*"1234", words])
    record["trajectories"][0]["steps"][0]["action"] = words
    agent = dataclasses.replace(agent, catalogue=shop.catalogue(text), notice=words)
    report = shop.write(agent, shop.RecordToReport(**record))
    markdown = MarkdownIt("commonmark").enable("table").render(rendering.as_markdown(report))
    waiting = rendering.waiting_page(agent.catalogue.items("12"), words, False, agent.language)
    return Page(rendering.as_html(report)), Page(markdown), Page(waiting)


def test_markup_in_the_catalogue_and_the_record_stays_text(agent):
    for nasty, plain in zip(pages(agent, NASTY), pages(agent, "plain " * 15), strict=True):
        assert (nasty.tags, nasty.attributes) == (plain.tags, plain.attributes)
        assert NASTY in nasty.text


def test_the_page_stands_alone_and_says_what_it_is(agent):
    page = Page(rendering.as_html(shop.write(agent)))
    assert not {"src", "href"} & page.attributes and "script" not in page.tags
    assert {"ol", "table"} <= set(page.tags)
    assert "built-in writer" in page.text


def test_characters_that_steer_the_display_are_taken_out(agent):
    catalogue = shop.catalogue(shop.CSV.replace("Arvenna One", "Arvenna\u202e\x1b One"))
    report = shop.write(dataclasses.replace(agent, catalogue=catalogue))
    assert report.items["1"].title == "Arvenna One fridge"


def page_of(agent, text, **changes):
    agent = dataclasses.replace(agent, catalogue=shop.catalogue(text), **changes)
    return rendering.as_html(shop.write(agent, shop.record(items="123")))


def test_only_web_addresses_become_links_and_pictures(agent):
    rows = (
        "1,A,https://a.example/1?x=1&y=2,\"['http://a.example/1.jpg', 'http://a.example/b.jpg']\""
    )
    rows += "\n2,B,javascript:alert(1)//https://a.example,data:text/html;https://a.example/x\n"
    rows += '3,C,"https://a.example/""onclick=""f",//a.example/3.jpg'
    page = page_of(agent, f"item,title,url,image\n{rows}")
    assert set(re.findall(r'(?:href|src)="([^"]*)"', page)) == {
        "https://a.example/1?x=1&amp;y=2",
        "http://a.example/1.jpg",
    }
    assert "onclick" not in page and "no-referrer" in page


@pytest.mark.parametrize(
    ("language", "currency", "price", "shown"),
    [
        ("en", "EUR", "1299.5", "€1,299.50"),
        ("es", "eur", "12999", "12.999,00\xa0€"),
        ("es-MX", "MXN", "$1299", "$1,299.00"),
        ("en", "JPY", "1299", "¥1,299"),
        ("en", "EUR", "$25.00", "$25.00"),
        ("es", None, "25.5", "25,50"),
    ],
)
def test_the_picks_price_is_shown_for_the_locale(agent, language, currency, price, shown):
    text = "item,title,price\n" + "".join(f"{n},T{n},{price}\n" for n in "123")
    page = page_of(agent, text, language=Language(language, currency))
    assert f'lang="{language}"' in page and f"{shown}</p>" in page
    assert ("traducido un modelo" in page) == language.startswith("es")


def test_every_language_has_every_message_with_the_same_fields():
    def fields(table):
        if isinstance(table, dict) and "other" not in table:
            return {name: fields(own) for name, own in table.items() if name != "labels"}
        return set(re.findall(r"{(\w+)}", str(table)))

    assert fields(Language("es").messages) == fields(Language("en").messages)


def test_untidy_cells_read_as_a_person_would_write_them(agent):
    rows = ["1,Ben &amp; Jerry&#39;s,4.333333333333333,Drama|War", '2,"<span class=""x""",4,War']
    page = page_of(agent, "\n".join(["item,title,stars,genres", *rows, "3,שפר X1,5,War"]))
    text = Page(page).text
    assert all(words in text for words in ("Ben & Jerry's", "4.33", "Drama, War", "\u2068שפר X1"))
    assert "4.333" not in text and "span class" not in text and "<bdi>2</bdi>" in page
