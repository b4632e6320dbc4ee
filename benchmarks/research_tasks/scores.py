"""The tasks' metrics, by scikit-learn, sacreBLEU and rouge-score."""

from collections.abc import Sequence

import numpy as np
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import BLEU
from sklearn import metrics

K = 5
Scores = dict[str, float]


def of_ratings(truths: Sequence[float], said: Sequence[float | None]) -> Scores:
    """Returns RMSE and MAE over the cases that were answered."""
    pairs = [pair for pair in zip(truths, said, strict=True) if pair[1] is not None]
    errors = {"RMSE": metrics.root_mean_squared_error, "MAE": metrics.mean_absolute_error}
    return {n: error(*zip(*pairs, strict=True)) if pairs else np.nan for n, error in errors.items()}


def of_lists(truths: Sequence[str], said: Sequence[Sequence[str] | None]) -> Scores:
    """Returns hit rate and NDCG.

    scikit-learn wants class scores, so each place in a list is a class, and so is "not listed".
    """
    lists = [list(dict.fromkeys(items or []))[:K] for items in said]
    places = [items.index(t) if t in items else K for t, items in zip(truths, lists, strict=True)]
    order = np.tile(-np.arange(K + 1), (len(places), 1))
    return {
        f"HR@{K}": metrics.top_k_accuracy_score(places, order, k=K, labels=range(K + 1)),
        f"NDCG@{K}": metrics.ndcg_score(np.eye(K + 1)[places], order, k=K),
    }


def of_texts(truths: Sequence[str], said: Sequence[str | None]) -> Scores:
    texts, scorer = [text or "" for text in said], RougeScorer(["rouge1", "rougeL"])
    each = list(map(scorer.score, truths, texts))
    return {
        "BLEU-2": BLEU(lowercase=True, max_ngram_order=2).corpus_score(texts, [truths]).score,
        **{
            f"ROUGE-{kind}": 100 * float(np.mean([own[f"rouge{kind}"].fmeasure for own in each]))
            for kind in "1L"
        },
    }


def position_bias(shown: Sequence[Sequence[str]], said: Sequence[Sequence[str] | None]) -> Scores:
    """Measures where in the shuffled candidates the choices lie. No bias gives .5 and .1."""
    places = np.array(
        [
            (listed.index(item) + 0.5) / len(listed)
            for listed, items in zip(shown, said, strict=True)
            for item in set(items or [])
        ]
        or [np.nan]
    )
    return {"mean place": float(places.mean()), "in first tenth": float((places < 0.1).mean())}
