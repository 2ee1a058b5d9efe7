"""A study's votes, summed up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bentwood.evaluation.metrics.rates import Estimate, rate

OUTCOMES = ("win", "tie", "loss")


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


@dataclass(frozen=True)
class Tally:
    """Each pair counts once, with its raters' votes averaged."""

    method: str
    baseline: str
    raters: int
    votes: int
    rates: dict[str, Estimate]  # by outcome; empty before the first vote

    @classmethod
    def of(cls, method: str, baseline: str, votes: Sequence[tuple[str, int, str]]) -> "Tally":
        """`votes` holds each one's rater, case and outcome."""
        by_case = defaultdict(list)
        for _, case, outcome in votes:
            by_case[case].append(outcome)
        pairs = by_case.values()
        rates = {k: rate([cast.count(k) / len(cast) for cast in pairs]) for k in OUTCOMES}
        raters = len({rater for rater, _, _ in votes})
        return cls(method, baseline, raters, len(votes), {k: v for k, v in rates.items() if v})

    def __str__(self) -> str:
        title = f"{self.method} against {self.baseline}"
        if not self.rates:
            return f"{title}: no votes yet."
        votes, raters = _counted(self.votes, "vote"), _counted(self.raters, "rater")
        counts = f"{votes} by {raters} on {_counted(self.rates['win'].count, 'pair')}"
        return "\n".join([f"{title}: {counts}", *(f"{k}: {v}" for k, v in self.rates.items())])
