"""The tagger: a small BERT that gives each word a role, and the noun that it describes.

It runs in NumPy, so that reading a prompt does not wait for torch. `recipes/tagger.py` trains it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import BertWordPieceTokenizer

from bentwood.prompts.structure import BREAK
from bentwood.prompts.words import Word

Floats = NDArray[np.float32]
WEIGHTS = Path(__file__).with_name("tagger.safetensors")
MAX_PIECES = 256
LAYERS, HEADS = 7, 12
REACH = 3  # nouns further away than this many count as equally far
DISTANCES = (-20, -8, -3, -1, 0, 2, 3, 5, 12)  # in words: the edges of ten bins
# A word's outputs. OWNER points to its noun, and LINK to a word that goes with the same noun.
ROLES, PLURAL, RANK, OWNER, LINK = slice(0, 4), 4, 5, slice(11, 150), slice(150, 289)
# A pointer's outputs.
REPEAT, DISTANCE, QUERY, KEY = 0, 1, slice(11, 75), slice(75, 139)


class Role(IntEnum):
    NONE = 0
    MAIN = 1  # the noun of a main subject, where it is first named
    MINOR = 2  # the noun of a prop or a background thing
    BOUND = 3  # describes one of those, or names it again


def pieces_of(tokenizer: Any, words: Sequence[Word]) -> tuple[list[int], Floats]:
    """The ids of the words that fit, and the matrix that averages each word's pieces."""
    texts = [{BREAK: "[SEP]", "\n": "¶"}.get(word.text, word.text) for word in words]
    encoded = tokenizer.encode(texts, is_pretokenized=True)
    owners = np.array([-1 if index is None else index for index in encoded.word_ids])
    own = (owners == np.arange(owners.max() + 1)[:, None]).astype(np.float32)
    return encoded.ids, own / own.sum(1, keepdims=True).clip(1)


def tokenizer_of(vocabulary: str) -> Any:
    pieces = {piece: index for index, piece in enumerate(vocabulary.split("\n"))}
    tokenizer = BertWordPieceTokenizer(pieces)
    tokenizer.enable_truncation(MAX_PIECES)
    return tokenizer


def repeats(words: Sequence[Word]) -> NDArray[np.bool_]:
    """(words, words): whether they are the same but for a plural."""
    stems = np.array([word.text.removesuffix("s") for word in words])
    return np.equal(stems[:, None], stems)


def _pointer_logits(pointer: Any, words: Sequence[Word], targets: list[int]) -> Any:
    """(words, targets), from an array or a tensor: how well they match, and how far apart."""
    rows = np.arange(len(pointer))[:, None]
    distance = np.digitize(np.array(targets) - rows, DISTANCES)
    logits = pointer[:, QUERY] @ pointer[targets, KEY].T / 8 + pointer[rows, DISTANCE + distance]
    same = repeats(words[: len(pointer)])[:, targets].nonzero()
    logits[same] += 3 + pointer[same[0], REPEAT]
    return logits


def owner_logits(outputs: Any, words: Sequence[Word], nouns: list[int]) -> Any:
    """(words, nouns): which noun each word describes."""
    rows = np.arange(len(outputs))[:, None]
    rank = (np.arange(len(nouns)) - np.searchsorted(nouns, rows)).clip(-REACH, REACH - 1)
    return _pointer_logits(outputs[:, OWNER], words, nouns) + outputs[rows, RANK + REACH + rank]


def link_logits(outputs: Any, words: Sequence[Word]) -> Any:
    """(words, words): which other word leads to its noun, as "fur" does in "its fur is red"."""
    places = list(range(len(outputs)))
    logits = _pointer_logits(outputs[:, LINK], words, places)
    logits[places, places] = -1e4
    return logits


def softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Tagger:
    weights: dict[str, Floats]
    tokenizer: Any

    def __call__(self, words: Sequence[Word]) -> Floats:
        """The outputs of as many words as fit."""
        ids, pooling = pieces_of(self.tokenizer, words)
        x = self.weights["embeddings.word_embeddings.weight"][ids]
        x += self.weights["embeddings.position_embeddings.weight"][: len(ids)]
        x += self.weights["embeddings.token_type_embeddings.weight"][0]
        x = self._norm(x, "embeddings")
        for layer in range(LAYERS):
            x = self._block(x, f"encoder.layer.{layer}")
        return self._linear(pooling @ x, "head")

    def _block(self, x: Floats, at: str) -> Floats:
        query, key, value = (
            self._linear(x, f"{at}.attention.self.{part}").reshape(len(x), HEADS, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        shares = softmax(query @ key.swapaxes(1, 2) * query.shape[-1] ** -0.5)
        seen = (shares @ value).swapaxes(0, 1).reshape(x.shape)
        x = x + self._linear(seen, f"{at}.attention.output.dense")
        x = self._norm(x, f"{at}.attention.output")
        wide = self._linear(x, f"{at}.intermediate.dense")
        wide *= 0.5 + 0.5 * np.tanh(wide * (0.7978846 + 0.0356774 * wide * wide))  # GELU
        return self._norm(x + self._linear(wide, f"{at}.output.dense"), f"{at}.output")

    def _linear(self, x: Floats, name: str) -> Floats:
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def _norm(self, x: Floats, name: str) -> Floats:
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * self.weights[f"{name}.LayerNorm.weight"] + self.weights[f"{name}.LayerNorm.bias"]


@cache
def load_tagger() -> Tagger:
    """Matrices are stored in 8 bits, with a scale for each row."""
    with safe_open(WEIGHTS, "numpy") as file:
        weights, vocabulary = file.get_tensors(), file.metadata()["vocabulary"]
    for name in [name for name in weights if name.endswith(".scale")]:
        matrix = name.removesuffix(".scale")
        weights[matrix] = weights[matrix] * weights.pop(name)
    return Tagger(weights, tokenizer_of(vocabulary))
