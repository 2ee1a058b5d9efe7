"""Training, keeping, using and measuring a detector."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig
from PIL import Image

from benchmarks.quality import cases, images_of, verdicts
from bentwood import BentwoodError, Settings, guide, load_detector, train_detector
from bentwood.detection.boxes import iou
from bentwood.detection.files import checksum, save_detector
from bentwood.evaluation.detectors import WATCHING, precisions
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.identity import pipeline_digest
from bentwood.media.images import image_settings
from bentwood.models import WEIGHTS
from bentwood.training.detectors.coco import Coco
from bentwood.training.detectors.probe import CocoDataSet
from bentwood.training.detectors.training import Training
from recipes.detector import UNSEEN, write_coco
from tests.fixtures import tiny
from tests.fixtures.launching import launch
from tests.fixtures.probes import notes_on_the_prompt

SMALL = {"height": 16, "width": 24, "steps": 3}


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("drawn"), 120, seed=101)


def passes(module):
    seen = []
    module.register_forward_hook(lambda *_: seen.append(1))
    return seen


def test_sd_is_read_at_the_papers_five_layers():
    with torch.device("meta"):
        pipe = tiny.sd()
        pipe.unet = type(pipe.unet)(sample_size=64)
    names = [name.split(".attentions")[0] for name in family_of(pipe).read_by_trained()]
    assert names == ["down_blocks.2"] * 2 + ["up_blocks.1"] * 3


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("make", [tiny.sd, tiny.sdxl, lambda: tiny.sd().to(torch.float16)])
def test_training_stops_the_denoiser_early_and_leaves_it_as_it_was(make, preset, drawn, tmp_path):
    pipe = make()
    stock, before, whole = tiny.run(pipe), pipeline_digest(pipe), passes(pipe.unet.conv_out)
    state = torch.get_rng_state()
    detector = train_detector(pipe, tmp_path / "d.safetensors", coco=drawn, preset=preset, **SMALL)
    assert not whole
    assert torch.equal(state, torch.get_rng_state())
    assert pipeline_digest(pipe) == before
    assert torch.equal(tiny.run(pipe), stock)
    assert checksum(load_detector(tmp_path / "d.safetensors")) == checksum(detector)
    detector.network.head.bias.data[0] += 5  # three steps make it sure of nothing
    with guide(pipe, detector=detector, preset=preset) as guidance:
        assert not torch.equal(tiny.run(pipe), stock)
    assert guidance.reports[0].guided
    assert not notes_on_the_prompt(guidance.reports[0])


def test_the_real_coco_files(shared, pipe, tmp_path, capsys):
    where = {"coco": shared / "coco/instances_val2017.json", "images": shared / "coco/val2017"}
    detector = train_detector(pipe, tmp_path / "d.safetensors", pictures=48, **where, **SMALL)
    assert "Skipping 2 images with no objects" in capsys.readouterr().err
    assert all(weight.isfinite().all() for weight in detector.network.state_dict().values())
    coco = Coco(*where.values())
    data = CocoDataSet(pipe, detector.reading, (16, 24), coco, 0)
    assert len(data.shard(0)) == sum(len(coco[index].boxes) for index in range(32))


def test_maps_are_computed_once_and_never_reused_for_another_model_or_image(pipe, drawn, tmp_path):
    folder, names = shutil.copytree(drawn.parent, tmp_path / "data"), iter(range(99))
    seen = passes(pipe.unet.conv_in)

    def computes(**options):
        seen.clear()
        train_detector(
            pipe, tmp_path / f"{next(names)}", coco=folder / drawn.name, **SMALL | options
        )
        return bool(seen)

    assert computes()
    assert not computes(steps=5)
    for part in (pipe.unet, pipe.text_encoder, pipe.vae):
        list(part.parameters())[3].data.view(-1)[1] += 1e-3
        assert computes()
    pipe.unet.add_adapter(LoraConfig(r=2, target_modules=["to_k"], init_lora_weights=False))
    assert computes()
    pipe.unet.set_adapters("default", 0.5)
    assert computes()
    Image.new("RGB", (64, 64)).save(folder / "3.png")
    assert computes()
    assert computes(width=16)
    assert not computes()


def test_a_stopped_run_resumes_to_the_same_detector(pipe, drawn, tmp_path, monkeypatch, capsys):
    options = SMALL | {"coco": drawn, "steps": 12}
    whole = train_detector(pipe, tmp_path / "whole/d.safetensors", **options)
    monkeypatch.setattr("bentwood.workflows.train_detector.SECONDS_BETWEEN_SAVES", -1)
    for kind, name, calls in [(CocoDataSet, "shard", 1), (Training, "_forward", 7)]:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            original, left = getattr(kind, name), iter(range(calls))

            def stopping(*args, original=original, left=left):
                if next(left, None) is None:
                    raise KeyboardInterrupt
                return original(*args)

            patch.setattr(kind, name, stopping)
            train_detector(pipe, tmp_path / "d.safetensors", **options)
    assert checksum(train_detector(pipe, tmp_path / "d.safetensors", **options)) == checksum(whole)
    assert "Resuming at step 7" in capsys.readouterr().err


def test_no_file_is_replaced(pipe, drawn, tmp_path):
    (out := tmp_path / "d.safetensors").write_text("mine")
    with pytest.raises(BentwoodError, match="is not a detector"):
        train_detector(pipe, out, coco=drawn, **SMALL)
    out.unlink()
    first = checksum(train_detector(pipe, out, coco=drawn, **SMALL))
    assert checksum(train_detector(pipe, out, coco=drawn, **SMALL)) == first
    with pytest.raises(BentwoodError, match="differs in seed"):
        train_detector(pipe, out, coco=drawn, seed=1, **SMALL)


def test_other_layers_are_refused_and_other_weights_noted(pipe, drawn, tmp_path):
    with pytest.raises(BentwoodError, match=r"trained for builtin: it reads down_blocks\.0"):
        guide(pipe, detector="builtin")
    detector = train_detector(pipe, tmp_path / "d.safetensors", coco=drawn, **SMALL)
    with pytest.raises(BentwoodError, match=r"had .*\[1, 2, 16, 16\], and has \[1, 4, 16, 16\]"):
        guide(tiny.sd(attention_head_dim=4), detector=detector)
    pipe.unet.conv_in.weight.data *= 2
    with guide(pipe, detector=detector) as guidance:
        tiny.run(pipe)
    assert "weights differ" in guidance.reports[0].notes[0]


def test_bad_files(tmp_path):
    save_detector(load_detector("builtin"), file := tmp_path / "d.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"\x55")
    wrong = {
        file: "damaged",
        WEIGHTS / "bend-moss.safetensors": "not a bentwood detector",
        3: "int",
    }
    for source, message in wrong.items():
        with pytest.raises(BentwoodError, match=message):
            load_detector(source)


def test_the_shipped_detector_finds_seen_and_unseen_nouns(builtin, drawn):
    detectors = {"shipped": load_detector("builtin")}
    found = precisions(builtin, detectors, list(Coco(drawn, drawn.parent)), (64, 64), [600])
    precision = found["shipped"][600]
    assert precision.map50 > max(0.85, found["untrained"][600].map50)
    assert np.mean([ap for x, ap in precision.by_label.items() if x.endswith(UNSEEN)]) > 0.85


def test_a_mixed_batch_matches_single_runs_on_another_aspect(builtin):
    prompts = ["a red cat, a white dog and a green apple", "a blue car", tiny.PROMPT]
    options = {"height": 64, "width": 96, "num_inference_steps": 8}
    stock = tiny.run(builtin, prompts, (0, 1, 2), **options)
    with guide(builtin, detector="builtin", preset=WATCHING):
        assert torch.equal(tiny.run(builtin, prompts, (0, 1, 2), **options), stock)
    with guide(builtin, detector="builtin") as guidance:
        batch = tiny.run(builtin, prompts, (0, 1, 2), **options)
        alone = tiny.run(builtin, prompts[2], (2,), **options)
    assert torch.equal(batch[1], stock[1])
    torch.testing.assert_close(batch[2:], alone, atol=0.01, rtol=0)
    assert guidance.reports[0].masks.shape == (2, 16, 24)
    assert all(guidance.reports[0].boxes)


@pytest.mark.slow
def test_self_training_learns_the_late_boxes(builtin, tmp_path):
    prompts = [case.prompt for case in cases(16, 2, seed=3)]
    options = {"steps": 150, "pictures": 16, "num_inference_steps": 10, "guidance_scale": 3}
    detector = train_detector(builtin, tmp_path / "d.safetensors", prompts=prompts, **options)
    boxes = []
    for used in (None, detector):
        with guide(builtin, detector=used, preset=WATCHING) as guidance:
            tiny.run(builtin, height=64, width=64, num_inference_steps=10, guidance_scale=3)
        boxes.append([own[0] for own in guidance.reports[0].boxes])
    assert iou(*boxes).min() > 0.5
    with pytest.raises(BentwoodError, match="No prompt has two objects"):
        train_detector(builtin, tmp_path / "e.safetensors", prompts=["a cat"])


def test_the_commands(cli, drawn):
    data = "--model", "builtin", "--coco", drawn, "--images", drawn.parent
    assert cli("detector", "train", *data, "--steps", 2, "--out", "$a$.st")[0] == ["$a$.st"]
    both = "--detector", "$a$.st", "--detector", "builtin"
    small = "--count", 8, "--runs", 2, "--sampling-steps", 4
    lines, _ = cli("detector", "eval", *data, *both, *small)
    assert lines[1].split() == ["noise", "untrained", "$a$.st", "builtin"]
    figures = json.loads(Path(lines[-1]).read_text())
    clean = {name: own["0"]["map50"] for name, own in figures["precision"].items()}
    assert clean["builtin"] > 0.9 > 0.5 > clean["$a$.st"]
    curve = list(figures["overlap"]["builtin"].values())
    assert curve[0] < curve[-1] == 1
    assert image_settings(Path(lines[-2]))["model"] == "builtin"

    files, _ = cli("generate", tiny.PROMPT, "--model", "builtin", "--detector", "builtin")
    assert image_settings(Path(files[0]))["detector_checksum"] == checksum(load_detector("builtin"))
    assert "go together" in cli("detector", "train", "--coco", drawn, code=1)[1]
    assert "learn from" in cli("detector", "train", code=1)[1]


def test_eval_names_its_extra(cli, drawn, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools.coco", None)
    _, error = cli("detector", "eval", "--coco", drawn, "--images", drawn.parent, code=1)
    assert "bentwood[detector]" in error


@pytest.mark.slow
def test_two_processes_train_the_same_detector(drawn, tmp_path):
    args = "detector", "train", "--model=builtin", f"--coco={drawn}", f"--images={drawn.parent}"
    for processes in (1, 2):
        launch(processes, *args, "--steps=40", f"--out={tmp_path}/{processes}/d.safetensors")
    one, two = (load_detector(tmp_path / f"{n}/d.safetensors") for n in (1, 2))
    assert checksum(one) == checksum(two)


@pytest.mark.slow
def test_guidance_with_the_shipped_detector(builtin):
    for objects, floor in [(2, 0.9), (3, 0.85)]:
        todo = cases(100, objects, seed=100)
        before = verdicts(todo, images_of(builtin, todo, None))
        after = verdicts(todo, images_of(builtin, todo, Settings(), "builtin"))
        assert after[~before].mean() >= floor
        assert (before & ~after).mean() <= 0.02
