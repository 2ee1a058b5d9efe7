"""Everything that is measured on one image."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from bentwood.core.errors import InputError, check_choice
from bentwood.evaluation.cases import Case
from bentwood.evaluation.metrics.checks import UNKNOWN, CriticCheck, JudgeCheck, Verdict
from bentwood.evaluation.metrics.frechet import Features
from bentwood.evaluation.metrics.geneval_check import GenEvalCheck
from bentwood.media.images import read_image, resized, to_images
from bentwood.models import DEFAULT_OBJECT_DETECTOR
from bentwood.models.critics import Critic
from bentwood.models.object_detectors import ObjectDetector
from bentwood.prompts.files import Wanted
from bentwood.prompts.weights import without_markup

POSITION = re.compile(
    r"\b((left|right|top|bottom|front) of|(on|to|at) the (left|right)|above|below|beneath|behind"
    r"|under(neath)?)\b",
    re.IGNORECASE,
)
ABSENCE = re.compile(r"\b(no|without)\b", re.IGNORECASE)


def change(a: Tensor, b: Tensor) -> float:
    """The paper's L2 distance, as the root mean square of the pixels' differences."""
    a = a if a.shape == b.shape else resized(a[None], b.shape[1:])[0]
    return float((a - b).square().mean().sqrt())


def _of_objects(
    check: Callable[[Image.Image, Sequence[Wanted]], Verdict], *, exact: bool
) -> Callable[[Image.Image, Case], Verdict]:
    """A check that sees no positions. If it is `exact`, it fails whatever was not asked for."""

    def checked(image: Image.Image, case: Case) -> Verdict:
        if not (rules := case.rules):
            hidden = POSITION.search(case.prompt) or (not exact and ABSENCE.search(case.prompt))
            return UNKNOWN if hidden else check(image, case.wanted)
        unseen = rules.has_position or rules.unread or (rules.exclude and not exact)
        return UNKNOWN if unseen or not rules.include else check(image, case.wanted)

    return checked


class Scorer:
    def __init__(
        self,
        check: str,
        critic: str | None,
        features: str | None,
        device: str,
        object_detector: str = DEFAULT_OBJECT_DETECTOR,
    ) -> None:
        check_choice("check", check, ("judge", "critic", "geneval"))
        self._critic = loaded = Critic(critic, device=device) if critic else None
        self.features = Features(features, device) if features else None
        self._check: Callable[[Image.Image, Case], Verdict]
        self.threshold: float | None = None  # of the object detector's scores
        if check == "geneval":
            self._check = geneval = GenEvalCheck(ObjectDetector(object_detector, device), loaded)
            self.threshold = geneval.threshold
        elif check == "judge":
            self._check = _of_objects(JudgeCheck(), exact=True)
        elif loaded:
            self._check = _of_objects(CriticCheck(loaded), exact=False)
        else:
            raise InputError("Only the built-in scenes can be checked with no critic; name one.")

    def note_on(self, cases: Sequence[Case]) -> str | None:
        """A misspelt class is best heard of before the images are made."""
        if not isinstance(check := self._check, GenEvalCheck):
            return None
        if not (left := [case.prompt for case in cases if not check.rules_for(case)]):
            return None
        return (
            f"{len(left):,} of {len(cases):,} cases, such as {left[0][:60]!r}, ask for something "
            "that GenEval's check cannot see; the rates leave them out."
        )

    def _task(self, case: Case) -> dict[str, str]:
        derived = self._check.rules_for(case) if isinstance(self._check, GenEvalCheck) else None
        return {"task": rules.task} if (rules := case.rules or derived) else {}

    @torch.no_grad()
    def __call__(self, file: Path, plain: Path, case: Case) -> dict[str, Any]:
        image = read_image(file, "white")
        scores = asdict(self._check(to_images(image[None])[0], case)) | self._task(case)
        scores["change"] = change(image, read_image(plain, "white"))
        if self._critic:
            embedding = self._critic.pictures(image[None])[0]
            scores["text"] = float(embedding @ self._critic.text(without_markup(case.prompt)))
        if self.features:
            scores["features"] = self.features([image])[0]
        return scores
