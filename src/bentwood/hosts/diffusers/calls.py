"""Follow a pipeline's call from outside: its prompts, and the batch rows that carry them."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.hooks import Hook, wrapped
from bentwood.hosts.diffusers.callers import call_variables
from bentwood.hosts.diffusers.embeddings import aligned
from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.prompts.tokens import Segment

Text = Tensor | list[Tensor]  # (images, tokens, channels), or each image's at its own length


def _padded(text: Text) -> Tensor:
    return text if isinstance(text, Tensor) else pad_sequence(text, batch_first=True)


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
    others: Sequence[Any] = ()  # the other results of `encode_prompt`, such as the negative's
    adapted: Mapping[str, Tensor] = field(default_factory=dict)  # with each object's LoRA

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

    def rows_in(self, text: Text) -> tuple[slice, ...]:
        """Found by their content, since pipelines order and drop the other rows as they like."""
        size, wanted = len(self.embeddings), self.embeddings.to(text[0])
        runs = (slice(start, start + size) for start in range(0, len(text), size))
        return tuple(rows for rows in runs if torch.equal(_padded(text[rows]), wanted))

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


@contextmanager
def watch_prompts(
    family: Family, on_call: Callable[[Call], None], before: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Report each use of `encode_prompt` on this one pipeline."""
    pipe = family.pipe
    given: dict[str, Any] = {}  # to the last use

    def encode_prompt(original: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal given
        before()
        bound = inspect.signature(original).bind(*args, **kwargs).arguments.items()
        # Z-Image writes its chat template into the list of prompts.
        given = {key: [*value] if isinstance(value, list) else value for key, value in bound}
        result = original(*args, **kwargs)
        shared = {key: given[key] for key in ("device", "lora_scale") if key in given}
        empty = partial(original, "", num_images_per_prompt=1, do_classifier_free_guidance=True)
        on_call(Call(given, _padded(result[0]), lambda: empty(**shared)[1], result[1:]))
        return result

    def prepare_latents(original: Any, *args: Any, **kwargs: Any) -> Any:
        """Report what the pipeline does to the embeddings outside `encode_prompt`."""
        if (running := call_variables()).get("self") is pipe:
            before()
            text, count = running["prompt_embeds"], running["num_images_per_prompt"]
            source = {"prompt_embeds": text} if running["prompt"] is None else given
            missing = running["batch_size"] * count // len(text)  # img2img has repeated them
            embeddings = _padded(text).repeat_interleave(missing, 0)
            on_call(Call(source | {"num_images_per_prompt": count}, embeddings, Tensor))
        return original(*args, **kwargs)

    if isinstance(pipe.encode_prompt, Hook):
        raise UnsupportedError("This pipeline is already guided; leave that `with` block first.")
    with ExitStack() as stack:
        stack.enter_context(wrapped(pipe, "encode_prompt", encode_prompt))
        if family.bypasses_encode_prompt:
            stack.enter_context(wrapped(pipe, "prepare_latents", prepare_latents))
        yield


class PromptRows:
    """Finds a call's rows in each pass. Only a new text is read from the device."""

    def __init__(self, call: Call, negatives: Sequence[Call]) -> None:
        """`negatives` are texts that get passes of their own."""
        self._call, self._negatives = call, negatives
        self._rows: dict[tuple[Tensor, ...], tuple[slice, ...]] = {}  # by the tensors' identity

    def _is_negative(self, text: Text) -> bool:
        returned = any(text is other for other in self._call.others)
        return returned or any(negative.rows_in(text) for negative in self._negatives)

    def __call__(self, text: Text) -> tuple[slice, ...]:
        key = (text,) if isinstance(text, Tensor) else tuple(text)
        if key not in self._rows:
            rows = self._call.rows_in(text)
            if not (rows or self._is_negative(text)):
                raise UnsupportedError(
                    "The denoiser got text that this pipeline's call did not encode; keep the "
                    "prompt the same through the steps."
                )
            self._rows = dict([*self._rows.items()][-1:]) | {key: rows}
        return self._rows[key]
