"""Rates and means, each with its 95% confidence interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    count: int

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def rate(shares: Sequence[float]) -> Estimate | None:
    """Wilson's interval. A share between 0 and 1 stands for several outcomes that are related."""
    if not (n := len(shares)):
        return None
    p = float(np.mean(shares))
    centre, half = p + Z**2 / (2 * n), Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2))
    low, high = (end / (1 + Z**2 / n) for end in (centre - half, centre + half))
    return Estimate(p, max(low, 0), min(high, 1), n)


def mean(values: Sequence[float]) -> Estimate | None:
    """Student's interval."""
    if (n := len(values)) < 2:
        return None
    centre, half = float(np.mean(values)), float(stats.t.ppf(0.975, n - 1) * stats.sem(values))
    return Estimate(centre, centre - half, centre + half, n)


def gain(wins: int, losses: int, n: int) -> Estimate | None:
    """The difference of two rates on the same n cases, with Bonett and Price's interval."""
    if not n:
        return None
    up, down = (wins + 1) / (n + 2), (losses + 1) / (n + 2)
    half = Z * math.sqrt((up + down - (up - down) ** 2) / (n + 2))
    return Estimate((wins - losses) / n, max(up - down - half, -1), min(up - down + half, 1), n)


def sign_test(wins: int, losses: int) -> float:
    """The two-sided p-value; on images fixed and spoiled, this is McNemar's exact test."""
    return float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
