"""bentwood as it is installed, away from its checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fixtures.inputs import ROOT

OFFLINE = """
import sys

def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        sys.exit(f"The demo used the network: {args}")

sys.addaudithook(refuse)
"""


def call(*words, **options):
    return subprocess.run(
        list(map(str, words)), check=True, capture_output=True, text=True, **options
    ).stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_offline_and_writes_only_its_sheets(source, tmp_path):
    clone, site, desk = (tmp_path / name for name in ("clone", "site", "desk"))
    shutil.copytree(ROOT / "src", clone / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    pip = sys.executable, "-m", "pip"
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = "git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@localhost"
        for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
            call(*git, *words)
        package = f"git+{clone.as_uri()}"
    call(*pip, "install", "--no-deps", "--target", site, package)
    shutil.rmtree(clone)
    (site / "sitecustomize.py").write_text(OFFLINE)
    desk.mkdir()

    env = {"PATH": os.environ["PATH"], "PYTHONPATH": site, "PYTHONDONTWRITEBYTECODE": "1"}
    options = {"cwd": desk, "env": env | {"HOME": desk, "TMPDIR": desk}}
    where = call(sys.executable, "-c", "import bentwood; print(bentwood.__file__)", **options)
    assert Path(where.strip()).is_relative_to(site)
    assert (site / "bentwood/studio/web/page.css").is_file()
    before = set(tmp_path.rglob("*"))
    sheets = call(site / "bin/bentwood", "demo", "--out", "sheets", **options).split()
    assert len(sheets) == 4
    assert set(tmp_path.rglob("*")) - before == {desk / name for name in ("sheets", *sheets)}


def test_a_missing_extra_names_its_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    assert "pip install 'bentwood[studio]'" in cli("studio", code=1)[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["generate", "a cat, " * 1500], "10,000"),
        (["generate", "a cat", "--negative", "a cat, " * 1500], "10,000"),
        (
            [
                "generate",
                " and ".join(
                    f"a {c} {t}"
                    for c in ("red", "blue", "green")
                    for t in "cat dog car pear bear apple".split()
                ),
            ],
            "at most 16",
        ),
        (["generate", "a cat", "--size", "4104"], "4096"),
        (["generate", "a cat", "--steps", "1000"], "999"),
        (["generate", "a cat", "--count", "1000001"], "1,000,000"),
        (["bend", "train", "moss " * 2001], "10,000"),
        (["bend", "train", "moss", "--model", "builtin", "--size", "4104"], "4096"),
        (["eval", "--size", "4104"], "4096"),
    ],
    ids=lambda value: " ".join(value)[:40],
)
def test_input_past_a_limit_is_refused_before_torch_is_needed(words, cause):
    code = "import atexit, sys; from bentwood.cli.app import main; "
    code += "atexit.register(lambda: print('torch' in sys.modules)); main()"
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "False\n")
    assert done.stderr.startswith("Error: ")
    assert cause in done.stderr
