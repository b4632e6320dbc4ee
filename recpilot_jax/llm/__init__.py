"""A client for OpenAI-compatible LLM servers, and text embeddings. Nothing here imports JAX."""
