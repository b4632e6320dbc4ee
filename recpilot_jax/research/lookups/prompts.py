"""The prompts by which an LLM builds a SQL query: it picks a table, and then filters and output.

Their examples are of an imaginary camping shop and never change, so a server can cache them.
"""

from collections.abc import Collection
from typing import Any

_TABLES = {
    "items": "products, their prices and features, and how well they sell",
    "candidates": "the products that the shopper calls these",
    "my_events": "what I, the shopper, bought, paid or viewed",
    "reviews": "what people say of products",
    "my_reviews": "what I wrote of products",
}
_TABLE_EXAMPLES = {
    "Which tent is the lightest?": "items",
    "Which lamp did I order?": "my_events",
    "Which of these is the warmest?": "candidates",
    "Which stove do people buy most?": "items",
    "What do owners say of the Trek 2?": "reviews",
    "What was the total of my orders?": "my_events",
    "I want a tent for 4 people. What is there?": "items",
    "What did I write about my stove?": "my_reviews",
    "Is one of them waterproof?": "candidates",
    "When did I last view a tent?": "my_events",
    "How much is the Orla L20?": "items",
}
OPTIONS = (
    "Turn a question into a look-up in a shop's table. Each filter is a condition that the "
    "question sets, or none. order is none, or puts first the lowest or highest of a number, the "
    "best or worst of a grade, or the first or last time. show is what is asked for: title, count, "
    "a column, the average or total of a number, or count by a column. Reply in JSON."
)
_EXAMPLES = [
    ("How heavy is the Orla L20 lamp?", ["item = Orla L20 lamp"], "none", "weight_kg"),
    ("How many stoves are under 50?", ["category = stove", "price < 50"], "none", "count"),
    ("Which lamp did I order?", ["action = purchase", "category = lamp"], "none", "title"),
    (
        "What is the brightest Orla lamp?",
        ["brand = Orla", "category = lamp"],
        "highest lumens",
        "title",
    ),
    ("What is the typical price of a tent?", ["category = tent"], "none", "average price"),
    ("Is the T4 waterproof?", ["item = T4"], "none", "waterproof"),
    ("What did I view last?", ["action = click"], "last time", "title"),
    ("Which stove is the most popular?", ["category = stove"], "highest buyers", "title"),
    ("What did all my orders come to?", ["action = purchase"], "none", "total price"),
    ("Is the T4 or the T9 more expensive?", ["item = T4", "item = T9"], "highest price", "title"),
    ("How many pockets has the Trek B7?", ["item = Trek B7"], "none", "pockets"),
    ("Which brand has the most tents?", ["category = tent"], "none", "count by brand"),
    ("What day did I get the stove?", ["action = purchase", "category = stove"], "none", "time"),
    (
        "Find the lightest bag of 40 litres or more.",
        ["category = bag", "litres >= 40"],
        "lowest weight_kg",
        "title",
    ),
    ("How much is item 77?", ["item = 77"], "none", "price"),
    ("Which tent is the cheapest?", ["category = tent"], "lowest price", "title"),
]


def table_task(tables: Collection[str]) -> str:
    about = "\n".join(f"{name}: {_TABLES[name]}" for name in tables)
    return f"Choose the table that answers a shopper's question. Reply in JSON.\n{about}"


def table_examples(tables: Collection[str]) -> list[Any]:
    known = ((text, table) for text, table in _TABLE_EXAMPLES.items() if table in tables)
    return [turn for text, table in known for turn in ({"question": text}, {"table": table})]


def option_examples() -> list[Any]:
    turns: list[Any] = []
    for question, filters, order, show in _EXAMPLES:
        chosen = {f"filter{number}": text for number, text in enumerate(filters, 1)}
        turns += [{"question": question}, chosen | {"order": order, "show": show}]
    return turns
