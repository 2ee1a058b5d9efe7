"""For each prompt of a call: its objects, their tokens, and which of them conflict."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bentwood.detection import Box
from bentwood.guidance.request import Request
from bentwood.prompts import markup
from bentwood.prompts.objects import PromptObject
from bentwood.prompts.parser import parse
from bentwood.prompts.tokens import Segment, token_positions


@dataclass(frozen=True)
class Plan:
    prompt: str
    objects: list[PromptObject]  # those that the model sees
    tokens: list[list[int]]  # each object's positions
    nouns: list[list[int]]  # and those of its noun
    conflicts: list[list[bool]]
    boxes: dict[int, Box]  # the user's
    notes: list[str]
    idle: str | None  # why there is nothing to correct
    bent: dict[str, int] = field(default_factory=dict)  # the object of each key of `bends`

    @property
    def active(self) -> bool:
        """Whether its objects must be detected."""
        return self.idle is None or bool(self.bent)


def _positions(
    segment: Segment, prompt: str, objects: list[PromptObject]
) -> list[tuple[set[int], set[int]]]:
    """The positions of each object's words, and of its noun."""
    groups = [spans for obj in objects for spans in (obj.spans, [obj.noun_span])]
    found = token_positions(segment, prompt, groups)
    return [(set(words), set(noun)) for words, noun in zip(found[::2], found[1::2], strict=True)]


def _located(
    segments: list[Segment], prompts: tuple[str, ...], objects: list[PromptObject], add: bool
) -> list[tuple[PromptObject, set[int], set[int]]]:
    """Objects with their positions in every segment, each of which may have a prompt of its own."""
    positions = _positions(segments[0], prompts[0], objects)
    located = [(obj, *tokens) for obj, tokens in zip(objects, positions, strict=True)]
    for segment, prompt in zip(segments[1:], prompts[1:], strict=True):
        seconds = objects if prompt == prompts[0] else parse(prompt)
        unmatched = list(located)
        for obj, (words, noun) in zip(seconds, _positions(segment, prompt, seconds), strict=True):
            twins = [twin for twin in unmatched if twin[0].noun.lower() == obj.noun.lower()]
            if twins:
                twin = next((t for t in twins if t[0].text == obj.text), twins[0])
                unmatched.remove(twin)
                twin[1].update(words)
                twin[2].update(noun)
            elif add:
                located.append((obj, words, noun))
    return located


def _plan(segments: list[Segment], request: Request, prompts: tuple[str, ...]) -> Plan:
    located = _located(segments, prompts, request.objects_of(prompts[0]), request.objects is None)
    notes = markup.unapplied(prompts[0])
    objects, tokens, nouns = [], [], []
    for obj, words, noun in located:
        shared = set().union(*(others for other, others, _ in located if other is not obj))
        if not noun:
            notes.append(f"{obj.text!r} lies past the model's last token; move it forward.")
        elif noun <= shared:
            notes.append(f"{obj.text!r} shares its tokens with another object of prompt_2.")
        else:
            objects.append(obj)
            tokens.append(sorted(words - shared))
            nouns.append(sorted(noun - shared))
    conflicts, boxes = request.conflicts_of(objects), request.boxes_of(objects)
    idle = None
    if request.strength == 0:
        idle = "The strength is 0."
    elif not boxes and len(objects) < 2:
        idle = f"The model sees {'one object' if objects else 'no object'}, so nothing can mix."
    elif not boxes and not any(map(any, conflicts)):
        idle = "No two objects conflict."
    return Plan(
        prompts[0], objects, tokens, nouns, conflicts, boxes, notes, idle, request.bent_of(objects)
    )


def plans_for(
    prompts: Sequence[tuple[str, ...]], segments: list[Segment], request: Request
) -> list[Plan]:
    """One plan for each image, from its prompt in each segment."""
    plans = {texts: _plan(segments, request, texts) for texts in dict.fromkeys(prompts)}
    request.check_keys({plan.prompt: plan.objects for plan in plans.values()})
    return [plans[texts] for texts in prompts]
