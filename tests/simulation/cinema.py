"""A made-up cinema in which everyone keeps to one genre, and an LLM that loves horror."""

import json
from pathlib import Path

import numpy as np

from recpilot_jax import simulate
from tests.scripted_llm import completion

GENRES = "Horror", "Comedy", "Sci-Fi", "Drama"
FILMS = 200


def write(folder):
    rng, rows = np.random.default_rng(0), ["user,item,action,time,rating"]
    for user in range(80):
        is_own = np.arange(FILMS) % 4 == user % 4
        odds = (1 + 30 * is_own) / (20 + np.arange(FILMS))
        for day, film in enumerate(rng.choice(FILMS, 30, False, odds / odds.sum())):
            stars = rng.integers(1, 3) + 3 * is_own[film]
            rows.append(f"u{user:02},{film:03},purchase,{1_700_000_000 + day * 86_400},{stars}")
    films = [f"{n:03},<b>Film {n}</b>,{GENRES[n % 4]},{5 + n % 7}" for n in range(FILMS)]
    (folder / "log.csv").write_text("\n".join(rows) + "\n")
    (folder / "items.csv").write_text("\n".join(["item,title,genre,price", *films]) + "\n")
    return folder / "log.csv", folder / "items.csv"


def horror_fan(call):
    fields, data = call.schema["properties"], call.data
    if "tastes" in fields:
        reply = {"tastes": "I like horror."}
    elif "summary" in fields:
        reply = {
            "summary": "So-so.",
            "score": 2 + str(data).count("watched") % 9,
            "come_back": True,
        }
    elif "choice" in fields:
        reply = {"choice": 1, "score": 8 if "Top pick" in data["shown"] else 5}
    elif "page" in data:
        watched = {"rating": 5, "also": ["like", "buy"], "comment": "=Scary!"}
        reply = {n: watched if "Horror" in text else "skip" for n, text in data["page"].items()}
        leave = data["fatigue"] != "fresh"
        reply |= {
            "feeling": f"I feel {data['fatigue']}.",
            "leave": leave,
            "instruction": "More horror!",
        }
    elif "items" in data and "you" in data:
        no, yes = (False, True) if fields["item_1"]["type"] == "boolean" else (1, 5)
        reply = {name: yes if "Horror" in text else no for name, text in data["items"].items()}
    else:
        reply = {}
    return completion(json.dumps(reply))


def results(study, *flags, out="out"):
    simulate.main([f"--study={study}", *map(str, flags), f"--out={out}"])
    return json.loads(Path(out, "results.json").read_text())


class Backwards:
    """A user's own recommender, which takes no notice of `allow`."""

    def __init__(self, events):
        self.items = sorted({event["item"] for event in events}, reverse=True)

    def recommend(self, requests):
        return [
            [item for item in self.items if item not in deny]
            for deny in (set(r.deny) for r in requests)
        ]


class Inventing(Backwards):
    def recommend(self, requests):
        return [["no such film"]] * len(requests)


class Crashing(Backwards):
    def recommend(self, requests):
        return requests[0].history[0]["colour"]
