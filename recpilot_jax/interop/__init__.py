"""Conversion to and from the formats of TFDS, SeqIO, T5X and transformers."""
