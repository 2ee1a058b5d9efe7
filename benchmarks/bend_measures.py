"""Measure a bend. The critic's score rises on junk too, so read the numbers together."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from kornia.filters import box_blur
from torch.nn import functional as F

from bentwood.bending.bend import Bend
from bentwood.models.critics import Critic
from bentwood.models.generator import Generator
from bentwood.training.bends.regularisers import edges


@dataclass(frozen=True)
class Measures:
    score: float  # the mean cosine of the pictures with the prompt
    sameness: float  # the mean cosine between the pictures
    ranked_first: int  # pictures that the critic finds nearer to the prompt than to any rival
    kept: int  # pictures whose edges are nearest to those of their own unbent picture
    repeats: float  # the mean correlation between pictures, of the fine detail of their change

    def __str__(self) -> str:
        return (
            f"score {self.score:.3f}, sameness {self.sameness:.3f}, "
            f"ranked first {self.ranked_first}, kept {self.kept}, repeats {self.repeats:.2f}"
        )


def _likeness(units: torch.Tensor) -> float:
    count = len(units)
    return ((units @ units.T).sum().item() - count) / (count**2 - count)


def measure(
    generator: Generator, bend: Bend, critic: Critic, texts: Sequence[str], seeds: Sequence[int]
) -> Measures:
    """`texts` are the prompt and then its rivals."""
    unbent, count = generator.pictures(seeds), len(seeds)
    with bend.attach(generator):
        bent = generator.pictures(seeds)
    embeddings = critic.pictures(bent)
    cosines = embeddings @ critic.texts(texts).T
    nearest = (edges(bent, 64) @ edges(unbent, 64).T).argmax(1).cpu()
    change = bent - unbent
    detail = F.normalize((change - box_blur(change, 5)).flatten(1))
    return Measures(
        score=cosines[:, 0].mean().item(),
        sameness=_likeness(embeddings),
        ranked_first=int((cosines.argmax(1) == 0).sum()),
        kept=int((nearest == torch.arange(count)).sum()),
        repeats=_likeness(detail),
    )
