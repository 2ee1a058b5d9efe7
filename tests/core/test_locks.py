"""Two runs at once, with one result's name."""

import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from bentwood.core.files import claimed
from tests.fixtures.probes import refused

BUILTIN = "--model=builtin"
RUNS = {
    "bend": ["bend", "train", "moss", "--generator=builtin", "--steps=1", "--out=out.safetensors"],
    "detector": ["detector", "train", BUILTIN, "--prompts=p.txt", "--steps=1", "--out=out.st"],
    "animate": ["bend", "animate", "builtin:moss", "--seconds=0.1", "--out=out.gif"],
    "eval": ["eval", BUILTIN, "--prompts=p.txt", "--method=guided", "--steps=2", "--out=out"],
}
WORK = {  # what each does before its result is on disk
    "bend": "bentwood.workflows.train_bend._run",
    "detector": "bentwood.training.detectors.cache.Cache.fill",
    "animate": "bentwood.workflows.animate.write_video",
    "eval": "bentwood.evaluation.run.Run.run",
}


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_the_second_run_is_refused_and_the_first_ends_well(name, cli, clip, monkeypatch, tmp_path):
    Path("p.txt").write_text("a red cat and a blue dog")
    words, work = (
        RUNS[name] + ["--critic", clip] * (name in ("bend", "eval")),
        resolve_name(WORK[name]),
    )
    said = []

    def meanwhile(*args):
        monkeypatch.setattr(WORK[name], work)
        said.append(cli(*words, "--seed=1", code=1)[1])
        return work(*args)

    monkeypatch.setattr(WORK[name], meanwhile)
    assert Path(cli(*words)[0][-1]).exists()
    assert "Another run is writing" in said[0]
    assert not list(tmp_path.rglob("*.lock"))


def test_a_lock_holds_between_processes_and_ends_with_a_kill(tmp_path):
    code = "import pathlib; from bentwood.core.files import claimed\n"
    code += "with claimed(pathlib.Path('result')): input('held\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        assert process.stdout.readline() == b"held\n"
        with refused("Another run"), claimed(tmp_path / "result"):
            pass
        process.kill()
    with claimed(tmp_path / "result"):
        pass
