"""What a bend is pulled toward, and the paper's two losses."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.core.files import digest
from bentwood.media.images import read_image
from bentwood.models.critics import Critic
from bentwood.prompts.bend_texts import weighted_texts
from bentwood.prompts.parser import check_length

Function = Callable[[Tensor], Tensor]
Prompt = str | Path | Image.Image | Function
Prompts = Prompt | tuple[Prompt, float] | Sequence[Prompt | tuple[Prompt, float]]
NEGATIVE_WEIGHT = 0.5
SAME = 1e-3  # how far rounding may move a loss function's signature


def great_circle(a: Tensor, b: Tensor) -> Tensor:
    """Half the squared great-circle distance, (n, m), between unit vectors (n, d) and (m, d)."""
    half_chord = (a[:, None] - b).norm(dim=-1) / 2
    return 2 * half_chord.clamp(max=1 - 1e-6).asin() ** 2


def info_nce(q: Tensor, positives: Tensor, temperature: float) -> Tensor:
    """InfoNCE, (n, m), of each image Q with each prompt K+. The other images are K-."""
    itself = torch.eye(len(q), dtype=torch.bool, device=q.device)
    rivals = (q @ q.T / temperature).masked_fill(itself, -math.inf)
    match = q @ positives.T / temperature
    return torch.logaddexp(match, rivals.logsumexp(1, keepdim=True)) - match


@dataclass(frozen=True)
class Target:
    """A text, an image (3, height, width) or a loss function. A negative weight repels."""

    what: str | Tensor | Function
    weight: float

    @property
    def record(self) -> dict[str, str | float]:
        """What the bend file says of it."""
        if isinstance(self.what, str):
            return {"text": self.what, "weight": self.weight}
        if isinstance(self.what, Tensor):
            return {"picture": digest({"": self.what})[:16], "weight": self.weight}
        name = getattr(self.what, "__name__", type(self.what).__name__)
        return {"function": name, "weight": self.weight}


def _is_weighted(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], Real)


def _pairs(item: Any, usual: float) -> list[tuple[Any, float]]:
    """A text that is given no weight may hold its own: `moss::3 | rust::1`."""
    if isinstance(item, str) and item.strip():
        check_length(item)
        return weighted_texts([item], usual)
    return [item if _is_weighted(item) else (item, usual)]


def _targets(prompts: Any, usual: float) -> Iterator[Target]:
    several = isinstance(prompts, tuple | list) and not _is_weighted(prompts)
    items = prompts if several else [prompts]
    for what, weight in (pair for item in items for pair in _pairs(item, usual)):
        if isinstance(what, Path | Image.Image):
            what = read_image(what, behind="white")
        elif not (callable(what) or (isinstance(what, str) and what.strip())):
            raise InputError(f"{what!r:.40} is not a prompt; give a text, an image or a function.")
        if isinstance(what, str):
            check_length(what)
        if weight == 0 or not math.isfinite(weight):
            raise InputError(f"A prompt has the weight {weight}; give another, or drop the prompt.")
        yield Target(what, float(weight))


def read_targets(prompts: Prompts, negative: Prompts = ()) -> list[Target]:
    away = [Target(each.what, -abs(each.weight)) for each in _targets(negative, NEGATIVE_WEIGHT)]
    targets = [*_targets(prompts, 1), *away]
    if not any(target.weight > 0 for target in targets):
        raise InputError("There is nothing to bend toward; give a prompt with a positive weight.")
    return targets


def _signature(loss: Tensor, images: Tensor) -> list[float]:
    """A loss's value, and a few random projections of its gradient."""
    (gradient,) = torch.autograd.grad(loss, images, retain_graph=True)
    random = torch.randn(gradient.numel(), generator=torch.Generator().manual_seed(0))
    parts = (gradient.flatten().cpu() * random).tensor_split(8)
    return [loss.item(), *(part.sum().item() for part in parts)]


def same_signature(a: Sequence[float], b: Sequence[float]) -> bool:
    same_gradient = math.dist(a[1:], b[1:]) <= SAME * math.hypot(*a[1:])
    return same_gradient and math.isclose(a[0], b[0], rel_tol=SAME, abs_tol=1e-9)


class Objective:
    """The targets' weighted losses, over the sum of the positive weights."""

    def __init__(self, targets: Sequence[Target], critic: Critic | None) -> None:
        total = sum(max(target.weight, 0) for target in targets)
        self.functions = [(t.what, t.weight / total) for t in targets if callable(t.what)]
        self.signature: list[float] = []  # of the functions, on the first batch
        if critic is not None:
            seen = [(t.what, t.weight / total) for t in targets if not callable(t.what)]
            self.weights = torch.tensor([weight for _, weight in seen], device=critic.device)
            self.embeddings = torch.cat(
                [
                    critic.texts([what]) if isinstance(what, str) else critic.pictures(what[None])
                    for what, _ in seen
                ]
            )

    def distance(self, q: Tensor) -> Tensor:
        return (great_circle(q, self.embeddings) @ self.weights).mean()

    def infonce(self, q: Tensor, temperature: float) -> Tensor:
        return (info_nce(q, self.embeddings, temperature) @ self.weights).mean()

    def functions_loss(self, images: Tensor) -> Tensor:
        """The losses of the user's functions."""
        total = images.new_zeros(())
        for function, weight in self.functions:
            loss = function(images)
            if not (isinstance(loss, Tensor) and loss.requires_grad):
                raise InputError(
                    "A loss function returned no differentiable tensor; compute it from the "
                    "images with torch, without detach() or no_grad()."
                )
            total = total + weight * loss.mean()
        if self.functions and not self.signature:
            self.signature = _signature(total, images)
        return total
