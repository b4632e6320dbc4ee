"""The exported model: its format, its loading and inference. It needs no Flax or gin."""
