"""The commands, as a user runs them."""

import json
import signal
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict
from torch.nn import functional as F

from bentwood import bend_picture, train_bend
from bentwood.media.images import image_settings
from bentwood.workflows.generate import generate_image
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures.inputs import PHOTO, pixels
from tests.fixtures.launching import ONE, launch
from tests.fixtures.probes import refused
from tests.fixtures.small import redness
from tests.fixtures.tiny import PROMPT

QUICK = ["--model", "builtin", "--steps", "4"]
PROMPTS = [f"a red cat and a blue {thing}" for thing in ("dog", "pear", "car", "bear", "truck")]


def contents(folder):
    return {file.name: pixels(file).tobytes() for file in folder.glob("*.png")}


def test_parse(cli):
    assert cli("parse", "a [red] cat and two dogs")[0] == ["cat: red cat", "dogs: dogs"]
    (line,), said = cli("parse", "a (red:1.2) cat", "--json")
    assert json.loads(line)[0]["spans"] == [[3, 6], [12, 15]]
    assert "not applied" not in said


def test_help_does_not_import_torch():
    code = "import sys, bentwood.cli.app; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_picture_carries_the_settings_that_remake_it(cli, builtin):
    options = "--seed 3 --size 96x64 --scale 4 --negative pear --strength 0.8 --device cpu".split()
    (file,), _ = cli("generate", PROMPT, *QUICK, *options, "--box", "cat=0,0,0.5,1")
    settings = image_settings(file)
    assert pixels(file).shape == (64, 96, 3)
    assert np.array_equal(generate_image(builtin, GenerationSettings(**settings))[0], pixels(file))


@pytest.mark.slow
def test_each_option_changes_the_picture(cli):
    options = [
        [],
        ["--seed", 1],
        ["--negative", "a red cat"],
        ["--scale", 6],
        ["--steps", 5],
        ["--scheduler", "euler-a"],
        ["--dtype", "bf16"],
        ["--strength", 0.5],
        ["--preset", "paper"],
        ["--object", "red", "--object", "blue"],
        ["--box", "dog=0,0,0.5,0.5"],
    ]
    files = [cli("generate", PROMPT, *QUICK, *option)[0][0] for option in options]
    assert len({pixels(file).tobytes() for file in files}) == len(options)


def test_compare_and_explain(cli, builtin):
    (guided, plain, pair, figure), _ = cli("generate", PROMPT, *QUICK, "--compare", "--explain")
    stock = generate_image(
        builtin, GenerationSettings(PROMPT, model="builtin", steps=4, strength=0)
    )[0]
    assert np.array_equal(pixels(plain), stock)
    assert not np.array_equal(pixels(plain), pixels(guided))
    assert image_settings(plain)["strength"] == 0
    assert pixels(pair).shape[1] > 2 * 64
    assert (pixels(figure) == (60, 230, 255)).all(-1).any()  # boxes are drawn


def test_count_uses_consecutive_seeds_and_keeps_what_is_there(cli, tmp_path):
    (one,), _ = cli("generate", PROMPT, *QUICK, "--seed", 6)
    written = (tmp_path / one).stat().st_mtime_ns
    files, said = cli("generate", PROMPT, *QUICK, "--seed", 5, "--count", 2)
    assert [image_settings(file)["seed"] for file in files] == [5, 6]
    assert (tmp_path / files[1]).stat().st_mtime_ns == written
    assert "1 of 2 were already there" in said


def test_it_says_what_it_does_not_do(cli):
    _, said = cli("generate", "a (red:1.3) zebra <lora:x:1>", *QUICK, "--explain")
    for words in ("<lora:...> tags", "knows only", "one object"):
        assert words in said
    assert "Weights such as" not in said


def test_a_prompt_cannot_name_a_path(cli, tmp_path):
    (file,), _ = cli("generate", "../../$(cat) " + "猫" * 200, *QUICK)
    assert (tmp_path / file).parent == tmp_path / "out"


def test_a_users_file_is_never_replaced(cli, tmp_path):
    (file,), _ = cli("generate", PROMPT, *QUICK)
    for command, name in ((["generate", PROMPT, *QUICK], file), (["demo"], "out/guidance.png")):
        (tmp_path / name).write_text("mine")
        assert "did not make it" in cli(*command, code=1)[1]
        assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "PROMPT or --prompts"),
        (["--prompts", "none.txt"], "No such file"),
        ([PROMPT, "--model", "./none"], "does not exist"),
        ([PROMPT, "--model", "."], "Cannot load the model"),
        ([PROMPT, "--size", "big"], "not a size"),
        ([PROMPT, "--size", "100"], "side of 100"),
        ([PROMPT, "--size", "80000"], "up to 4096"),
        ([PROMPT, "--steps", "0"], "0 steps"),
        ([PROMPT, "--count", "0"], "0 images"),
        ([PROMPT, "--seed", "-1"], "seed"),
        ([PROMPT, "--box", "cat=1,2"], "not a box"),
        ([PROMPT, "--box", "cow=0,0,1,1"], "not among"),
        ([PROMPT, "--object", "cow"], "not in"),
        ([PROMPT, "--scheduler", "fast"], "no scheduler"),
        ([PROMPT, "--dtype", "int8"], "no dtype"),
        ([PROMPT, "--device", "abacus"], "not usable"),
        ([PROMPT, "--device", "cpu", "--offload"], "Offload"),
        ([PROMPT, "--offload-mode", "disk"], "no offload mode"),
        ([PROMPT, "--clip-skip", "0"], "clip skip is 0"),
        ([PROMPT, "--image", "none.png"], "Cannot read the image"),
        ([PROMPT, "--denoise", "0.5"], "add --image"),
        ([PROMPT, "--hires", "nan"], "hires factor"),
        ([PROMPT, "--hires", "2", "--hires-denoise", "0"], "denoise of 0"),
        ([PROMPT, "--hires", "4", "--size", "2048"], "stay within 4096"),
        ([PROMPT, "--lora", "./none.safetensors"], "LoRA"),
        ([PROMPT, "--out", "/dev/null/x"], "Cannot write"),
    ],
    ids=str,
)
def test_errors_are_one_line(cli, args, cause):
    _, said = cli("generate", *QUICK, *args, code=1)
    assert cause in said
    assert said.count("\n") == 1


@pytest.fixture
def batch(cli, tmp_path):
    """A prompt file's arguments, and the pictures that one whole run makes of it."""
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    args = ["generate", "--prompts", "prompts.txt", "--model", "builtin", "--device", "cpu"]
    whole = subprocess.run([sys.executable, "-m", "bentwood", *args, "--out", "whole"], env=ONE)
    assert whole.returncode == 0
    return args, contents(tmp_path / "whole")


@pytest.mark.slow
def test_a_killed_run_resumes(batch, tmp_path):
    args, whole = batch
    command = [sys.executable, "-m", "bentwood", *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ONE) as process:
        first = tmp_path / process.stdout.readline().strip()
        process.send_signal(signal.SIGKILL)
    written = first.stat().st_mtime_ns
    assert len(contents(tmp_path / "out")) < len(PROMPTS)
    subprocess.run(command, check=True, env=ONE)
    assert contents(tmp_path / "out") == whole
    assert first.stat().st_mtime_ns == written


@pytest.mark.slow
def test_two_processes_share_the_work(batch, tmp_path):
    args, whole = batch
    printed = launch(2, *args)
    assert printed.count(".png") == len(PROMPTS)  # none was made twice
    assert contents(tmp_path / "out") == whole


@pytest.mark.slow
def test_demo(cli, tmp_path):
    (file, bent, objects, loras), _ = cli("demo", "--out", "shown")
    assert {path.name for path in tmp_path.rglob("*")} == {
        "shown",
        "guidance.png",
        "bending.png",
        "objects.png",
        "loras.png",
    }
    assert len(image_settings(loras)["demo"][0]["object_loras"]) == 2
    assert len(image_settings(objects)["demo"][3]["bends"]) == 2
    assert len(image_settings(bent)["bends"]) == 3
    assert len(image_settings(file)["demo"]) >= 4


def test_seeds_whose_short_digests_collide_get_their_own_images(cli):
    seeds = [97827, 179213]
    files = [cli("generate", PROMPT, "--model=builtin", "--seed", seed)[0][0] for seed in seeds]
    assert [image_settings(file)["seed"] for file in files] == seeds


@pytest.mark.parametrize("most_hashed", [2**28, 0])
def test_a_model_or_lora_that_changes_in_place_gives_a_new_image(
    cli, pipe, most_hashed, monkeypatch
):
    def generated():
        files, said = cli(
            "generate", PROMPT, "--model=.", "--lora=a.safetensors:0.9", "--steps=2", "--size=16"
        )
        return pixels(files[0]).tobytes(), "already there" in said

    def save_lora():
        tuned = deepcopy(pipe.unet)
        tuned.add_adapter(LoraConfig(r=2, target_modules=["to_v"], init_lora_weights=False))
        pipe.save_lora_weights(".", get_peft_model_state_dict(tuned), weight_name="a.safetensors")

    def save_model():
        pipe.unet.conv_out.bias.data += 0.5
        pipe.save_pretrained(".")

    monkeypatch.setattr("bentwood.workflows.weights.MOST_HASHED", most_hashed)
    save_lora()
    images = set()
    for change in (save_model, save_lora, save_model):
        change()
        image, kept = generated()
        assert (kept, generated()) == (False, (image, True))
        images.add(image)
    assert len(images) == 3


def test_running_out_of_memory_is_one_line(cli, builtin, generator, monkeypatch):
    def huge(*_, **__):
        return torch.empty(2**46)

    monkeypatch.setattr(F, "conv2d", huge)
    monkeypatch.setattr(F, "conv_transpose2d", huge)
    for work in (
        lambda: generator.images([0]),
        lambda: train_bend(generator, redness),
        lambda: bend_picture(builtin, "builtin:scene-glass", PHOTO),
    ):
        with refused("Memory ran out"):
            work()
    _, said = cli("generate", PROMPT, *QUICK, code=1)
    assert (said.count("\n"), "Memory ran out" in said) == (1, True)
