"""A made-up shop with reviews, and replies for a scripted model."""

import contextlib

from recpilot_jax.catalogue.items import read_attributes
from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.formats import named_format
from recpilot_jax.research.reviews import Reviews
from recpilot_jax.research.shop import ShopDatabase, read_sources

FILES = {
    "items": """item,title,category,brand,price,kwh,ice_maker,link_url
F1,Polar One,fridge,Polar,$999,150,yes,https://shop.example/1
F2,Norda Tall,fridge,Norda,"$1,299",110,no,https://shop.example/2
F3,Kelvo Mini,fridge,Kelvo,$249,200,no,https://shop.example/3
K1,Kelvo <b>Kettle</b>,kettle,Kelvo,$25,,no,https://shop.example/4
""",
    "log": """user,item,action,time,rating
ann,K1,purchase,2025-01-02 10:00:00,4
ann,F2,click,2025-02-03 10:00:00,
bob-private,F1,purchase,2025-03-04 11:22:33,2
bob-private,F3,cart,2025-03-05 11:22:33,
o'neil,F1,purchase,2025-04-01 09:00:00,5
""",
    "reviews": """user,item,rating,summary,text
ann,K1,4,Quick,Boils quickly.
bob-private,F1,2,Loud,The door rattles <script>at night</script>.
o'neil,F1,5,Cold,Keeps everything cold.
""",
}


def write(folder):
    for name, text in FILES.items():
        (folder / f"{name}.csv").write_text(text)
    return {name: folder / f"{name}.csv" for name in FILES}


@contextlib.contextmanager
def opened(files, **reading):
    layout = named_format("default")
    with connect() as database:
        read_sources(database, files["log"], Reviews(files["reviews"], **reading), layout)
        yield ShopDatabase(database, read_attributes(files["items"], layout))


def move(tool, input="", thought="Go on."):
    return {"thought": thought, "tool": tool, "input": input}


FINISH = move("finish")


def first_choice(schema):
    choices = schema["items"]
    return choices.get("enum", [choices["const"]] if "const" in choices else [])[:1]


def brief(call):
    if call.step == "answer":
        rows = first_choice(call.schema["properties"]["rows"])
        return {"rows": rows, "items": [], "answer": [{"text": "It is worth a look."}]}
    replies = {
        "step": FINISH,
        "steps": {"steps": [FINISH] * 2},
        "enough": {"enough": True},
        "choose": {"step": 0},
        "shorten": {"summary": "In short."},
    }
    return replies[call.step]
