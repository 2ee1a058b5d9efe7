"""Markup from other tools that people paste into prompts. A stock pipeline reads it as text."""

import re

NETWORK_TAG = re.compile(r"<(?:lora|lyco|hypernet):[^<>]*>", re.IGNORECASE)
WEIGHT = re.compile(r":\s*-?\d*\.?\d+\s*(?=[)\]])|(?<=\))\d*\.\d+")
EMPHASIS = re.compile(r"\(\([^()]+\)\)")


def unapplied(prompt: str) -> list[str]:
    """A sentence for each kind of markup in `prompt` that will not do what it does elsewhere."""
    notes = []
    if WEIGHT.search(prompt) or EMPHASIS.search(prompt):
        notes.append("Weights such as (word:1.3) are not applied; the model reads them as text.")
    if NETWORK_TAG.search(prompt):
        notes.append("<lora:...> tags are not applied; load a LoRA with --lora instead.")
    return notes
