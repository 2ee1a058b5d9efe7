"""GenEval's rules on a detector's instances, with its published thresholds."""

import math
from collections.abc import Callable, Mapping, Sequence

from bentwood.evaluation.geneval import RELATIONS, Clause, Rules
from bentwood.models.object_detectors import Instance

THRESHOLD, COUNTING_THRESHOLD = 0.3, 0.9
MOST_INSTANCES = 16  # of a class
POSITION_SLACK = 0.1  # of the two boxes' sides together

Found = Mapping[str, Sequence[Instance]]  # by class, the most confident first
ColourOf = Callable[[Instance], str]


def confident(instances: Sequence[Instance], task: str, threshold: float) -> Found:
    threshold = COUNTING_THRESHOLD if task == "counting" else threshold
    found: dict[str, list[Instance]] = {}
    for instance in sorted(instances, key=lambda instance: -instance.score):
        if instance.score > threshold:
            found.setdefault(instance.label, []).append(instance)
    return {name: group[:MOST_INSTANCES] for name, group in found.items()}


def relations(box: Sequence[float], target: Sequence[float]) -> list[str]:
    """Where `box` is. An offset counts if, less the slack, it is over half of the distance."""
    offsets = [(box[i] + box[i + 2] - target[i] - target[i + 2]) / 2 for i in (0, 1)]
    sides = [box[i + 2] - box[i] + target[i + 2] - target[i] for i in (0, 1)]
    return [
        RELATIONS[2 * axis + (offset > 0)]
        for axis, (offset, side) in enumerate(zip(offsets, sides, strict=True))
        if abs(offset) - POSITION_SLACK * side > math.hypot(*offsets) / 2
    ]


def _fault(
    clause: Clause, group: Sequence[Instance], targets: Sequence[Instance], colour_of: ColourOf
) -> str | None:
    if len(group) < clause.count:
        return f"{clause.name}: {len(group)} of {clause.count}"
    if clause.colour and (others := {*map(colour_of, group)} - {clause.colour}):
        return f"{clause.name}: {' and '.join(sorted(others))}, not {clause.colour}"
    if clause.position:
        relation = clause.position[0]
        if not targets:
            return f"{clause.name}: nothing to be {relation}"
        if any(relation not in relations(a.box, b.box) for a in group for b in targets):
            return f"{clause.name}: not {relation} the {targets[0].label}"
    return None


def apply_rules(rules: Rules, found: Found, colour_of: ColourOf) -> tuple[list[bool], list[str]]:
    """Whether each clause of `include` is met, and every fault of the image.

    Only a class's `count` most confident instances are asked for their colour and position.
    """
    matched: list[Sequence[Instance]] = []
    faults = []
    for clause in rules.include:
        group = found.get(clause.name, ())[: clause.count]
        targets = matched[clause.position[1]] if clause.position else ()
        if fault := _fault(clause, group, targets, colour_of):
            faults.append(fault)
        matched.append(() if fault else group)
    for clause in rules.exclude:
        if (count := len(found.get(clause.name, ()))) >= clause.count:
            faults.append(f"{clause.name}: {count}, not under {clause.count}")
    return list(map(bool, matched)), faults
