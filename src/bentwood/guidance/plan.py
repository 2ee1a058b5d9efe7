"""For each prompt of a call: its objects, their tokens, and which of them conflict."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from bentwood.core.errors import InputError
from bentwood.detection.regions import Place
from bentwood.guidance.report import Report
from bentwood.guidance.request import Request
from bentwood.prompts import markup
from bentwood.prompts.objects import PromptObject
from bentwood.prompts.parser import parse
from bentwood.prompts.selection import named_objects
from bentwood.prompts.tokens import Segment, token_positions


@dataclass(frozen=True)
class Plan:
    prompt: str
    objects: list[PromptObject]  # those that the model sees
    tokens: list[list[int]]  # each object's positions
    nouns: list[list[int]]  # and those of its noun
    conflicts: list[list[bool]]
    boxes: dict[int, Place]  # the user's
    notes: list[str]
    idle: str | None  # why there is nothing to correct
    bent: dict[str, int] = field(default_factory=dict)  # the object of each key of `bends`
    adapted: dict[str, int] = field(default_factory=dict)  # and of `loras` and `references`
    earlier: Report | None = None  # its regions are kept, and none are detected
    watched: bool = False

    @property
    def active(self) -> bool:
        """Whether its objects must be detected."""
        return self.idle is None or bool(self.bent or self.adapted or self.watched)


def _positions(
    segment: Segment, prompt: str, objects: list[PromptObject]
) -> list[tuple[set[int], set[int]]]:
    """The positions of each object's words, and of its noun."""
    groups = [spans for obj in objects for spans in (obj.spans, [obj.noun_span])]
    found = token_positions(segment, prompt, groups)
    return [(set(words), set(noun)) for words, noun in zip(found[::2], found[1::2], strict=True)]


def _named(prompt: str, names: Sequence[str]) -> dict[str, PromptObject]:
    """The object of each name that is in the prompt once."""
    found = {}
    for name in names:
        with suppress(InputError):
            (found[name],) = named_objects(prompt, [name])
    return found


def _located(
    segments: list[Segment], prompts: tuple[str, ...], request: Request, notes: list[str]
) -> list[tuple[PromptObject, set[int], set[int]]]:
    """Objects with their positions in every segment, each of which may have a prompt of its own."""
    names = request.names_of(prompts[0]) or ()
    named = {prompt: _named(prompt, names) for prompt in prompts}
    later = {name: obj for found in reversed(named.values()) for name, obj in found.items()}
    objects = request.objects_of(prompts[0], without=later.keys() - named[prompts[0]].keys())
    positions = _positions(segments[0], prompts[0], objects)
    located = [(obj, *tokens) for obj, tokens in zip(objects, positions, strict=True)]
    located += [(obj, set(), set()) for name, obj in later.items() if name not in named[prompts[0]]]
    for segment, prompt in zip(segments[1:], prompts[1:], strict=True):
        pairs = [(obj, obj) for obj in objects]  # each object here, and its twin in `located`
        if prompt != prompts[0]:
            pairs = [(obj, later[name]) for name, obj in named[prompt].items()]
            pairs += _parsed_twins(prompt, pairs, [obj for obj, _, _ in located])
        found = _positions(segment, prompt, [obj for obj, _ in pairs])
        for (_, twin), (words, noun) in zip(pairs, found, strict=True):
            if known := next((entry for entry in located if entry[0] == twin), None):
                known[1].update(words)
                known[2].update(noun)
            elif request.objects is None:
                located.append((twin, words, noun))
    notes += [
        f"{name!r} is not in {prompts[0][:60]!r} once, so only another prompt's words are guided."
        for name in later
        if name not in named[prompts[0]]
    ]
    return located


def _parsed_twins(
    prompt: str, paired: list[tuple[PromptObject, PromptObject]], known: list[PromptObject]
) -> list[tuple[PromptObject, PromptObject]]:
    """The prompt's other objects, each with the known one of the same noun, or else with itself."""
    unmatched = [obj for obj in known if all(obj != twin for _, twin in paired)]
    taken = [span for obj, _ in paired for span in obj.spans]
    pairs = []
    for obj in parse(prompt):
        if any(start < last and first < end for start, end in obj.spans for first, last in taken):
            continue
        twins = [twin for twin in unmatched if twin.noun.lower() == obj.noun.lower()]
        twin = next((t for t in twins if t.text == obj.text), twins[0] if twins else obj)
        unmatched = [other for other in unmatched if other is not twin]
        pairs.append((obj, twin))
    return pairs


def _plan(segments: list[Segment], request: Request, prompts: tuple[str, ...]) -> Plan:
    layout = segments[0].layout(prompts[0])
    notes = [*markup.unapplied(prompts[0], layout.applied), *layout.notes]
    located = _located(segments, prompts, request, notes)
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
    named = request.bent_of(objects), request.adapted_of(objects)
    plan = Plan(prompts[0], objects, tokens, nouns, conflicts, boxes, notes, idle, *named)
    return replace(plan, watched=request.watch and bool(objects))


def plans_for(
    prompts: Sequence[tuple[str, ...]], segments: list[Segment], request: Request
) -> list[Plan]:
    """One plan for each image, from its prompt in each segment."""
    plans = {texts: _plan(segments, request, texts) for texts in dict.fromkeys(prompts)}
    request.check_keys({plan.prompt: plan.objects for plan in plans.values()})
    if request.regions is None:
        return [plans[texts] for texts in prompts]
    if [plans[texts].objects for texts in prompts] != [r.objects for r in request.regions]:
        raise InputError(
            "regions are of other objects or images than this call's; give the same prompts."
        )
    return [replace(plans[t], earlier=r) for t, r in zip(prompts, request.regions, strict=True)]
