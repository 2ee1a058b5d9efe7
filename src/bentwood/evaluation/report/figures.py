"""Sum an evaluation's scores up, for each method against plain."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bentwood.evaluation.folder import Arm, Folder, read_json
from bentwood.evaluation.methods.table import PLAIN
from bentwood.evaluation.metrics.frechet import Moments, frechet_distance
from bentwood.evaluation.metrics.rates import Estimate, mean, rate, sign_test

Scores = dict[str, Any]


@dataclass(frozen=True)
class Row:
    """`docs/evaluation.md` explains each field. None was not measured."""

    method: str
    scale: float | None
    pictures: int
    right: Estimate | None
    present: Estimate | None
    fixed: int
    spoiled: int
    fixed_rate: Estimate | None
    spoiled_rate: Estimate | None
    p_value: float
    text: Estimate | None
    text_gain: Estimate | None
    frechet: float | None
    seconds: float | None
    megabytes: float | None
    blacked: int
    tasks: dict[str, Estimate]  # the share right, for each task that the check could judge
    overall: float | None  # the tasks' mean


def pairs(folder: Folder, arm: Arm) -> Iterator[tuple[int, Scores, Scores]]:
    """Each case's index, its plain scores, and its scores in this arm."""
    for index in range(folder.settings["curve" if arm.scale else "count"]):
        plain, scores = (
            read_json(folder.scores(index, Arm(m, arm.scale))) for m in (PLAIN, arm.method)
        )
        yield index, plain, scores


def row_of(folder: Folder, arm: Arm, reference: Moments) -> Row:
    moments, numbers, by_task = Moments(), [], defaultdict(list)
    for _, plain, scores in pairs(folder, arm):
        present = np.mean(scores["present"]) if scores["present"] else None
        texts = plain.get("text"), scores.get("text")
        numbers.append(
            (plain["right"], scores["right"], present, *texts, scores["seconds"], scores["blacked"])
        )
        if scores.get("task") and scores["right"] is not None:
            by_task[scores["task"]].append(scores["right"])
        if "features" in scores:
            moments.add(scores["features"])
    before, after, present, plain_text, text, seconds, blacked = np.array(numbers, dtype=float).T
    fixes, spoils = after[before == 0], 1 - after[before == 1]
    fixed, spoiled = int(fixes.sum()), int(spoils.sum())
    tasks = {task: share for task, rights in by_task.items() if (share := rate(rights))}

    def known(values: Any) -> Any:
        return values[~np.isnan(values)]

    return Row(
        method=arm.method,
        scale=arm.scale,
        pictures=len(numbers),
        right=rate(known(after)),
        present=rate(known(present)),
        fixed=fixed,
        spoiled=spoiled,
        fixed_rate=rate(fixes),
        spoiled_rate=rate(spoils),
        p_value=sign_test(fixed, spoiled),
        text=mean(known(text)),
        text_gain=mean(known(text - plain_text)),
        frechet=frechet_distance(moments, reference),
        seconds=None if np.isnan(seconds).any() else float(seconds.mean()),
        megabytes=None if arm.scale else read_json(folder.memory)[arm.method],
        blacked=int(blacked.sum()),
        tasks=tasks,
        overall=float(np.mean([share.value for share in tasks.values()])) if tasks else None,
    )


def verdict(plain: Row, row: Row) -> str:
    """One method against plain, in words."""
    if plain.right is None or row.right is None:
        return "No verdict: each of these prompts asks for something that the check cannot see."
    if row.p_value >= 0.05:
        opening = f"No clear difference between {row.method} and plain"
    else:
        opening = f"{row.method} is {'better' if row.fixed > row.spoiled else 'worse'} than plain"
    p = "p < 0.001" if row.p_value < 0.001 else f"p = {row.p_value:.3f}"
    cost = (
        f", in {row.seconds / plain.seconds:.2f} times the time"
        if row.seconds and plain.seconds
        else ""
    )
    return (
        f"{opening}: {row.right.value:.0%} of {row.right.count} images are right, against "
        f"{plain.right.value:.0%}. It fixed {row.fixed} and spoiled {row.spoiled} ({p}){cost}."
    )
