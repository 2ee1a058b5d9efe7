"""A blind comparison of two methods' images by people."""

import hmac
import io
import math
import unicodedata
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from bentwood.core.errors import InputError, check_choice, check_whole
from bentwood.core.runs import paced
from bentwood.evaluation.folder import Arm, Folder, read_json
from bentwood.evaluation.metrics.scoring import change
from bentwood.evaluation.study.tally import Tally
from bentwood.evaluation.study.votes import Votes
from bentwood.media.images import flattened, open_image, read_image

SIDES = ("left", "right")
CHOICES = (*SIDES, "tie")
LONGEST_NAME = 60


def _rater(name: object) -> str:
    """Joiners and direction marks are part of many scripts' spelling, but no name by themselves."""
    typed = " ".join(name.split()) if isinstance(name, str) else ""
    kinds = set(map(unicodedata.category, typed))
    if len(typed) > LONGEST_NAME or kinds & {"Cc", "Cs"} or kinds <= {"Cf", "Zs"}:
        raise InputError(f"That name will not do; type 1 to {LONGEST_NAME} characters.")
    return typed.casefold()


def _outcome(choice: object, method_side: str) -> str:
    return "tie" if choice == "tie" else "win" if choice == method_side else "loss"


class Study:
    """By default, of an evaluation's first method against plain."""

    def __init__(
        self, folder: str | Path, method: str | None = None, baseline: str | None = None
    ) -> None:
        self._folder = Folder.open(folder)
        names = self._folder.settings["method_order"]
        self._names = method or names[1], baseline or names[0]
        for name in self._names:
            check_choice("method", name, names)
        if self._names[0] == self._names[1]:
            raise InputError(f"Both sides would be {baseline or names[0]}; name two methods.")
        self._votes = Votes(self._folder.path / "votes.sqlite", *self._names)
        self._named = {name for name in (method, baseline) if name}
        self.cases: list[int] = []
        self._secret = b""
        self._pairs = lru_cache(16)(self._shuffled)

    def _images(self, case: int) -> list[Image.Image]:
        """The method's and the baseline's, at one size, since a size could tell them apart."""
        files = (self._folder.image(case, Arm(name)) for name in self._names)
        images = [flattened(open_image(file), "white") for file in files]
        size = min((image.size for image in images), key=math.prod)
        return [ImageOps.pad(image, size, color="white") for image in images]

    def begin(self, most_different: int | None = None) -> int:
        """Choose the pairs. Returns how many were left out for being identical."""
        count = self._folder.settings["count"]
        if most_different is not None:
            check_whole("most-different", most_different, 1, 10**9)
        if not all(
            self._folder.scores(i, Arm(n)).exists() for i in range(count) for n in self._names
        ):
            raise InputError(
                f"The evaluation in {self._folder.path} is unfinished; resume it first."
            )
        self._secret = self._votes.begin(most_different).encode()
        changes = {
            case: change(*(read_image(image, "white") for image in self._images(case)))
            for case in paced(range(count), count, "Comparing the pairs", shared=False)
        }
        differing = sorted((case for case in changes if changes[case]), key=lambda c: -changes[c])
        if not differing:
            raise InputError("The two methods drew the same images; name others.")
        self.cases = differing[:most_different]
        return count - len(differing)

    def _shuffled(self, rater: str) -> dict[str, tuple[int, str]]:
        """By its opaque name, each pair's case and the method's side, in this rater's order.

        The sides take turns in a second secret order, so that each gets half of the pairs.
        """

        def key(case: int, purpose: str) -> str:
            return hmac.digest(self._secret, f"{purpose} {case} {rater}".encode(), "sha256").hex()

        turns = enumerate(sorted(self.cases, key=lambda case: key(case, "side")))
        return dict(sorted((key(case, "name")[:24], (case, SIDES[i % 2])) for i, case in turns))

    def _pair(self, rater: object, pair: object) -> tuple[int, str]:
        if not isinstance(pair, str) or pair not in (pairs := self._pairs(_rater(rater))):
            raise InputError("That pair is not in this study; reload the page.")
        return pairs[pair]

    def view(self, name: object, number: int | None = None) -> dict[str, Any]:
        """All that the page may know of a rater's pair, by default the first with no vote.

        Numbers count from 0 in the rater's order. The one after the last pair is the end.
        """
        rater = _rater(name)
        pairs, votes = list(self._pairs(rater).items()), self._votes.by(rater)
        if number is None:
            waiting = (i for i, (_, (case, _)) in enumerate(pairs) if case not in votes)
            number = next(waiting, len(pairs))
        check_whole("The pair's number", number, 0, len(pairs))
        progress = {"number": number, "done": len(votes), "total": len(pairs)}
        if number == len(pairs):
            return progress
        pair, (case, side) = pairs[number]
        prompt = read_json(self._folder.scores(case, Arm(self._names[0])))["prompt"]
        choice = {_outcome(choice, side): choice for choice in CHOICES}.get(votes.get(case, ""))
        return progress | {"pair": pair, "prompt": prompt, "choice": choice}

    def image(self, rater: object, pair: object, side: object) -> bytes:
        """The pixels alone: the file's own settings name the method."""
        check_choice("side", side, SIDES)
        case, method_side = self._pair(rater, pair)
        image = self._images(case)[side != method_side]
        image.save(content := io.BytesIO(), "PNG", compress_level=0, icc_profile=None)
        return content.getvalue()

    def vote(self, rater: object, pair: object, choice: object) -> None:
        """A second vote on a pair replaces the rater's first, so it is safe to send one again."""
        check_choice("choice", choice, CHOICES)
        case, side = self._pair(rater, pair)
        self._votes.cast(_rater(rater), case, _outcome(choice, side), side)

    def tally(self) -> Tally:
        return Tally.of(*self._names, self._votes.all())

    def results(self) -> list[Tally]:
        """Of the folder's studies with votes, each that has the methods that were named."""
        found = (names for names in self._votes.studies() if self._named <= set(names))
        return [Study(self._folder.path, *names).tally() for names in found] or [self.tally()]
