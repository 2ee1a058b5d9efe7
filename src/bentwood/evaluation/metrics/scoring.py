"""Everything that is measured on one image."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from bentwood.core.errors import InputError, check_choice
from bentwood.evaluation.cases import Case
from bentwood.evaluation.metrics.checks import CriticCheck, JudgeCheck, Verdict
from bentwood.evaluation.metrics.frechet import Features
from bentwood.media.images import read_image, to_images
from bentwood.models.critics import Critic
from bentwood.prompts.files import Wanted
from bentwood.prompts.weights import without_markup


def change(a: Tensor, b: Tensor) -> float:
    """The paper's L2 distance, as the root mean square of the pixels' differences."""
    return float((a - b).square().mean().sqrt())


class Scorer:
    def __init__(self, check: str, critic: str | None, features: str | None, device: str) -> None:
        check_choice("check", check, ("judge", "critic"))
        self._critic = loaded = Critic(critic, device=device) if critic else None
        self.features = Features(features, device) if features else None
        self._check: Callable[[Image.Image, Sequence[Wanted]], Verdict]
        if check == "judge":
            self._check = JudgeCheck()
        elif loaded:
            self._check = CriticCheck(loaded)
        else:
            raise InputError("Only the built-in scenes can be checked with no critic; name one.")

    @torch.no_grad()
    def __call__(self, file: Path, plain: Path, case: Case) -> dict[str, Any]:
        image = read_image(file, "white")
        scores = asdict(self._check(to_images(image[None])[0], case.wanted))
        scores["change"] = change(image, read_image(plain, "white"))
        if self._critic:
            embedding = self._critic.pictures(image[None])[0]
            scores["text"] = float(embedding @ self._critic.text(without_markup(case.prompt)))
        if self.features:
            scores["features"] = self.features([image])[0]
        return scores
