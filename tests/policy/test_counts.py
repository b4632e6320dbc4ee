"""The count features of a history, and how they reach the list and the decoder."""

import collections
import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from recpilot_jax.evaluation.count_fitting import Shortlists
from recpilot_jax.evaluation.counting import direction
from recpilot_jax.kernels.head import whole_logits
from recpilot_jax.kernels.shards import Shards
from recpilot_jax.learner.mesh import make_mesh, on_mesh, split_rows
from recpilot_jax.policy import count_features as features
from recpilot_jax.policy.candidates import list_head
from recpilot_jax.policy.count_features import WEIGHTS, find_candidates
from recpilot_jax.policy.count_tables import (
    COUNTS,
    DUE_DAYS,
    NEIGHBOURS,
    STATISTICS,
    CountedCatalogue,
    Counts,
)
from recpilot_jax.policy.grammar import Allowed
from recpilot_jax.run.results import ranker
from tests.fixtures import FIRST_ITEM, random_batch, tiny_policy

SPEC, PARAMS = tiny_policy(600, history_length=16)
TOKENS = SPEC.tokens.size + 20
HISTORY = random_batch(SPEC, 4, rare=True).history._replace(in_session=np.int32([0, 1, 0, 1]))
SCALE, CATEGORY = map(STATISTICS.index, ("scale", "category"))


def random_counts():
    random = np.random.default_rng(0)
    shapes = CountedCatalogue("kind", ("a", "b", "c"), 5).shapes(TOKENS, len(WEIGHTS))
    counts = Counts(**jax.tree.map(lambda x: random.random(x.shape, np.float32), shapes))
    tables, items = counts.token_counts, np.arange(FIRST_ITEM, TOKENS)
    for row in tables["neighbours"]:
        row[:NEIGHBOURS] = random.choice(items, NEIGHBOURS, replace=False)
    for table in tables["lookalikes"], counts.best_sellers:
        table[:] = random.choice(items, table.shape)
    tables["statistics"][:, CATEGORY] = random.integers(4, size=TOKENS)
    for table in tables.values():
        table[:FIRST_ITEM] = 0
    return counts._replace(weights=0.2 * counts.weights + 0.5 * direction("network"))


COUNTED = random_counts()


def with_counts(weights=COUNTED.weights):
    return PARAMS | {COUNTS: COUNTED._replace(weights=weights)._asdict()}


def plain_features(row):
    """Returns each candidate's features by name, computed one at a time."""
    tables, found = COUNTED.token_counts, collections.defaultdict(collections.Counter)
    steps = [x for x in zip(*(x[row] for x in HISTORY[:5]), strict=True) if x[0] >= FIRST_ITEM]
    sources = list(dict.fromkeys(x[0] for x in steps[::-1]))[: features.SOURCES]
    kind = tables["statistics"][:, CATEGORY].astype(int)
    listed = [*tables["neighbours"][sources, :NEIGHBOURS].flat, *COUNTED.best_sellers]
    listed += [*tables["lookalikes"][sources[:4]].flat, *(x[0] for x in steps)]
    for item in set(map(int, listed)):
        own = found[item]
        own.update(dict(zip(STATISTICS[:SCALE], tables["statistics"][item], strict=False), bias=1))
        for mean, decay in zip(features.MEANS, (0.0, *SPEC.config.hyper.mean_decays), strict=True):
            shares = decay ** np.arange(len(sources))
            shares /= shares.sum()
            ids, after, before = np.split(tables["neighbours"][sources], 3, 1)
            after, before = (shares * (x * (ids == item)).sum(1) for x in (after, before))
            near = (after + before) @ tables["statistics"][sources, SCALE]
            own[f"after_{mean}"] = np.log1p(after.sum())
            own[f"before_{mean}"] = np.log1p(before.sum())
            own[f"near_{mean}"] = np.log1p(100 * near * tables["statistics"][item, SCALE])
            taste = shares @ tables["vectors"][sources]
            own[f"like_{mean}"] = like = tables["vectors"][item] @ taste / np.linalg.norm(taste)
            own[f"very_like_{mean}"] = like**3
            if kind[item]:
                own[f"category_after_{mean}"] = shares @ COUNTED.follows[kind[sources], kind[item]]
        if kind[item]:
            alike = [x for x in steps if kind[x[0]] == kind[item]]
            ages = [age for _, action, _, age, _ in alike if action == 3]
            since = np.searchsorted(DUE_DAYS, min(ages), "right") if ages else 0
            own["category_due"] = COUNTED.due[kind[item], since]
            own["category_events"] = np.log1p(sum(x[2] * 0.5 ** (x[3] / 30) for x in alike))
        events, in_last_visit = collections.Counter(), True
        for back, (token, action, repeats, age, opens) in enumerate(steps[::-1]):
            fades = {name: 0.5 ** (age / days) for name, days in features.HALF_LIVES.items()}
            for name, fade in (
                fades | {"steps": 1 / (1 + back), "last_visit": in_last_visit}
            ).items():
                events[f"{features.ACTIONS[3 - action]}_{name}"] += (token == item) * repeats * fade
            in_last_visit = in_last_visit and not opens
        own.update({name: np.log1p(10 * total) for name, total in events.items()})
    return found, {x[0] for x in steps}


def test_each_candidate_is_listed_once_with_the_features_of_their_definitions():
    found = jax.jit(lambda *x: find_candidates(*x, SPEC.tokens, Shards(), SPEC.config.hyper))(
        COUNTED, HISTORY
    )
    names = features.FEATURES + features.OWN_FEATURES
    for row in range(4):
        expected, own = plain_features(row)
        new_ids, own_ids = (np.asarray(block.ids[row]) for block in found)
        assert sorted(own_ids[own_ids >= 0]) == sorted(own)
        assert sorted(new_ids[new_ids >= 0]) == sorted(expected.keys() - own)
        for ids, values in jax.device_get([(block.ids, block.features) for block in found]):
            listed, width = ids[row] >= 0, values.shape[-1]
            plain = [[expected[item][x] for x in names[:width]] for item in ids[row, listed]]
            np.testing.assert_allclose(values[row, listed], plain, 1e-4, 1e-4)


@jax.jit
def heads(params):
    """Returns the list's head, the same from the encoding, and the decoder's of a zero state."""
    network = SPEC.bind(params)
    encoding, states = network.encode(HISTORY), np.zeros((4, 1, SPEC.config.width), np.float32)
    decoder = network.head(encoding, states, Allowed.only_items(4, SPEC.tokens))
    found = list_head(network, HISTORY), network.purchase_head(encoding), decoder
    return [x._replace(table=None) for x in found]


def logits_of(head):
    """Returns every token's logit, with those of rare items."""
    table = PARAMS["token_embedder"]["embedding"]
    logits = np.full((4, TOKENS + 1), -1e30)
    logits[:, : len(table)] = whole_logits(head._replace(table=table))[:, 0]
    logits[np.c_[:4], head.extra_ids] = head.extra_logits[:, 0]
    return logits[:, FIRST_ITEM:TOKENS]


def test_with_no_weight_on_the_counts_the_list_is_the_networks():
    plain = logits_of(heads(PARAMS)[0])
    counted = logits_of(heads(with_counts(np.tile(direction("network"), (2, 1))))[0])
    np.testing.assert_allclose(counted[plain > -1e9], plain[plain > -1e9], atol=1e-4)
    assert (counted[plain < -1e9] > -1e9).any(), "a rare neighbour can be listed"


def test_the_decoder_starts_from_the_list_and_a_session_under_way_has_its_own_weights():
    listed, encoded, decoder = heads(with_counts())
    np.testing.assert_allclose(logits_of(encoded), logits_of(listed), atol=1e-4)
    for row, ids in enumerate(np.asarray(decoder.extra_ids) - FIRST_ITEM):
        ours, theirs = (logits_of(head)[row, ids[ids >= 0]] for head in (decoder, listed))
        assert (
            len(ours) > 32 and logsumexp(ours) < logsumexp(logits_of(heads(PARAMS)[2])[row]) + 0.1
        )
        np.testing.assert_allclose(log_softmax(ours), log_softmax(theirs), atol=1e-3)
    other = logits_of(heads(with_counts(COUNTED.weights * np.float32([[1], [2]])))[0])
    assert (other == logits_of(listed)).all(1).tolist() == [True, False, True, False]


def test_a_sharded_shortlist_has_the_lists_best_items_and_adds_up_to_their_logits():
    mesh, logits = make_mesh(item_shards=2), logits_of(heads(with_counts())[0])
    program = ranker.shortlist_program(dataclasses.replace(SPEC, item_shards=2), mesh)
    params = on_mesh(with_counts(), mesh)
    table = params[COUNTS]["token_counts"]["neighbours"]
    assert len(table.addressable_shards[0].data) == len(table) // 2
    lists = Shortlists(**jax.device_get(program(params, split_rows(HISTORY, mesh))))
    for row, ids in enumerate(lists.ids):
        ours = lists.logits(COUNTED.weights[int(lists.in_session[row])])[row, ids >= 0]
        theirs = logits[row, ids[ids >= 0] - FIRST_ITEM]
        assert ours - ours[0] == pytest.approx(theirs - theirs[0], abs=1e-3)
        assert {*np.argsort(-logits[row])[:100] + FIRST_ITEM} <= {*ids}
