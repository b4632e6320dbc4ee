"""The request bodies that `/docs` prefills, which suit whichever model is being served."""

from typing import Any

from recpilot_jax.model.predictor import Predictor


def with_examples(schema: dict[str, Any], predictor: Predictor) -> dict[str, Any]:
    """Gives each POST route of an OpenAPI schema an example with one of the model's items."""
    item = predictor.index.ids[0]
    event = {"action": predictor.card.actions[-1], "item": item, "time": 1748770200}
    event |= {"session": "1"} if predictor.card.format.sessions == "column" else {}
    bodies = {
        "recommend": {"history": [event], "k": 5},
        "score": {"history": [event], "items": [item]},
        "similar": {"item": item, "k": 5},
        "bought_with": {"item": item, "k": 5},
        "user_vector": {"history": [event]},
        "events": {"user": "ann", "events": [event]},
    }
    for route, body in bodies.items():
        if path := schema["paths"].get(f"/v1/{route}"):
            path["post"]["requestBody"]["content"]["application/json"]["example"] = body
    return schema
