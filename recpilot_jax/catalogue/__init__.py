"""The items: their attributes, their text, and the embeddings that they start from."""
