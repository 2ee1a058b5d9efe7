"""Follow a pipeline's call from outside: its prompts, and the batch rows that carry them."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.hooks import Hook, wrapped
from bentwood.hosts.diffusers.embeddings import aligned
from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.prompts.tokens import Segment


def expanding(pipe: Any, segment: Segment) -> Segment:
    """The segment, with textual inversions expanded as the pipeline does it."""
    if not hasattr(pipe, "maybe_convert_prompt"):
        return segment
    return replace(segment, rewrite=partial(pipe.maybe_convert_prompt, tokenizer=segment.tokenizer))


@dataclass(frozen=True)
class Call:
    """What the pipeline has encoded."""

    given: Arguments  # to `encode_prompt`
    embeddings: Tensor  # (images, tokens, channels); a prompt's images are adjacent
    encode_empty: Callable[[], Tensor]  # a UNet's unconditional text, (1, tokens, channels)

    def prompts(self, argument: str, fallback: str | Sequence[str] | None) -> list[str]:
        """Each image's text. `fallback` is the text behind prompt_embeds."""
        repeats = int(self.given.get("num_images_per_prompt", 1))
        count = len(self.embeddings) // repeats
        texts = self.given.get(argument) or self.given.get("prompt")
        if (texts := fallback if texts is None else texts) is None:
            raise InputError("prompt_embeds carry no text; pass it as guide(pipe, prompt=...).")
        texts = [texts] * count if isinstance(texts, str) else list(texts)
        if len(texts) != count:
            raise InputError(
                f"prompt has {len(texts)} texts for {count} embeddings; give one each."
            )
        return [text for text in texts for _ in range(repeats)]

    def rows_in(self, text: Tensor) -> tuple[slice, ...]:
        """Found by their content, since pipelines order and drop the other rows as they like."""
        size, wanted = len(self.embeddings), self.embeddings.to(text)
        runs = (slice(start, start + size) for start in range(0, len(text), size))
        return tuple(rows for rows in runs if torch.equal(text[rows], wanted))

    def segments(self, family: Family) -> dict[str, Segment]:
        """Where each tokenizer's tokens are. One whose encoder is left out fills in zeros."""
        found = {
            name: expanding(family.pipe, segment)
            for name, segment in family.segments(self.given, self.embeddings.shape[1]).items()
            if segment.tokenizer is not None
            and (not segment.start or self.embeddings[:, segment.start :].any())
        }
        if not found:
            raise InputError(
                "The pipeline has no tokenizer to find the words with; load it with one."
            )
        return found

    def located(self, segment: Segment, prompts: Sequence[str]) -> Segment:
        """The segment, with the layouts of embeddings that the pipeline did not make itself."""
        given = self.given.get("prompt_embeds") is not None
        return aligned(segment, prompts, self.embeddings) if given else segment


def watch_prompts(
    pipe: Any, on_call: Callable[[Call], None], before: Callable[[], None] = lambda: None
) -> AbstractContextManager[None]:
    """Report each use of `encode_prompt` on this one pipeline."""

    def encode_prompt(original: Any, *args: Any, **kwargs: Any) -> Any:
        before()
        result = original(*args, **kwargs)
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        shared = {key: given[key] for key in ("device", "lora_scale") if key in given}
        empty = partial(original, "", num_images_per_prompt=1, do_classifier_free_guidance=True)
        on_call(Call(given, result[0], lambda: empty(**shared)[1]))
        return result

    if isinstance(pipe.encode_prompt, Hook):
        raise UnsupportedError("This pipeline is already guided; leave that `with` block first.")
    return wrapped(pipe, "encode_prompt", encode_prompt)


class PromptRows:
    """Finds a call's rows in each pass. Only a new text is read from the device."""

    def __init__(self, call: Call, negatives: Sequence[Call]) -> None:
        """`negatives` are texts that get passes of their own."""
        self._call, self._negatives = call, negatives
        self._rows: dict[Tensor, tuple[slice, ...]] = {}  # a tensor is a key by its identity

    def __call__(self, text: Tensor) -> tuple[slice, ...]:
        if text not in self._rows:
            rows = self._call.rows_in(text)
            if not (rows or any(negative.rows_in(text) for negative in self._negatives)):
                raise UnsupportedError(
                    "The denoiser got text that this pipeline's call did not encode; keep the "
                    "prompt the same through the steps."
                )
            self._rows = dict([*self._rows.items()][-1:]) | {text: rows}
        return self._rows[text]
