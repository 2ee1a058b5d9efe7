"""Find where a prompt's tokens lie in embeddings that something else has made from it.

Each way in which a known library lays the prompt out is encoded again and compared with them.
"""

import re
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.core.errors import InputError
from bentwood.prompts.compel_syntax import OPERATOR, as_compel
from bentwood.prompts.tokens import Layout, Segment, Token
from bentwood.prompts.weights import as_marked, as_sd_embed, as_text, is_marked
from bentwood.prompts.windows import Split, fitted, lay_out

EXACT, LEAST = 0.995, 0.6  # cosines: one that ends the search, and the least that any word may have
FAINT = 0.3  # under this weight, too little of a word is left to compare
UNCHECKED = (
    "The embeddings cannot be checked, so their brackets and quotes are taken as tokens; "
    "if compel or sd_embed made them, leave those out of prompt=."
)

# From (windows, tokens) ids to each layer that may have been taken: (layers, windows, tokens, c).
Encode = Callable[[Tensor], Tensor]


def has_windows(embeddings: Tensor, window: int) -> bool:
    """CLIP is causal, so every window that has a start token begins with the same vector."""
    if len(embeddings) <= window:
        return False
    return bool(F.cosine_similarity(embeddings[0].float(), embeddings[window].float(), 0) > 0.999)


def _candidates(segment: Segment, prompt: str, length: int) -> Iterator[Layout]:
    """The likeliest first. compel's come last, since it is slow to import."""
    splits: Sequence[Split] = ["full"]
    if length > segment.window:
        splits = ["sentence", "full", "phrase", "word", "never"]

    def layout(tokens: list[Token], applied: bool) -> Layout:
        return Layout(fitted(segment, tokens, length), applied)

    for split in splits:
        if is_marked(prompt):
            yield layout(lay_out(segment, as_marked(prompt), split), True)
        yield layout(lay_out(segment, as_text(prompt), split), False)
    yield layout(lay_out(segment, as_sd_embed(prompt), "full", ended=not segment.windows), True)
    if chunks := as_compel(prompt):
        applied = not re.search(r"\bBREAK\b|:\s*[\d.]+\s*\)", prompt)
        yield from (layout(lay_out(segment, chunks, split), applied) for split in splits)
        if len(chunks) > 1:  # a part may have been cut to one window
            parts = (lay_out(segment, [chunk], "full")[: segment.window] for chunk in chunks)
            yield layout([token for part in parts for token in part], applied)


def _off(vectors: Tensor, empty: Tensor) -> Tensor:
    """Unit vectors without their part along the empty prompt's, which a weight does not turn."""
    along = F.normalize(empty, dim=-1)
    return F.normalize(vectors - (vectors * along).sum(-1, keepdim=True) * along, dim=-1)


def _match(
    segment: Segment, tokens: Sequence[Token], embeddings: Tensor, encode: Encode
) -> tuple[Tensor, bool]:
    """The cosine of each word and of the token after it, and whether every word is in its place."""
    length = len(tokens)
    whole = fitted(segment, tokens, length + -length % segment.window) + lay_out(segment, [])
    ids = torch.tensor([token.id for token in whole])
    layers = encode(ids.view(-1, segment.window)).float().cpu()
    empty = layers[:, -1:].expand_as(layers[:, :-1]).flatten(1, 2)[:, :length]
    expected = _off(layers[:, :-1].flatten(1, 2)[:, :length], empty)  # (layers, tokens, channels)
    given = _off(embeddings[:, segment.channel :][:, : layers.shape[-1]], empty)

    words = torch.tensor([token.span is not None for token in tokens])
    weights = torch.tensor([abs(token.weight) for token in tokens])
    scored = (words | words.roll(1)) & (weights > 0)
    layer = (given * expected).sum(-1).abs()[:, scored].mean(1).argmax()
    cosines = (given[layer] @ expected[layer].T).abs()  # (given tokens, expected tokens)
    placed = (ids[cosines.argmax(1)] == ids[:length]) & (cosines.diagonal() > LEAST)
    return cosines.diagonal()[scored], bool(placed[words & (weights >= FAINT)].all())


def checked_layout(segment: Segment, prompt: str, embeddings: Tensor, encode: Encode) -> Layout:
    """The layout that gave these (tokens, channels) embeddings of one segment."""
    embeddings, tried = embeddings.float().cpu(), set[tuple[Token, ...]]()
    best: tuple[float, Layout | None] = -1, None
    for layout in _candidates(segment, prompt, len(embeddings)):
        has_words = any(token.span for token in layout.tokens)
        if not (has_words or tried):
            return layout
        if not has_words or tuple(layout.tokens) in tried:
            continue
        tried.add(tuple(layout.tokens))
        cosines, placed = _match(segment, layout.tokens, embeddings, encode)
        if placed and cosines.min() > EXACT:
            return layout
        if cosines.mean() > best[0]:
            best = float(cosines.mean()), layout if placed else None
    if best[1] is None:
        raise InputError(
            f"The words of {prompt[:60]!r} cannot be found in prompt_embeds; pass the very string "
            "that was encoded, and keep its text encoder and compel, if used, in this process."
        )
    return best[1]


def assumed_layout(segment: Segment, prompt: str, embeddings: Tensor) -> Layout:
    """With no encoder to check by, only text that every library lays out alike will do."""
    layouts: list[list[Token]] = []
    if segment.windows and len(embeddings) > segment.window:
        windowed = has_windows(embeddings, segment.window)
        splits: Sequence[Split] = ["full", "sentence"] if windowed else ["never"]
        layouts = [lay_out(segment, as_text(prompt), split) for split in splits]
    if is_marked(prompt) or OPERATOR.search(prompt) or layouts[:1] != layouts[-1:]:
        raise InputError(
            f"Where the words of {prompt[:60]!r} lie in prompt_embeds cannot be checked on this "
            "pipeline; load its text encoder, or encode a short prompt with no weights."
        )
    tokens = fitted(segment, layouts[0], len(embeddings)) if layouts else []
    return Layout(tokens, notes=[UNCHECKED] * bool(re.search(r'[][()"]', prompt)))
