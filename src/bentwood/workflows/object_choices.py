"""What a person chose for each object, kept while they edit the prompt."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from bentwood.detection import Box
from bentwood.guidance.request import Request
from bentwood.prompts.objects import PromptObject, Span
from bentwood.prompts.parser import parse
from bentwood.prompts.selection import matching, occurrences
from bentwood.workflows.settings import GenerationSettings


@dataclass(frozen=True)
class Choice:
    text: str
    noun: str
    box: Box | None = None
    lora: str | None = None
    weight: float = 1.0  # the LoRA's
    bend: str | None = None


def _name_of(prompt: str, span: Span) -> str:
    """The name that picks out this range, even if its words come twice."""
    twins = occurrences(prompt, name := prompt[slice(*span)])
    return f"{name}#{sum(start < span[1] for start, _ in twins)}" if len(twins) > 1 else name


def _runs(prompt: str, phrase: str) -> str:
    """The phrase in as few parts as the prompt has side by side, with the last part first.

    So "red cat" finds "the cat is red", and "cat" is its noun.
    """
    parts: list[str] = []
    for word in phrase.split():
        joined = " ".join([*parts[-1:], word])
        is_alone = parts and occurrences(prompt, parts[-1]) and occurrences(prompt, word)
        parts[-1:] = [parts[-1], word] if is_alone and not occurrences(prompt, joined) else [joined]
    return " + ".join(reversed(parts))


def read_names(prompt: str, text: str) -> tuple[str, ...] | None:
    """Phrases as people list them, as `objects` takes them; None if there are none.

    Commas part them unless semicolons do. A phrase may be an object's text as `parse` gives it,
    and one that is listed twice names twins.
    """
    parts = re.split("[;\n]" if ";" in text else "[,\n]", text)
    phrases, names = [part.strip() for part in parts if part.strip()], []
    parsed = parse(prompt) if phrases else []
    for index, phrase in enumerate(phrases):
        found, before = occurrences(prompt, phrase), phrases[:index].count(phrase)
        same = [obj for obj in parsed if sorted(obj.text.lower().split()) == _sorted(phrase)]
        if len(found) > 1 and len(found) >= phrases.count(phrase) > 1:
            names.append(f"{phrase}#{before + 1}")
        elif found or " + " in phrase:
            names.append(phrase)
        elif before < len(same):
            start = same[before].noun_span[0]
            spans = sorted(same[before].spans, key=lambda span: not span[0] <= start < span[1])
            names.append(" + ".join(_name_of(prompt, span) for span in spans))
        else:
            names.append(_runs(prompt, phrase))
    return tuple(names) or None


def _sorted(text: str) -> list[str]:
    return sorted(text.lower().split())


def carried(choices: Sequence[Choice], objects: Sequence[PromptObject]) -> list[Choice]:
    """Each object's choice: that of the same words or noun, or of a phrase edited in place."""
    found: dict[int, int] = {}

    def pair(fits: Callable[[int, int], bool]) -> None:
        for new in range(len(objects)):
            free = (old for old in range(len(choices)) if old not in found.values())
            old = next((old for old in sorted(free, key=new.__ne__) if fits(old, new)), None)
            if new not in found and old is not None:
                found[new] = old

    def is_edited(old: int, new: int) -> bool:
        shared = set(_sorted(choices[old].text)) & set(_sorted(objects[new].text))
        return bool(shared) or len(found) + 1 == len(objects) == len(choices)

    pair(lambda old, new: old == new and choices[old].text == objects[new].text)
    pair(lambda old, new: _sorted(choices[old].text) == _sorted(objects[new].text))
    pair(lambda old, new: choices[old].noun.lower() == objects[new].noun.lower())
    pair(lambda old, new: old == new and is_edited(old, new))
    return [
        replace(choices[found[index]], text=obj.text, noun=obj.noun)
        if index in found
        else Choice(obj.text, obj.noun)
        for index, obj in enumerate(objects)
    ]


def _key(objects: Sequence[PromptObject], index: int) -> str:
    """With no equals sign, at which the command line would cut it."""
    twins = matching(objects, text := objects[index].text.replace("=", " ").strip())
    return f"{text}#{twins.index(index) + 1}" if len(twins) > 1 else text


def with_choices(
    settings: GenerationSettings, names: str, choices: Sequence[Choice]
) -> GenerationSettings:
    """The settings with these objects, and with the choices that their prompt has a use for."""
    named = read_names(settings.prompt, names)
    objects = Request(named).objects_of(settings.prompt)
    keyed = {_key(objects, i): choice for i, choice in enumerate(carried(choices, objects))}
    loras = {key: f"{c.lora}:{c.weight:.2f}" for key, c in keyed.items() if c.lora}
    return replace(
        settings,
        objects=named,
        boxes={key: choice.box for key, choice in keyed.items() if choice.box},
        bends={key: choice.bend for key, choice in keyed.items() if choice.bend},
        object_loras=loras or None,
    )
