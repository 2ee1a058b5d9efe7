"""For each prompt of a call: its objects, their tokens, and which of them conflict."""

from dataclasses import dataclass, field

from bentwood.attention.calls import Call
from bentwood.core.errors import InputError
from bentwood.detection.boxes import Box
from bentwood.guidance.request import Request
from bentwood.prompts import markup
from bentwood.prompts.objects import PromptObject
from bentwood.prompts.parser import parse
from bentwood.prompts.tokens import Stretch, token_positions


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


def _positions(
    stretch: Stretch, prompt: str, objects: list[PromptObject]
) -> list[tuple[set[int], set[int]]]:
    """The positions of each object's words, and of its noun."""
    groups = [spans for obj in objects for spans in (obj.spans, [obj.noun_span])]
    found = token_positions(stretch, prompt, groups)
    return [(set(words), set(noun)) for words, noun in zip(found[::2], found[1::2], strict=True)]


def _located(
    stretches: list[Stretch], prompts: tuple[str, ...], objects: list[PromptObject], add: bool
) -> list[tuple[PromptObject, set[int], set[int]]]:
    """Objects with their positions in every stretch, each of which may have a prompt of its own."""
    positions = _positions(stretches[0], prompts[0], objects)
    located = [(obj, *own) for obj, own in zip(objects, positions, strict=True)]
    for stretch, prompt in zip(stretches[1:], prompts[1:], strict=True):
        seconds = objects if prompt == prompts[0] else parse(prompt)
        unmatched = list(located)
        for obj, (words, noun) in zip(seconds, _positions(stretch, prompt, seconds), strict=True):
            twins = [twin for twin in unmatched if twin[0].noun.lower() == obj.noun.lower()]
            if twins:
                twin = next((t for t in twins if t[0].text == obj.text), twins[0])
                unmatched.remove(twin)
                twin[1].update(words)
                twin[2].update(noun)
            elif add:
                located.append((obj, words, noun))
    return located


def _plan(stretches: list[Stretch], request: Request, prompts: tuple[str, ...]) -> Plan:
    located = _located(stretches, prompts, request.objects_of(prompts[0]), request.objects is None)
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


def _prompts(call: Call, request: Request, argument: str) -> list[str]:
    count = len(call.embeddings) // call.images_per_prompt
    prompts = call.prompts(argument) or request.prompt
    if prompts is None:
        raise InputError("prompt_embeds carry no text; pass it as guide(pipe, prompt=...).")
    prompts = [prompts] * count if isinstance(prompts, str) else list(prompts)
    if len(prompts) != count:
        raise InputError(f"prompt has {len(prompts)} texts for {count} embeddings; give one each.")
    return prompts


def plans_for(call: Call, stretches: list[Stretch], request: Request) -> list[Plan]:
    """One plan for each image of the call."""
    texts = list(zip(*(_prompts(call, request, own.argument) for own in stretches), strict=True))
    plans = {own: _plan(stretches, request, own) for own in dict.fromkeys(texts)}
    request.check_keys({plan.prompt: plan.objects for plan in plans.values()})
    return [plans[own] for own in texts for _ in range(call.images_per_prompt)]
