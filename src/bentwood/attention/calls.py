"""Follow a pipeline's call from outside: its prompts, and then each step of its denoiser."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from bentwood.attention.denoiser import Denoiser
from bentwood.attention.families import Arguments, Family, Grid
from bentwood.attention.noise import index_now, noise_levels
from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.shadow import shadowed
from bentwood.prompts.tokens import Stretch


@dataclass(frozen=True)
class Call:
    """What the pipeline has encoded."""

    given: Arguments  # to `encode_prompt`
    embeddings: Tensor  # (images, tokens, channels); a prompt's images are adjacent
    encode_empty: Callable[[], Tensor]  # a UNet's unconditional text, (1, tokens, channels)

    @property
    def images_per_prompt(self) -> int:
        return int(self.given.get("num_images_per_prompt", 1))

    def prompts(self, argument: str) -> list[str] | None:
        """None with prompt_embeds."""
        text = self.given.get(argument) or self.given.get("prompt")
        return [text] if isinstance(text, str) else list(text) if text else None

    def rows_in(self, text: Tensor) -> tuple[slice, ...]:
        """Found by their content, since pipelines order and drop the other rows as they like."""
        size, wanted = len(self.embeddings), self.embeddings.to(text)
        runs = (slice(start, start + size) for start in range(0, len(text), size))
        return tuple(rows for rows in runs if torch.equal(text[rows], wanted))

    def _fitted(self, pipe: Any, stretch: Stretch) -> Stretch:
        first, window = self.embeddings[0].float(), stretch.tokenizer.model_max_length
        # CLIP is causal, so every window that has a start token begins with the same vector.
        windows = stretch.windows and len(first) > window
        windows = windows and bool(torch.cosine_similarity(first[0], first[window], dim=0) > 0.999)
        if hasattr(pipe, "maybe_convert_prompt"):  # it expands textual inversions
            convert = partial(pipe.maybe_convert_prompt, tokenizer=stretch.tokenizer)
            stretch = replace(stretch, rewrite=convert)
        return replace(stretch, windows=windows)

    def stretches(self, pipe: Any, family: Family) -> list[Stretch]:
        """Where each tokenizer's tokens are. One whose encoder is left out fills in zeros."""
        found = [
            self._fitted(pipe, own)
            for own in family.text(pipe, self.given, self.embeddings.shape[1])
            if own.tokenizer is not None
            and (not own.start or self.embeddings[:, own.start :].any())
        ]
        if not found:
            raise InputError(
                "The pipeline has no tokenizer to find the words with; load it with one."
            )
        return found


@dataclass(frozen=True)
class Step:
    """One pass through the denoiser."""

    noise: float
    next_noise: float  # where the step ends
    grid: Grid
    rows: tuple[slice, ...]  # each run of batch rows that carries the call's prompts


@contextmanager
def watch_prompts(pipe: Any, on_call: Callable[[Call], None]) -> Iterator[None]:
    """Shadow `encode_prompt` on this one pipeline, and report each use of it."""
    original = pipe.encode_prompt
    if hasattr(original, "watched"):
        raise UnsupportedError("This pipeline is already guided; leave that `with` block first.")
    signature = inspect.signature(original)

    @wraps(original)
    def encode_prompt(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments

        def encode_empty() -> Tensor:
            shared = {key: given[key] for key in ("device", "lora_scale") if key in given}
            return original(
                "", num_images_per_prompt=1, do_classifier_free_guidance=True, **shared
            )[1]

        on_call(Call(given, result[0], encode_empty))
        return result

    encode_prompt.watched = True  # type: ignore[attr-defined]
    with shadowed(pipe, "encode_prompt", encode_prompt):
        yield


class Steps:
    """Turns the denoiser's arguments into steps. Only the first one reads from the device."""

    def __init__(self, denoiser: Denoiser, call: Call, negatives: Sequence[Call] = ()) -> None:
        """`negatives` are texts that get passes of their own."""
        self._denoiser, self._call, self._negatives = denoiser, call, negatives
        self._levels: list[float] = []
        self._index, self._grid = -1, (0, 0)
        self._timestep: Any = None
        self._rows: dict[Tensor, tuple[slice, ...]] = {}  # a tensor is a key by its identity

    def advance(self, scheduler: Any, given: Arguments) -> Step:
        timestep, text = given["timestep"], given["encoder_hidden_states"]
        if not self._levels:
            self._levels, self._grid = noise_levels(scheduler), self._denoiser.grid(given)
            self._index = index_now(scheduler, timestep)
        elif hasattr(scheduler, "step_index"):
            self._index = scheduler.step_index or self._index
        elif timestep is not self._timestep:  # some pipelines run the denoiser twice a step
            self._index += 1
        self._timestep = timestep
        if text not in self._rows:
            self._rows = dict([*self._rows.items()][-1:]) | {text: self._prompt_rows(text)}
        if self._index >= len(self._levels):
            raise _foreign()
        noise = self._levels[self._index]
        lower = (level for level in self._levels[self._index :] if level < noise)
        return Step(noise, next(lower, 0.0), self._grid, self._rows[text])

    def _prompt_rows(self, text: Tensor) -> tuple[slice, ...]:
        rows = self._call.rows_in(text)
        if not (rows or any(negative.rows_in(text) for negative in self._negatives)):
            raise _foreign()
        return rows


def _foreign() -> UnsupportedError:
    return UnsupportedError(
        "The denoiser got text that this pipeline's call did not encode; call the pipeline "
        "that you passed to guide(), and keep its prompt the same through the steps."
    )
