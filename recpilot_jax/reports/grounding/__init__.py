"""The grounding check, which drops an LLM's sentences that the shop's data does not support.

The LLM writes placeholders (references) for items, figures and quotations, and lists its
comparisons as claims. Code fills in the references and verifies the claims.
"""
