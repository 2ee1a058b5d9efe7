"""`generate --lora OBJECT=FILE`, and tags in prompts."""

import shutil

import numpy as np
import pytest
from PIL import Image

from bentwood.evaluation.metrics.judge import Judge
from bentwood.models import lora_file
from bentwood.prompts.lora_tags import owner_of, take_tags
from bentwood.prompts.parser import parse

GENERATE = "generate", "--model", "builtin"


@pytest.mark.parametrize(
    ("prompt", "owners"),
    [
        ("a woman <lora:a:0.8> and a man <lora:b>", ["woman", "man"]),
        ("<lora:a:1> red cat and a dog, <lora:style:.5>", ["cat", None]),
        (
            "<LORA:style:1> park BREAK a woman, red coat, <lora:a:1> BREAK <lyco:b:1>, a man",
            [None, "woman", "man"],
        ),
        ("a woman <lora:a:1>, red coat", [None]),
    ],
)
def test_a_tag_is_for_the_character_in_whose_part_it_stands(prompt, owners):
    text, tags = take_tags(prompt)
    assert "<" not in text
    found = [owner_of(text, tag.place, parse(text)) for tag in tags]
    assert [owner and owner.noun for owner in found] == owners


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "loras/people").mkdir(parents=True)
    shutil.copy(lora_file("builtin:ada"), tmp_path / "loras/people/Ada v1.2.safetensors")
    shutil.copy(lora_file("builtin:bo"), tmp_path / "loras/bo.safetensors")
    return tmp_path / "loras"


def test_options_and_tags_give_each_character_its_lora(cli, folder):
    loras = "--lora", "cat=builtin:ada", "--lora", f"dog={folder}/bo.safetensors:1.0"
    (by_option,), _ = cli(*GENERATE, "a red cat and a blue dog", *loras)
    assert Judge().read([Image.open(by_option)]) == [[("blue", "bear"), ("red", "tiger")]]
    tagged = "a red cat <lora:ada v1.2:1> and a blue dog <lora:bo>"
    (by_tag,), _ = cli(*GENERATE, tagged, "--lora-folder", folder)
    assert np.array_equal(Image.open(by_tag), Image.open(by_option))


@pytest.mark.slow
def test_a_tag_elsewhere_is_for_the_whole_of_its_own_image(cli, folder, tmp_path):
    (tmp_path / "p.txt").write_text("a red cat, <lora:people/ada v1.2:0.8>\na red cat\n")
    quick = *GENERATE, "--steps", 3
    files, _ = cli(*quick, "--prompts", "p.txt", "--lora-folder", folder)
    usual = [
        cli(*quick, *given)[0][0]
        for given in (["a red cat,", "--lora", "builtin:ada:0.8"], ["a red cat", "--out", "other"])
    ]
    for file, wanted in zip(files, usual, strict=True):
        assert np.abs(np.array(Image.open(file), int) - Image.open(wanted)).max() <= 1
    shutil.copy(lora_file("builtin:bo"), folder / "people/Ada v1.2.safetensors")
    again, _ = cli(*quick, "--prompts", "p.txt", "--lora-folder", folder)
    assert [a == b for a, b in zip(again, files, strict=True)] == [False, True]


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("a cat <lora:../bo:1> and a dog", "no LoRA named"),
        ("a cat <lora:bo:1:0.5> and a dog", "Cannot read"),
        ("a cat <lora:bo:1> <lora:ada v1.2:1> and a dog", "two LoRAs"),
    ],
)
def test_bad_tags(cli, folder, prompt, cause):
    assert cause in cli(*GENERATE, prompt, "--lora-folder", folder, code=1)[1]
