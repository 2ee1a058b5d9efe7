"""Compose labelled prompts: from a grammar, from style templates, and from labelled real ones."""

import random
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bentwood.prompts.words import words_of
from recipes.labelled import Subject, lines_of

LABELS = Path(__file__).with_name("labels")
Labelled = tuple[str, list[Subject]]
_SLOT = re.compile(r"\{(\w+)(?: (\S))?\}|(\*+)|(~'?\w+|1(?=girl|boy))|([^{*~]+)")


@dataclass(frozen=True)
class Run:
    """A stretch of a prompt. The last word of a run with stars is its subject's noun."""

    text: str
    owner: object = None  # a minor subject's is a float
    stars: int = 0


def runs_of(prompt: str, subjects: list[Subject]) -> list[Run]:
    owned = {}
    for index, subject in enumerate(subjects):
        owner = object() if subject.main else index + random.random()
        owned |= {w: (owner, (w == subject.head) * (1 + subject.plural)) for w in subject.words}
    runs, end = [], 0
    for word in sorted(owned, key=lambda word: word.start):
        runs += [Run(prompt[end : word.start]), Run(prompt[word.start : word.end], *owned[word])]
        end = word.end
    return [*runs, Run(prompt[end:])]


def labelled(runs: list[Run]) -> Labelled:
    prompt = "".join(run.text for run in runs)
    at = [run for run in runs for _ in run.text]
    words = [word for word in words_of(prompt) if not word.is_mark]
    subjects = []
    for owner in dict.fromkeys(run.owner for run in runs if run.stars and run.owner):
        own = [word for word in words if at[word.start].owner == owner]
        starred = next(run for run in runs if run.stars and run.owner == owner)
        end = sum(len(run.text) for run in runs[: [r is starred for r in runs].index(True) + 1])
        head = [word for word in own if word.start < end][-1]
        main = not isinstance(owner, float)
        subjects.append(Subject(head, frozenset(own), starred.stars == 2, main))
    return prompt, subjects


def _first_phrase(prompt: str, subject: Subject) -> str:
    """A single thing's noun with the words that run up to it: "rusty garden gnome"."""
    start = subject.head.start
    for word in sorted(subject.words, key=lambda word: -word.start):
        if word.end < start and prompt[word.end : start] == " ":
            start = word.start
    return "" if subject.plural else prompt[start : subject.head.end].lower()


class Composer:
    """Draws from `random`, which the recipe seeds."""

    def __init__(self, real: list[Labelled]) -> None:
        grammar = tomllib.loads((LABELS / "grammar.toml").read_text())
        self.lists = {name: re.split(r";\n?(?!;)", text) for name, text in grammar.items()}
        self.lists["break"] = grammar["break"].split(";")
        nouns = {s.head.text for _, found in real for s in found if s.main and not s.plural}
        self.lists["real"] = sorted(f"{noun}*" for noun in nouns if noun.isalpha())
        phrases = {_first_phrase(prompt, s) for prompt, found in real for s in found if s.main}
        self.lists["phrase"] = sorted(f"{x}*" for x in phrases if re.fullmatch(r"[\w -]+", x))
        self.styles = lines_of(LABELS / "styles.txt")
        self.short = [x for x in real if len(x[0]) < 120 and x[1]]
        self.lone = [x for x in self.short if sum(s.main for s in x[1]) == 1]

    def _expand(self, text: str, owner: object, runs: list[Run]) -> None:
        for name, mark, stars, free, plain in _SLOT.findall(text):
            marks = {"": owner, "0": None, "+": object(), "?": 1 + random.random()}
            own = marks.get(mark, mark)
            if stars:
                runs[-1] = replace(runs[-1], stars=len(stars))
            elif name in ("same", "twin"):
                named = own if name == "same" else "1"
                runs.append(Run(next(r.text for r in runs if r.stars and r.owner == named), own))
            elif name:
                self._expand(random.choice(self.lists[name]), own, runs)
            else:
                runs.append(Run(plain, owner) if plain else Run(free.lstrip("~")))

    def expand(self, name: str) -> list[Run]:
        runs: list[Run] = []
        self._expand(f"{{{name}}}", None, runs)
        return runs

    def _styled(self, runs: list[Run]) -> list[Run]:
        """In a style template. Half are spliced from two, so that none is learned by heart."""
        before, after = random.choice(self.styles).split("{}")
        if random.random() < 0.5:
            after = random.choice(self.styles).split("{}")[1]
        return [Run(before), *runs, Run(after)]

    def varied(self, example: Labelled) -> Labelled:
        """A real prompt with other colours, and now and then with style tags."""
        colours, runs = self.lists["colour"][:12], runs_of(*example)
        for index, run in enumerate(runs):
            if run.text in colours and not run.stars and random.random() < 0.5:
                runs[index] = replace(run, text=random.choice(colours))
        if random.random() < 0.1:
            runs += [Run(", "), *self.expand("filler")]
        return labelled(runs)

    def composed(self) -> Iterator[Labelled]:
        while True:
            kind = random.random()
            if kind < 0.68:
                runs = self.expand("prompt")
            elif kind < 0.69:
                runs = self.expand("long")
            elif kind < 0.86:
                runs = self._styled(self.expand("scene"))
            elif kind < 0.92:
                runs = self._styled(runs_of(*random.choice(self.short)))
            else:
                first, second = (runs_of(*x) for x in random.sample(self.lone, 2))
                runs = [*first, *self.expand("break"), *second]
            for index, run in enumerate(runs[:-1]):
                following = "".join(later.text for later in runs[index + 1 : index + 3])
                if re.search(r"\ba ?$", run.text) and re.match(r" ?[aeiou]", following):
                    runs[index] = replace(run, text=re.sub(r"a( ?)$", r"an\1", run.text))
            yield labelled(runs)
