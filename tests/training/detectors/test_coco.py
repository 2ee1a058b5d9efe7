"""Reading COCO files, and turning their labels into prompts."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from bentwood import BentwoodError
from bentwood.prompts.tokens import Segment
from bentwood.training.detectors.captions import captions
from bentwood.training.detectors.coco import Coco
from recipes.text import small_tokenizer
from tests.fixtures.probes import refused


@pytest.fixture
def data(tmp_path):
    Image.new("L", (40, 20), 90).save(tmp_path / "grey.png")
    Image.new("RGB", (20, 20)).save(tmp_path / "empty.png")
    return {
        "annotations": [
            {"id": 71, "image_id": 1, "category_id": 5, "bbox": [10, 5, 20, 20]},
            {"id": 72, "image_id": 1.0, "category_id": 5, "bbox": [0, 0, 4, 2], "iscrowd": 1},
        ],
        "images": [
            {"id": 1, "file_name": "grey.png", "width": 40, "height": 20},
            {"id": 2, "file_name": "empty.png", "width": 20, "height": 20},
        ],
        "categories": [{"id": 5, "name": "teddy_bear"}],
    }


def opened(folder, data, **how):
    (folder / "a.json").write_text(
        data if isinstance(data, str) else json.dumps(data, indent=1), **how
    )
    return Coco(folder / "a.json", folder)


@pytest.mark.parametrize("how", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_a_small_file(data, tmp_path, how):
    (scene,) = coco = opened(tmp_path, data, **how)
    assert coco.empty == 1
    assert scene.boxes == {"teddy bear": [(0.25, 0.25, 0.75, 1)]}
    assert scene.crowds == {"teddy bear": [(0, 0, 0.1, 0.1)]}
    assert scene.image().shape == (3, 20, 40)


def test_the_real_file_reads_as_in_pycocotools(shared):
    file = shared / "coco/instances_val2017.json"
    coco, reference = Coco(file, shared / "coco/val2017"), COCO(file)
    assert (len(coco), coco.empty) == (48, 2)
    ours = sorted(
        (scene.file.name, label, crowd, *np.multiply(box, scene.size * 2).round(1))
        for scene in coco
        for crowd, group in enumerate((scene.boxes, scene.crowds))
        for label, boxes in group.items()
        for box in boxes
    )
    theirs = sorted(
        (
            reference.imgs[a["image_id"]]["file_name"],
            reference.cats[a["category_id"]]["name"],
            a["iscrowd"],
            *np.round([x, y, x + w, y + h], 1),
        )
        for a in reference.anns.values()
        for x, y, w, h in [a["bbox"]]
    )
    assert [row[:3] for row in ours] == [row[:3] for row in theirs]
    np.testing.assert_allclose([row[3:] for row in ours], [row[3:] for row in theirs], atol=0.11)


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, r"annotation 71 has the bbox \[1, 2, 3\]"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "annotation 71 has the bbox"),
        ("annotations", {"bbox": [1, 2, "3", 4]}, "annotation 71 has the bbox"),
        ("annotations", {"bbox": [1, 2, np.nan, 4]}, "at entry 1 of annotations, id 71"),
        ("annotations", {"bbox": None}, "annotation 71 has the bbox 'None'"),
        ("annotations", {"bbox": [50, 2, 3, 4]}, "annotation 71 .* outside its image"),
        ("annotations", {"image_id": 9}, "annotation 71 names the image 9"),
        ("annotations", {"category_id": 9}, "annotation 71 names the category 9"),
        ("images", {"file_name": "gone.jpg"}, "image 1 names .*gone.jpg, which is missing"),
        ("images", {"width": 0}, "image 1 has the size"),
        ("images", {"id": 2}, "image 2 is listed twice"),
        ("categories", {"name": " "}, "category 5 has an empty name"),
    ],
)
def test_a_malformed_record_is_named(data, tmp_path, section, change, message):
    data[section][0] |= change
    with pytest.raises(BentwoodError, match=message):
        opened(tmp_path, data)


def test_other_files_are_refused(data, tmp_path):
    for text, message in [(json.dumps(data)[:-9], "not UTF-8 JSON"), ("[]", "has no categories")]:
        with pytest.raises(BentwoodError, match=message):
            opened(tmp_path, text)
    with pytest.raises(BentwoodError, match="not UTF-8 JSON"):
        opened(tmp_path, data, encoding="utf-16")


def test_boxes_may_be_drawn_on_the_stored_or_the_upright_picture(data, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for stored in [(40, 20), (20, 40)]:
        Image.new("RGB", stored).save(tmp_path / "grey.png", exif=exif)
        assert opened(tmp_path, data)[0].image().shape == (3, 20, 40)
    Image.new("RGB", (40, 40)).save(tmp_path / "grey.png")
    with pytest.raises(BentwoodError, match=r"grey\.png is not in the shape"):
        opened(tmp_path, data)[0].image()


def test_every_label_is_in_a_prompt_that_fits():
    tokenizer, labels = small_tokenizer(20), ["red cat", "apple", "traffic light", "hot dog", "car"]
    made, clip = captions(tokenizer, labels), Segment(tokenizer, 20)
    assert made[0].text == "a red cat and an apple"
    assert [label for caption in made for label in caption.labels] == labels
    for caption in made:
        ids = np.array(tokenizer(caption.text).input_ids)
        assert len(ids) <= 20
        assert [tokenizer.decode(ids[own]) for own in caption.positions([clip])] == caption.labels
        assert [tokenizer.decode(ids[own]) for own in caption.positions([clip], nouns=True)] == [
            x.split()[-1] for x in caption.labels
        ]
    with pytest.raises(BentwoodError, match=r"'xxx.* is longer"):
        captions(tokenizer, ["x" * 30])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"iscrowd": 1}, "is a crowd"),
        ({"bbox": [0.25, 0.25, 0.5, 0.75]}, "from 0 to 1"),
        ({"bbox": [10, 5, 0, 0]}, "a pixel wide or less"),
    ],
)
def test_boxes_that_teach_nothing_are_refused(data, tmp_path, change, message):
    data["annotations"][0] |= change
    with refused(message):
        opened(tmp_path, data)
