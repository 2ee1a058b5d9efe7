"""An object of a prompt: a noun with the words bound to it."""

from collections.abc import Iterable
from dataclasses import dataclass

Span = tuple[int, int]


@dataclass(frozen=True)
class PromptObject:
    """One rival object, as `parse` finds it."""

    noun: str  # the head word, as typed
    text: str  # every word bound to it
    spans: tuple[Span, ...]  # the character ranges of `text` in the prompt
    noun_span: Span
    count: int | None = 1  # None for an unnumbered plural

    @classmethod
    def within(
        cls, prompt: str, noun: Span, spans: Iterable[Span], count: int | None
    ) -> "PromptObject":
        """The object made of these ranges of `prompt`; ranges with only spaces between join."""
        joined: list[Span] = []
        for start, end in sorted(spans):
            if joined and not prompt[joined[-1][1] : start].strip():
                joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
            else:
                joined.append((start, end))
        text = " ".join(prompt[start:end] for start, end in joined)
        return cls(prompt[slice(*noun)], text, tuple(joined), noun, count)
