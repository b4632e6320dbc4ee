"""Predicts item embeddings from catalogue text, by ridge regression on SentencePiece tokens."""

import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sentencepiece
from jaxtyping import Float
from scipy import linalg, sparse

from recpilot_jax.catalogue.attribute_codes import AttributeCodes, Described
from recpilot_jax.data.reading.table import is_vector
from recpilot_jax.policy.item_rows import ItemRows

PIECES = 3000
MOST_TEXTS = 100_000
"""In a catalogue with more items than this, the tokeniser is trained on evenly spaced items."""
FIELD_CHARACTERS = 200
"""Catalogue fields are cut to this many characters, or a description would outweigh the title."""

Description = Described | str
"""An item's catalogue fields, or their joined text, as the first release stored it."""


@functools.cache
def _word() -> re.Pattern[str]:
    """Returns a pattern for words that includes combining marks, the vowels of Hindi and Thai."""
    marks = "".join(c for c in map(chr, range(2**16)) if unicodedata.category(c).startswith("M"))
    return re.compile(rf"[\w{marks}]+")


def item_text(fields: Description) -> str:
    """Joins an item's fields into one text.

    A value of one word is prefixed with its column's name, since `4` or `yes` says nothing alone.
    """
    if isinstance(fields, str):
        return fields
    return " ".join(filter(None, itertools.starmap(_field_text, sorted(fields.items()))))


@functools.lru_cache(2**16)
def _field_text(name: str, value: str | None) -> str:
    words = [] if is_vector(value) else _word().findall((value or "")[:FIELD_CHARACTERS])
    return f"{name}:{words[0]}" if len(words) == 1 and name != "title" else " ".join(words)


class Pieces(NamedTuple):
    """A SentencePiece model of the catalogue's text, with a weight for each piece."""

    model: bytes
    weights: Float[np.ndarray, "pieces"]
    """Each piece's inverse document frequency."""

    @staticmethod
    def learn(texts: Sequence[str]) -> "Pieces":
        sample, model = texts[:: 1 + len(texts) // MOST_TEXTS], io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type="bpe",
            vocab_size=PIECES + len(set("".join(sample))),
            hard_vocab_limit=False,
            normalization_rule_name="nmt_nfkc_cf",
            split_by_number=False,
            split_by_unicode_script=False,
            max_sentencepiece_length=32,
            max_sentence_length=2**16,
            num_threads=1,
            minloglevel=2,
        )
        uses = _contains(model.getvalue(), sample).sum(0)
        return Pieces(model.getvalue(), np.log((len(sample) + 1) / (uses + 1)).astype(np.float32))

    def unreadable(self, texts: Sequence[str]) -> int:
        """Counts the texts in which the tokeniser knows no letter or digit."""
        processor = sentencepiece.SentencePieceProcessor(model_proto=self.model)
        read = processor.decode(processor.encode(list(texts)))
        return sum(not _word().search(text) for text in read)

    def bags(self, texts: Sequence[str]) -> sparse.csr_array:
        """Returns each text's unit-length IDF-weighted bag of tokens, and a 1 for the intercept."""
        bags = _contains(self.model, texts) * self.weights
        bags = sparse.diags_array(1 / np.maximum(sparse.linalg.norm(bags, axis=1), 1e-9)) @ bags
        return sparse.hstack([bags, np.ones((len(texts), 1))], "csr")


def _contains(model: bytes, texts: Sequence[str]) -> sparse.csr_array:
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    pieces = processor.encode(list(texts))
    edges = np.cumsum([0, *map(len, pieces)])
    columns = np.fromiter(itertools.chain.from_iterable(pieces), np.int32, edges[-1])
    is_known, shape = columns != processor.unk_id(), (len(texts), len(processor))
    contains = sparse.csr_array((is_known, columns, edges), shape)
    contains.sum_duplicates()
    contains.eliminate_zeros()
    return contains.astype(float)


class PieceRegression:
    """A ridge regression from items' bags of SentencePiece tokens to their embeddings."""

    def __init__(self, bags: sparse.csr_array) -> None:
        self.bags = bags
        self._factor = linalg.cho_factor((bags.T @ bags).toarray() + np.eye(bags.shape[1]))

    @staticmethod
    def with_vectors(
        vectors: Float[np.ndarray, "items D"], text: "PieceRegression | None" = None
    ) -> "PieceRegression":
        """Returns a regression from items' pretrained vectors, and from any `text` too."""
        others = text.bags if text else np.ones((len(vectors), 1))
        return PieceRegression(sparse.hstack([sparse.csr_array(vectors), others], "csr"))

    def fit(self, rows: ItemRows) -> Float[np.ndarray, "pieces E"]:
        return linalg.cho_solve(self._factor, self.bags.T @ rows).astype(np.float32)


def described_bags(
    pieces: Pieces, numbers: AttributeCodes, items: Sequence[Description]
) -> sparse.csr_array:
    """Returns the inputs that predict item embeddings: a bag of tokens, then numeric attributes."""
    bags = pieces.bags(list(map(item_text, items)))
    if not numbers.columns:
        return bags
    fields = [{} if isinstance(item, str) else item for item in items]
    return sparse.hstack([bags, numbers.matrix(fields)], "csr")


class TextModel(NamedTuple):
    """A fitted regression that gives a cold-start item an embedding from its description."""

    pieces: Pieces
    vectors: Float[np.ndarray, "inputs E"]
    numbers: AttributeCodes = AttributeCodes(())
    """The catalogue's numeric columns, from which a new item's embedding is predicted too."""

    def rows(self, items: Sequence[Description]) -> ItemRows:
        return (described_bags(self.pieces, self.numbers, items) @ self.vectors).astype(np.float32)
