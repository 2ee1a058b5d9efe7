"""Markup from other tools that people paste into prompts. A stock pipeline reads it as text."""

import re

from bentwood.prompts.weights import is_marked

NETWORK_TAG = re.compile(r"<(?:lora|lyco|hypernet):[^<>]*>", re.IGNORECASE)
WEIGHT = re.compile(r":\s*-?\d*\.?\d+\s*(?=[)\]])|(?<=\))\d*\.\d+")
# [cat|tiger], {red|blue}, and [cat:tiger:0.5]
ALTERNATIVES = re.compile(
    r"[\[{][^\[\]{}|:]+(?P<others>\|[^\[\]{}]*|:[^\[\]{}:]+:\s*[\d.]+\s*)[\]}]"
)
NOT_WEIGHTED = (
    "Weights such as (word:1.3) and BREAK are not applied; the model reads them as text. "
    "bentwood's commands apply them on Stable Diffusion 1.x, 2.x and XL."
)


def unapplied(prompt: str, weighted: bool = True) -> list[str]:
    """A sentence for each kind of markup in `prompt` that will not do what it does elsewhere."""
    notes = []
    if not weighted and is_marked(prompt):
        notes.append(NOT_WEIGHTED)
    if NETWORK_TAG.search(prompt):
        notes.append(
            "<lora:...> tags are not applied; `bentwood generate --lora-folder` applies them."
        )
    if choice := ALTERNATIVES.search(prompt):
        notes.append(f"The model reads all the alternatives in {choice[0][:40]!r} at once.")
    return notes
