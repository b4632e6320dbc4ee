"""The exported model: its format, its loader and its calls. It needs no learner, Flax or gin."""
