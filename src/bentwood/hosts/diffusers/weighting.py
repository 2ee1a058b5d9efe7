"""Apply weights, BREAK and long prompts through a stock pipeline's own `encode_prompt`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bentwood.core.hooks import Hook, wrapped
from bentwood.hosts.diffusers.calls import expanding
from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.prompts import markup
from bentwood.prompts.tokens import Layout, Segment, Token
from bentwood.prompts.weights import as_marked, is_marked
from bentwood.prompts.windows import fitted, lay_out

MOST_WINDOWS = 32
CUT = f"A prompt is cut after {MOST_WINDOWS} windows of the text encoder; shorten it."


class Weighting:
    """Encodes prompts as the commands read them, on a family that takes weights."""

    def __init__(self, family: Family, given: Arguments | None = None) -> None:
        """`given` are a call's arguments to `encode_prompt`."""
        self._pipe = family.pipe
        self._options = {k: v for k, v in (given or {}).items() if k in ("lora_scale", "clip_skip")}
        self._segments = [expanding(self._pipe, s) for s in family.segments({}, 0).values()]
        self.window = self._segments[0].window

    def windows(self, *texts: str) -> int:
        """How many the longest text would fill."""
        layouts = (lay_out(s, as_marked(text)) for s in self._segments for text in texts)
        return max(map(len, layouts)) // self.window

    def length(self, *texts: str) -> int:
        """The tokens of a call with these prompts and negative prompts."""
        return min(self.windows(*texts), MOST_WINDOWS) * self.window

    def changes(self, *texts: str) -> bool:
        """Whether the stock pipeline would read any of them otherwise."""
        return any(map(is_marked, texts)) or self.windows(*texts) > 1

    def _tokens(self, segment: Segment, text: str, length: int) -> list[Token]:
        return fitted(segment, lay_out(segment, as_marked(text)), length)

    def layout(self, text: str) -> Layout:
        """In the first tokenizer."""
        return Layout(self._tokens(self._segments[0], text, self.length(text)), applied=True)

    @torch.no_grad()
    def encode(self, texts: Sequence[str], length: int) -> tuple[Tensor, Tensor | None]:
        """Unweighted (texts, length, channels), and SDXL's pooled vector of each first window."""

        def substitute(ids: Tensor, _: Any, args: tuple[Tensor, ...]) -> tuple[Tensor]:
            return (ids.to(args[0].device),)

        count = length // self.window
        with ExitStack() as stack:
            for segment in self._segments:
                ids = [token.id for text in texts for token in self._tokens(segment, text, length)]
                hook = Hook(substitute, torch.tensor(ids).view(-1, self.window))
                stack.enter_context(segment.encoder.register_forward_pre_hook(hook))
            embeddings, _, *pooled = type(self._pipe).encode_prompt(
                self._pipe,
                prompt=[""] * (len(texts) * count),
                device=self._pipe._execution_device,
                num_images_per_prompt=1,
                do_classifier_free_guidance=False,
                **self._options,
            )
        return embeddings.reshape(len(texts), length, -1), pooled[0][::count] if pooled else None

    def weigh(self, texts: Sequence[str], embeddings: Tensor) -> Tensor:
        """Scale each token's distance from the empty prompt by its weight."""
        length, weights = embeddings.shape[1], torch.ones(embeddings.shape)
        for segment in self._segments:
            rows = [[t.weight for t in self._tokens(segment, text, length)] for text in texts]
            weights[..., segment.channel :] = torch.tensor(rows)[..., None]
        empty = self.encode([""], self.window)[0].repeat(1, length // self.window, 1)
        return torch.lerp(empty, embeddings, weights.to(embeddings))


def _encode_prompt(
    family: Family, notes: list[str], original: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    weighting, prompts = Weighting(family, given), given["prompt"]
    texts = {"": [prompts] if isinstance(prompts, str) else prompts}
    zeros = family.pipe.config.get("force_zeros_for_empty_prompt")
    negatives = given.get("negative_prompt")
    if given.get("do_classifier_free_guidance", True) and not (zeros and negatives is None):
        texts["negative_"] = negatives or [""] * len(texts[""])
    every = [text for group in texts.values() for text in group]
    if not weighting.changes(*every):
        return original(*args, **kwargs)
    notes += [CUT] * (weighting.windows(*every) > MOST_WINDOWS)
    for prefix, group in texts.items():
        embeddings, pooled = weighting.encode(group, weighting.length(*every))
        given[f"{prefix}prompt_embeds"] = weighting.weigh(group, embeddings)
        given |= {} if pooled is None else {f"{prefix}pooled_prompt_embeds": pooled}
    return original(**given)  # with the text still there, for guidance


@contextmanager
def weighted(family: Family, texts: Sequence[str]) -> Iterator[list[str]]:
    """For one call with these prompts and negative prompts. Yields its notes."""
    notes: list[str] = []
    if family.takes_weights:
        with wrapped(family.pipe, "encode_prompt", partial(_encode_prompt, family, notes)):
            yield notes
    else:
        yield [markup.NOT_WEIGHTED] * any(map(is_marked, texts))
