"""`bentwood bend`, as a user runs it."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bentwood import load_bend, load_generator, load_pipeline
from bentwood.hosts.diffusers.parts import image_model
from bentwood.media.images import image_settings
from tests.fixtures.inputs import ROOT, pixels

OWN = ["--factory", f"{ROOT}/tests/fixtures/small.py:generator", "--device", "cpu"]
BUILTIN = ["--generator", "builtin", "--device", "cpu"]


def test_layers(cli):
    lines, _ = cli("bend", "layers", *BUILTIN)
    assert "layers.3.0 Sequential 32 x 64 x 64 (default)" in [" ".join(x.split()) for x in lines]
    (line,), _ = cli("bend", "layers", *OWN, "--json")
    assert [layer["name"] for layer in json.loads(line) if layer["default"]] == ["main.9"]
    (file,), _ = cli("bend", "layers", *OWN, "--draw", "main.4")
    assert image_settings(file)["layer"] == "main.4"
    assert pixels(file).shape[1] > 12 * 64


def test_train_then_render(cli, clip, generator):
    Image.new("RGB", (40, 20), "red").save("red.png")
    prompts = ["../a cat::2", "--image", "red.png::0.5", "--negative", "a dog"]
    command = ["bend", "train", *prompts, *OWN, "--critic", clip, "--steps", 4]
    (file, preview), said = cli(*command)
    assert Path(file).parent == Path(preview).parent == Path("out")
    assert "about" in said
    bend = load_bend(file)
    assert [target["weight"] for target in bend.stages[0].recipe["targets"]] == [2, 0.5, -0.5]
    assert "already has 4 of 4" in cli(*command)[1]
    assert cli(*command, "--seed", 1)[0][0] != file

    assert "--factory" in cli("bend", "render", file, code=1)[1]
    assert "another generator" in cli("bend", "render", file, *BUILTIN, code=1)[1]
    options = ["--seed", 5, "--count", 1, "--sweep", 3, "--strength", 4, "--singles"]
    *singles, _ = cli("bend", "render", file, *OWN, *options)[0]
    for single, strength in zip(singles, (0, 2, 4), strict=True):
        assert image_settings(single)["strength"] == strength
        with bend.attach(generator, strength):
            assert np.array_equal(pixels(single), generator.images([5])[0])


def test_each_option_changes_the_sheet(cli):
    Image.linear_gradient("L").save("mask.png")
    changes = ["", "--layer main.4", "--op shift=0.25,0.5", "--seed 1", "--count 3", "--sweep 1"]
    changes += ["--strength 0.5", "--channels 0-2,5", "--mask mask.png"]
    files = [cli("bend", "render", "--op", "rotate=30", *OWN, *c.split())[0][0] for c in changes]
    assert len({pixels(file).tobytes() for file in files}) == len(changes)


def test_a_saved_chain_remakes_its_picture_on_its_own_generator(cli):
    options = ["--count", 1, "--sweep", 1, "--singles"]
    chain = ["builtin:glass", "--op", "erode", "--channels", "0-31", "--strength", 0.5]
    first = cli("bend", "render", *chain, *options, "--save", "mine.safetensors")[0][0]
    again = cli("bend", "render", "mine.safetensors", *options)[0][0]
    assert np.array_equal(pixels(first), pixels(again))
    assert not np.array_equal(pixels(first), load_generator("builtin").images([0])[0])


def test_a_diffusion_model_loads_as_in_generate(cli):
    words = ["builtin:scene-glass", "--steps=2", "--count=1", "--sweep=1", "--singles"]
    file, _ = cli("bend", "render", *words, "--lora=builtin:ada:2", "--scheduler=euler")[0]
    pipe = load_pipeline("builtin", loras=["builtin:ada:2"], scheduler="euler")
    decoder = image_model(pipe, None, num_inference_steps=2)
    with load_bend(words[0]).attach(decoder):
        assert np.array_equal(pixels(file), decoder.images([0])[0])
    assert image_settings(file)["loras"] == ["builtin:ada:2"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train", "Say what"),
        ("train cat::heavy", "not a weight"),
        ("train cat --generator builtin --factory a.py:b", "one of"),
        ("train --image absent.png --generator builtin", "Cannot read the image"),
        ("layers --factory absent.py:make", "failed"),
        ("layers --factory os:getcwd", "returned a str"),
        ("layers --generator absent.pt", "does not exist"),
        ("layers --seed 3", "--draw"),
        ("layers --model builtin --vae absent.safetensors", "VAE absent.safetensors"),
        ("train cat --model builtin --base other", "needs no base"),
        ("train cat --model builtin --model-dtype fp7", "fp7"),
        ("animate builtin:glass --lora builtin:ada", "go with --model"),
        ("render", "Say what"),
        ("render builtin:glass --layer layers.1.0", "--op"),
        ("render --op rotate=left", "not an operation"),
        ("render builtin:glass --channels 9-3", "not a list"),
        ("render builtin:glass --count 100000", "1 to 1024"),
    ],
)
def test_bad_input_gets_one_line(cli, words, message):
    printed, said = cli("bend", *words.split(), code=1)
    assert not printed
    assert message in said.splitlines()[-1]
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_killed_run_resumes_to_the_same_bend(cli, clip, tmp_path, stop, code):
    words = ["bend", "train", "a cat", *OWN, "--critic", clip, "--steps", "150", "--out"]
    file = tmp_path / "stopped.safetensors"
    script = "import signal; signal.signal(2, signal.default_int_handler); "
    script += "from bentwood.cli.app import main; main()"
    with subprocess.Popen([sys.executable, "-c", script, *words, file], cwd=ROOT) as process:
        while process.poll() is None and not file.exists():
            time.sleep(0.02)
        process.send_signal(stop)
    assert process.returncode == code
    assert 0 < load_bend(file).stages[0].recipe["done"] < 150
    cli(*words, file)
    cli(*words, "whole.safetensors")
    assert load_bend(file).checksum == load_bend("whole.safetensors").checksum


@pytest.mark.slow
def test_playing_a_gans_bend_and_the_study_need_no_diffusers(tmp_path):
    words = ["bend", "render", "builtin:glass", "--count=1", "--sweep=1", f"--out={tmp_path}"]
    code = f"import sys; from bentwood.cli.app import run; assert run({words}) == 0; "
    code += "assert not {'scipy', 'huggingface_hub.hf_api'} & set(sys.modules); "
    code += "import bentwood.workflows.animate, bentwood.evaluation.study.server; "
    code += "assert 'diffusers' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
