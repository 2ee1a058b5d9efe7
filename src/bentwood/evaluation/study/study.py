"""A blind comparison of two methods' images by people."""

import hmac
import io
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from bentwood.core.errors import InputError, check_choice, check_whole
from bentwood.core.runs import paced
from bentwood.evaluation.folder import Arm, Folder, read_json
from bentwood.evaluation.metrics.rates import Estimate, rate
from bentwood.evaluation.metrics.scoring import change
from bentwood.evaluation.study.votes import Votes
from bentwood.media.images import read_image

SIDES = ("left", "right")
OUTCOMES = ("win", "tie", "loss")
LONGEST_NAME = 60


@dataclass(frozen=True)
class Tally:
    """Each pair counts once, with its raters' votes averaged."""

    method: str
    baseline: str
    raters: int
    votes: int
    rates: dict[str, Estimate]  # by outcome; empty before the first vote

    def __str__(self) -> str:
        title = f"{self.method} against {self.baseline}"
        if not self.rates:
            return f"{title}: no votes yet."
        counts = f"{self.votes} votes by {self.raters} raters on {self.rates['win'].count} pairs"
        return "\n".join([f"{title}: {counts}", *(f"{k}: {v}" for k, v in self.rates.items())])


def _rater(name: object) -> str:
    rater = " ".join(name.casefold().split()) if isinstance(name, str) else ""
    if not (0 < len(rater) <= LONGEST_NAME and rater.isprintable()):
        raise InputError(f"That name will not do; type 1 to {LONGEST_NAME} characters.")
    return rater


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
        self.cases: list[int] = []
        self._secret = b""
        self._pairs = lru_cache(16)(self._shuffled)

    def _files(self, case: int) -> list[Path]:
        return [self._folder.image(case, Arm(name)) for name in self._names]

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
            case: change(*(read_image(file, "white") for file in self._files(case)))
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

    def next_for(self, name: object) -> dict[str, Any]:
        """All that the page may know."""
        rater = _rater(name)
        done = {case for who, case, _ in self._votes.all() if who == rater}
        state = {"done": len(done), "total": len(self.cases)}
        for pair, (case, _) in self._pairs(rater).items():
            if case not in done:
                prompt = read_json(self._folder.scores(case, Arm(self._names[0])))["prompt"]
                return state | {"pair": pair, "prompt": prompt}
        return state

    def image(self, rater: object, pair: object, side: object) -> bytes:
        """The pixels alone: the file's own settings name the method."""
        check_choice("side", side, SIDES)
        case, method_side = self._pair(rater, pair)
        with Image.open(self._files(case)[side != method_side]) as image:
            image.save(content := io.BytesIO(), "PNG", compress_level=0)
        return content.getvalue()

    def vote(self, rater: object, pair: object, choice: object) -> None:
        """A second vote on a pair replaces the rater's first."""
        check_choice("choice", choice, (*SIDES, "tie"))
        case, side = self._pair(rater, pair)
        outcome = "tie" if choice == "tie" else "win" if choice == side else "loss"
        self._votes.cast(_rater(rater), case, outcome, side)

    def tally(self) -> Tally:
        votes, by_case = self._votes.all(), defaultdict(list)
        for _, case, outcome in votes:
            by_case[case].append(outcome)
        pairs = by_case.values()
        rates = {k: rate([cast.count(k) / len(cast) for cast in pairs]) for k in OUTCOMES}
        raters = len({rater for rater, _, _ in votes})
        return Tally(*self._names, raters, len(votes), {k: v for k, v in rates.items() if v})
