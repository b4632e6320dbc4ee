"""To and from TFDS, SeqIO, T5X and transformers. Nothing else imports their packages."""
