"""Read a prompt with compel's own parser, which whoever made embeddings with compel has."""

import re

from bentwood.core.errors import InputError
from bentwood.prompts.weights import Chunks, Fragment

OPERATOR = re.compile(r'[)"](?:[+-]+(?!\w)|\d)|\w(?:\++|--+)(?![\w-])|\.(?:and|add|blend|attend)\(')
_NOT_TEXT = re.compile(r'\.attend\([^()]*\)|(?:use|with)Lora\([^()]*\)|(?<=[)"])-?\d*\.?\d+')


def _placed(chunks: list[list[tuple[str, float]]], prompt: str) -> Chunks | None:
    """compel keeps no offsets, but its text is the prompt's, less markup and with other spaces."""
    cursor = 0
    placed: Chunks = []
    for chunk in chunks:
        placed.append([])
        for text, weight in chunk:
            places = []
            for character in text:
                place = cursor if character.isspace() else prompt.find(character, cursor)
                if place < 0:
                    return None
                places.append(place)
                cursor = place + (not character.isspace())
            placed[-1].append(Fragment(text, places, weight))
    return placed


def as_compel(prompt: str) -> Chunks | None:
    """A chunk for each part of an `.and()`; None without compel, or if it rejects the prompt."""
    try:
        from compel.prompt_parser import FlattenedPrompt, PromptParser
        from pyparsing import ParseBaseException
    except ImportError:
        return None
    try:
        conjunction = PromptParser().parse_conjunction(prompt)
    except (ParseBaseException, PromptParser.ParsingException, RecursionError):
        return None
    parts = conjunction.prompts
    if any(not isinstance(p, FlattenedPrompt) or p.wants_cross_attention_control for p in parts):
        raise InputError(
            ".blend() and .swap() put several words at one position, so guidance cannot tell "
            "them apart; join the parts with .and()."
        )
    chunks = [
        [(fragment.text, fragment.weight * weight) for fragment in part.children]
        for part, weight in zip(parts, conjunction.weights, strict=True)
    ]
    blanked = _NOT_TEXT.sub(lambda match: " " * len(match[0]), prompt)
    return _placed(chunks, blanked) or _placed(chunks, prompt)
