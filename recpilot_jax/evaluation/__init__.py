"""Recall and NDCG for the policy and the baselines, by one protocol, and the summary page."""
