"""What is known about items: attributes, text, co-occurrence counts and initial embeddings."""
