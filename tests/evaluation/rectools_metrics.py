"""Prints RecTools' metrics for lists.csv, bought.csv and past.csv. It runs in RecTools' Python."""

import json
import sys

import pandas as pd
from rectools.metrics import NDCG, CatalogCoverage, MeanInvUserFreq, Recall, calc_metrics

folder, k, items = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
lists, bought, past = (
    pd.read_csv(f"{folder}/{name}.csv", dtype={"user": str, "item": str}).rename(
        columns={"user": "user_id", "item": "item_id"}
    )
    for name in ("lists", "bought", "past")
)
metrics = {
    f"recall@{k}": Recall(k),
    f"ndcg@{k}": NDCG(k, divide_by_achievable=True),
    f"coverage@{k}": CatalogCoverage(k, normalize=True),
    f"novelty@{k}": MeanInvUserFreq(k),
}
print(json.dumps(calc_metrics(metrics, lists, bought, past, catalog=range(items))))
