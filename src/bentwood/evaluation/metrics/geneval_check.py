"""GenEval's check: an object detector finds the objects, and a critic reads their colours."""

import re
from dataclasses import replace
from functools import partial

import torch
from PIL import Image, ImageOps
from torch.nn import functional as F

from bentwood.evaluation.cases import Case
from bentwood.evaluation.geneval import COLOURS, RELATIONS, Clause, Rules
from bentwood.evaluation.metrics.checks import UNKNOWN, Verdict
from bentwood.evaluation.metrics.rules import MOST_INSTANCES, THRESHOLD, apply_rules, confident
from bentwood.media.images import read_image
from bentwood.models.critics import Critic
from bentwood.models.object_detectors import Instance, ObjectDetector
from bentwood.prompts.weights import without_markup

# GenEval's threshold is for Mask2Former. DETR's was calibrated on COCO photographs.
THRESHOLDS = {"mask2former": THRESHOLD, "detr": 0.1}
BACKDROP = "#999"
TEMPLATES = ("a photo of a {0} {1}", "a photo of a {0}-colored {1}", "a photo of a {0} object")
# GenEval's names for the classes that COCO, or a model's labels after Pascal VOC, call otherwise.
NAMES = {
    "mouse": "computer mouse",
    "remote": "tv remote",
    "keyboard": "computer keyboard",
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}
# COCO numbers these and annotates none. DETR lists them, and never finds one.
UNTRAINED = "n/a,street sign,hat,shoe,eye glasses,plate,mirror,window,desk,door,blender".split(",")
PLURALS = {"people": "person", "knives": "knife", "computer mice": "computer mouse"}
FILLER = "a an the and photo picture image of one two three four five six seven eight nine".split()


def class_name(label: str) -> str:
    return NAMES.get(label.lower(), label.lower())


def renamed(rules: Rules) -> Rules:
    """With GenEval's names for the classes."""
    include, exclude = (
        tuple(replace(clause, name=class_name(clause.name)) for clause in clauses)
        for clauses in (rules.include, rules.exclude)
    )
    return replace(rules, include=include, exclude=exclude)


class GenEvalCheck:
    def __init__(self, detector: ObjectDetector, critic: Critic | None) -> None:
        self._detector, self._critic = detector, critic
        self.threshold = THRESHOLDS[detector.kind]
        self._classes = {*map(class_name, detector.labels.values())} - {*UNTRAINED}

    def _from_words(self, case: Case) -> Rules | None:
        """A prompt's rules, if it lists classes with their colours and numbers, and no more."""
        said = {word for obj in case.wanted for word in obj.text.lower().split()}
        words = re.findall(r"[^\W\d]+", without_markup(case.prompt).lower())
        include = []
        for obj in case.wanted:
            colour, _, rest = (text := obj.text.lower()).partition(" ")
            name = rest if (coloured := colour in COLOURS and bool(rest)) else text
            forms = (name, name.removesuffix("s"), name.removesuffix("es"), PLURALS.get(name))
            known = [form for form in forms if form in self._classes]
            if not (known and obj.count):
                return None
            include.append(Clause(known[0], obj.count, colour if coloured else None))
        # GenEval would take one cat for both of "a red cat and a cat".
        if {*words} - said - {*FILLER} or not 0 < len({c.name for c in include}) == len(include):
            return None
        exclude = (Clause(clause.name, clause.count + 1) for clause in include if clause.count > 1)
        return Rules(tuple(include), tuple(exclude))

    def _can_check(self, clause: Clause) -> bool:
        return (
            clause.name in self._classes
            and clause.count <= MOST_INSTANCES
            and clause.colour in (None, *(COLOURS if self._critic else ()))
            and (not clause.position or clause.position[0] in RELATIONS)
        )

    def rules_for(self, case: Case) -> Rules | None:
        """None if the case asks for anything that cannot be checked."""
        if not (rules := case.rules or self._from_words(case)) or rules.unread:
            return None
        rules = renamed(rules)
        return rules if all(map(self._can_check, rules.include + rules.exclude)) else None

    @torch.no_grad()
    def colour_of(self, image: Image.Image, instance: Instance) -> str:
        """The colour whose texts best fit the middle square of the object, alone on grey."""
        assert self._critic
        if instance.mask is not None:
            backdrop = Image.new("RGB", image.size, BACKDROP)
            image = Image.composite(image, backdrop, Image.fromarray(instance.mask))
        x0, y0, x1, y1 = map(round, instance.box)
        crop = image.crop((x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)))
        square = ImageOps.fit(crop, (self._critic.size, self._critic.size))
        view, embed = self._critic.pictures(read_image(square, "white")[None])[0], self._critic.text
        texts = [[embed(t.format(colour, instance.label)) for t in TEMPLATES] for colour in COLOURS]
        means = torch.stack([torch.stack(group).mean(0) for group in texts])
        return COLOURS[int((F.normalize(means, dim=-1) @ view).argmax())]

    def __call__(self, image: Image.Image, case: Case) -> Verdict:
        if not (rules := self.rules_for(case)):
            return UNKNOWN
        instances = self._detector(image, self.threshold)
        named = [replace(instance, label=class_name(instance.label)) for instance in instances]
        found = confident(named, rules.task, self.threshold)
        present, faults = apply_rules(rules, found, partial(self.colour_of, image))
        seen = ", ".join(f"{len(group)} {name}" for name, group in found.items())
        return Verdict(present, not faults, "; ".join(faults) or seen)
