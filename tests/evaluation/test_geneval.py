"""GenEval's rules, the detectors under them, and what each check declines."""

import json
import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file

from benchmarks.coco_statements import agreement
from bentwood import Critic, evaluate
from bentwood.evaluation.cases import Case, cases_for
from bentwood.evaluation.folder import Arm, Folder, read_json
from bentwood.evaluation.geneval import COLOURS, RELATIONS, read_rules
from bentwood.evaluation.metrics.geneval_check import GenEvalCheck
from bentwood.evaluation.metrics.rules import relations
from bentwood.evaluation.metrics.scoring import Scorer
from bentwood.models import DEFAULT_CRITIC
from bentwood.models.object_detectors import Instance, ObjectDetector
from tests.fixtures import tiny
from tests.fixtures.inputs import PHOTO, scene
from tests.fixtures.object_detectors import checkout, definitions, save_object_detector
from tests.fixtures.probes import refused

CAT, DOG = {"class": "cat", "count": 1}, {"class": "dog", "count": 1}
TWO_CATS = {"include": [CAT | {"count": 2}], "exclude": [CAT | {"count": 3}]}
DOG_RIGHT = {"include": [CAT, DOG | {"position": ["right of", 0]}]}
BOUND = {"include": [CAT | {"color": "red"}, DOG | {"color": "blue"}]}


class Painted(GenEvalCheck):
    """Detections and their colours are given."""

    def __init__(
        self, colours, labels=("cat", "dog", "mouse", "teddy bear", "hat"), kind="mask2former"
    ):
        def detect(image, threshold):
            return list(colours)

        detect.labels, detect.kind = dict(enumerate(labels)), kind
        super().__init__(detect, critic=True)
        self.colours = {instance.box: colour for instance, colour in colours.items()}

    def colour_of(self, image, instance):
        return self.colours[instance.box]


def row(*things):
    """Things such as "red cat 0.95", from left to right."""
    words = (thing.split() for thing in things)
    return Painted(
        {
            Instance(name, float(score), (20 * n, 0, 20 * n + 10, 10)): colour
            for n, (colour, name, score) in enumerate(words)
        }
    )


def lines(folder, *rules):
    text = "\n".join(json.dumps({"prompt": "a red cat"} | line) for line in rules)
    (folder / "lines.jsonl").write_text(text)
    return folder / "lines.jsonl"


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    return save_object_detector(tmp_path_factory.mktemp("detr"), "detr")


@pytest.mark.parametrize(
    ("line", "things", "right"),
    [
        ({"include": [CAT]}, ["red cat 0.31", "red cat 0.9"], True),
        ({"include": [CAT]}, ["red cat 0.3", "red dog 0.9"], False),
        ({"include": [CAT | {"count": 4}]}, ["red cat 0.99"], False),
        (TWO_CATS, ["red cat 0.95", "red cat 0.95", "red cat 0.85"], True),
        (TWO_CATS, ["red cat 0.95", "red cat 0.85"], False),
        (TWO_CATS, ["red cat 0.95"] * 3, False),
        (DOG_RIGHT, ["red cat 0.5", "red dog 0.5"], True),
        (DOG_RIGHT, ["red dog 0.6", "red cat 0.5", "red dog 0.5"], False),
        (DOG_RIGHT, ["red dog 0.5"], False),
        (BOUND, ["red cat 0.9", "blue cat 0.8", "blue dog 0.5"], True),
        (BOUND, ["red cat 0.8", "blue cat 0.9", "blue dog 0.5"], False),
        (BOUND, ["blue cat 0.9", "red dog 0.9"], False),
        ({"exclude": [DOG]}, ["red dog 0.9"], False),
        ({"include": [{"class": "Computer  mouse"}]}, ["red mouse 0.9"], True),
        ({"include": [{"class": "tiger"}]}, ["red cat 0.9"], None),
        ({"include": [CAT], "exclude": [{"class": "hat"}]}, ["red cat 0.9"], None),
        ({"include": [CAT], "exclude": [CAT | {"count": 17}]}, ["red cat 0.9"] * 17, None),
        ({"include": [CAT | {"color": "teal"}]}, ["red cat 0.9"], None),
        ({"include": [CAT | {"size": "big"}]}, ["red cat 0.9"], None),
        ({"include": [CAT, DOG | {"position": ["behind", 0]}]}, ["red cat 1", "red dog 1"], None),
    ],
)
def test_the_rules(line, things, right, tmp_path):
    (case,) = cases_for(lines(tmp_path, line))
    assert row(*things)(PHOTO, case).right is right


@pytest.mark.parametrize(("kind", "seen"), [("mask2former", False), ("detr", True)])
def test_each_detector_has_its_threshold_but_for_counting(kind, seen, tmp_path):
    check = Painted({Instance("cat", 0.2, (n, 0, 9, 9)): "red" for n in (0, 1)}, kind=kind)
    cases = cases_for(lines(tmp_path, {"include": [CAT]}, TWO_CATS))
    assert [check(PHOTO, case).right for case in cases] == [seen, False]


@pytest.mark.parametrize(
    ("box", "where"),
    [
        ((20, 0, 30, 10), ["right of"]),
        ((-20, 20, -10, 30), ["left of", "below"]),
        ((5, -30, 15, -20), ["above"]),
        ((3, 0, 13, 10), []),
        ((0, 0, 10, 10), []),
    ],
)
def test_positions(box, where):
    assert relations(box, (0, 0, 10, 10)) == where


@pytest.mark.parametrize(
    ("prompt", "right"),
    [
        ("a photo of two red cats and a blue dog", True),
        ("three cats", False),
        ("a red dog", False),
        ("a teddy bear", False),
        ("a striped cat", None),
        ("cats", None),
        ("a dog left of a cat", None),
        ("a cat and no dog", None),
    ],
)
def test_rules_from_a_prompts_words(prompt, right):
    check = row("red cat 0.95", "red cat 0.95", "blue dog 0.95")
    assert check(PHOTO, cases_for([prompt])[0]).right is right


@pytest.mark.parametrize(
    ("line", "judge", "critic_can"),
    [
        ({"include": [CAT | {"color": "red"}, DOG]}, True, True),
        ({"include": [CAT | {"count": 4}, DOG]}, False, False),
        ({"include": [CAT], "exclude": [DOG]}, False, False),
        ({"include": [CAT | {"color": "orange"}, DOG]}, None, True),
        (DOG_RIGHT, None, False),
        ({"prompt": "a red cat on the left of a blue dog"}, None, False),
        ({"prompt": "a red cat on the left and a blue dog on the right"}, None, False),
        ({"prompt": "a red cat under a blue dog"}, None, False),
        ({"prompt": "a red cat and no dog"}, False, False),
        ({"prompt": "four cats and a dog"}, False, False),
    ],
)
def test_the_other_checks_pass_nothing_that_they_cannot_see(
    line, judge, critic_can, clip, tmp_path
):
    scene("red cat", "blue dog").save(file := tmp_path / "scene.png")
    (case,) = cases_for(lines(tmp_path, line))
    assert Scorer("judge", None, None, "cpu")(file, file, case)["right"] is judge
    assert (
        Scorer("critic", clip, None, "cpu")(file, file, case)["right"] is not None
    ) == critic_can


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"include": [CAT | {"count": 0}]}, "a count is 0"),
        ({"include": [CAT | {"count": 1.5}]}, "a count is 1.5"),
        ({"include": [CAT | {"position": ["above", 0]}]}, "not to an earlier object"),
        ({"include": [CAT, DOG | {"position": "above"}]}, "not GenEval's"),
        ({"include": [CAT], "exclude": ["dog"]}, "not GenEval's"),
    ],
)
def test_a_faulty_line(line, message, tmp_path):
    with refused(f"line 2 .*{message}"):
        cases_for(lines(tmp_path, BOUND, line))


def test_detr_agrees_with_transformers(detr):
    found = ObjectDetector(detr)(PHOTO, 0)
    processor = transformers.DetrImageProcessorPil.from_pretrained(detr)
    with torch.no_grad():
        model = transformers.DetrForObjectDetection.from_pretrained(detr)
        output = model(**processor(PHOTO, return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(output, 0, [PHOTO.size[::-1]])
    assert [i.label for i in found] == [model.config.id2label[n] for n in theirs["labels"].tolist()]
    np.testing.assert_allclose([i.score for i in found], theirs["scores"], atol=1e-4)
    inside = theirs["boxes"].numpy().clip(0, PHOTO.size * 2)
    np.testing.assert_allclose([i.box for i in found], inside, atol=0.01)


@pytest.mark.slow
def test_mask2former_agrees_with_transformers(tmp_path):
    folder, image = save_object_detector(tmp_path, "mask2former"), scene("red cat", "blue dog")
    # The published checkpoints were saved before Swin's backbone had this unused norm.
    weights = load_file(file := tmp_path / "model.safetensors")
    older = {name: weight for name, weight in weights.items() if "swin.layernorm." not in name}
    assert len(older) == len(weights) - 2
    older["class_predictor.bias"][-1] = -10  # of "no object"
    save_file(older, file)
    found = ObjectDetector(folder)(image := image.resize((384, 384)), 0.3)
    processor = transformers.Mask2FormerImageProcessorPil(size={"height": 800, "width": 800})
    with torch.no_grad():
        model = transformers.Mask2FormerForUniversalSegmentation.from_pretrained(folder)
        output = model(**processor(image, return_tensors="pt"))
    (theirs,) = processor.post_process_instance_segmentation(output, 0.3, return_binary_maps=True)
    pairs = zip(theirs["segments_info"], theirs["segmentation"].bool().numpy(), strict=True)
    expected = [(model.config.id2label[info["label_id"]], info["score"], m) for info, m in pairs]
    assert len(found) == len(expected) > 1
    assert any(0.1 < instance.mask.mean() < 0.9 for instance in found)
    for instance in found:
        assert any(
            label == instance.label
            and abs(score - instance.score) < 0.01
            and (mask == instance.mask).mean() > 0.98
            for label, score, mask in expected
        )
        ys, xs = instance.mask.nonzero()
        assert instance.box == (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)


@pytest.mark.slow
def test_a_mask_lies_where_its_object_does(tmp_path):
    def red_things(_, __, inputs, output):
        red = torch.nn.functional.avg_pool2d(inputs["pixel_values"][:, :1], 4)
        output["masks_queries_logits"] = 20 * (red - 0.1)
        output["class_queries_logits"] = torch.tensor([[[0.0, 9, 0, 0]]])

    detector = ObjectDetector(save_object_detector(tmp_path, "mask2former"))
    detector._model.register_forward_hook(red_things, with_kwargs=True)
    (image := Image.new("RGB", (300, 70))).paste("red", box := (200, 40, 290, 65))
    (found,) = detector(image, 0.9)
    assert (found.label, found.box, found.mask.sum()) == ("dog", box, 90 * 25)


def test_a_class_that_the_detector_lacks_is_told_of_beforehand(detr, tmp_path):
    typo = {"prompt": "a dgo", "include": [{"class": "dgo"}]}
    cases = cases_for(lines(tmp_path, TWO_CATS, typo))
    scorer = Scorer("geneval", None, None, "cpu", detr)
    assert scorer.note_on(cases).startswith("1 of 2 cases, such as 'a dgo'")
    assert scorer.note_on(cases[:1]) is None


def test_a_model_that_is_no_detector(clip, tmp_path):
    with refused("is a clip model"):
        ObjectDetector(clip)
    weights = load_file(file := f"{save_object_detector(tmp_path, 'detr')}/model.safetensors")
    save_file({name: weight for name, weight in weights.items() if "bbox" not in name}, file)
    with refused("lacks the weight bbox"):
        ObjectDetector(str(tmp_path))


@pytest.mark.slow
def test_genevals_lines_choose_its_check(detr, clip, tmp_path):
    file = lines(tmp_path, BOUND, TWO_CATS, {"include": [{"class": "couch"}], "tag": "mine"})
    options = {"methods": ["guided"], "num_inference_steps": 2, "height": 16, "width": 16}
    given = tiny.sd(), file, tmp_path / "e"
    with refused("colours are read by the critic"):
        evaluate(*given, critic=None, object_detector=detr, **options)
    assert evaluate(*given, critic=clip, object_detector=detr, **options).rows[1].right.count == 3
    folder = Folder.open(tmp_path / "e")
    assert (folder.settings["check"], folder.settings["source"]) == ("geneval", "lines.jsonl")
    assert "needs 0.1, not GenEval" in (folder.path / "report.html").read_text("utf-8")
    tasks = [read_json(folder.scores(index, Arm("guided")))["task"] for index in range(3)]
    assert tasks == ["color_attr", "counting", "mine"]
    lines(tmp_path, BOUND, {"include": TWO_CATS["include"]}, {"include": [{"class": "couch"}]})
    with refused("differs in prompts"):
        evaluate(*given, critic=clip, object_detector=detr, **options)


@pytest.mark.slow
def test_genevals_own_lines_are_read_whole(shared):
    for text in (shared / "prompts/geneval_evaluation_metadata.jsonl").read_text().splitlines():
        line, rules = json.loads(text), read_rules(text)
        assert json.loads(json.dumps(rules.as_json())) | {"prompt": line["prompt"]} == line
        assert replace(rules, tag=None).task == line["tag"]


def _random_instances(rng, names):
    def instance(name):
        x, y, width, height = (rng.uniform(1, 200) for _ in range(4))
        score = rng.choice([rng.random(), rng.uniform(0.85, 1)])
        return Instance(name, score, (x, y, x + width, y + height))

    return [instance(name) for name in names for _ in range(rng.choice([0, 1, 1, 2, 3, 4, 6, 40]))]


def _random_line(rng):
    include = [thing | {"count": rng.randint(1, 2)} for thing in rng.choices([CAT, DOG], k=3)]
    for index, clause in enumerate(include):
        clause |= {"color": "red"} if rng.random() < 0.2 else {}
        if index and rng.random() < 0.4:
            clause["position"] = [rng.choice(RELATIONS), rng.randrange(index)]
    return {"tag": "mixed", "prompt": "", "include": include, "exclude": [DOG | {"count": 5}]}


@pytest.mark.slow
def test_the_rules_are_genevals_own(tmp_path):
    root, rng = checkout("GENEVAL", "djghosh13/geneval"), random.Random(0)
    names = (root / "evaluation/object_names.txt").read_text().splitlines()
    limits = {"THRESHOLD": 0.3, "COUNTING_THRESHOLD": 0.9, "POSITION_THRESHOLD": 0.1}
    limits |= {"MAX_OBJECTS": 16, "NMS_THRESHOLD": 1.0, "object_detector": None}
    libraries = {"np": np, "torch": torch, "json": json, "Image": Image, "ImageOps": ImageOps}
    theirs = definitions(
        root / "evaluation/evaluate_images.py", classnames=names, **limits, **libraries, time=None
    )
    PHOTO.save(file := tmp_path / "image.png")
    official = map(
        json.loads, (root / "prompts/evaluation_metadata.jsonl").read_text().splitlines()
    )
    outcomes, colours = {}, {}
    theirs["color_classification"] = lambda _, found, __: [colours[*box[:4]] for box, _ in found]
    for line in [*official] * 10 + [_random_line(rng) for _ in range(1000)]:
        palette = [clause.get("color", "red") for clause in line["include"]] + COLOURS[:1]
        found = _random_instances(rng, [clause["class"] for clause in line["include"]])
        check = Painted({instance: rng.choice(palette) for instance in found}, names)
        boxes = [
            np.reshape([[*i.box, i.score] for i in found if i.label == n], (-1, 5)) for n in names
        ]
        theirs["inference_detector"], colours = lambda *_, boxes=boxes: boxes, check.colours
        right = check(PHOTO, Case("", 0, None, (), read_rules(json.dumps(line)))).right
        assert right is theirs["evaluate_image"](file, line)["correct"], line
        outcomes.setdefault(line["tag"], set()).add(right)
    assert list(outcomes.values()) == [{True, False}] * 7


@pytest.mark.slow
def test_a_real_critic_reads_the_colour_inside_the_mask():
    check = GenEvalCheck(SimpleNamespace(labels={}, kind="detr"), Critic(DEFAULT_CRITIC))
    image = Image.new("RGB", (128, 64), "red")
    image.paste("blue", (64, 0, 128, 64))
    left = np.arange(128) < np.full((64, 1), 64)
    found = [Instance("book", 1, (0, 0, 128, 64), mask) for mask in (left, ~left)]
    found += [Instance("book", 1, box) for box in ((0, 0, 60, 64), (70.2, 3, 70.4, 60))]
    assert [check.colour_of(image, instance) for instance in found] == ["red", "blue"] * 2


@pytest.mark.slow
def test_the_real_detr_finds_what_is_annotated(shared):
    detector = ObjectDetector("facebook/detr-resnet-50")
    agreed = agreement(shared / "coco/instances_val2017.json", shared / "coco/val2017", detector, 8)
    for truth in (True, False):
        assert len(hits := agreed["all", "presence", truth]) > 15
        assert np.mean(hits) >= 0.85
