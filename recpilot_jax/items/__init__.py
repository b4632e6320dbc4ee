"""Rows for the item table that take no gradient steps: from counts, from text, from yesterday."""
