"""bentwood as it is installed, away from its checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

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


def needed(requirements, extras=("",), found=None):
    """The installed distributions that these requirements bring, at any depth."""
    found = {} if found is None else found
    for each in map(Requirement, requirements or ()):
        applies = not each.marker or any(each.marker.evaluate({"extra": e}) for e in extras)
        if applies and (key := (each.name, *sorted(each.extras))) not in found:
            found[key] = metadata.distribution(each.name)
            needed(found[key].requires, ("", *each.extras), found)
    return found.values()


def bare_environment(folder):
    """A new one, with links to the declared dependencies alone, which are 6 GB to download."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for package in needed(declared):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
    return site


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_offline_and_writes_only_its_sheets(source, tmp_path):
    clone, home, desk = (tmp_path / name for name in ("clone", "venv", "desk"))
    shutil.copytree(ROOT / "src", clone / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    pip, python = (sys.executable, "-m", "pip"), home / "bin/python"
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = "git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@localhost"
        for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
            call(*git, *words)
        package = f"git+{clone.as_uri()}"
    site = bare_environment(home)
    install = *pip, "--python", python, "install", "--quiet", package
    unset = {"env": os.environ | {"PYTHONPATH": ""}}
    # An upgrade would delete the linked files, so first see that pip plans none.
    plan = json.loads(call(*install, "--dry-run", "--report=-", **unset))
    assert [each["metadata"]["name"] for each in plan["install"]] == ["bentwood"]
    call(*install, **unset)
    shutil.rmtree(clone)
    (site / "sitecustomize.py").write_text(OFFLINE)
    desk.mkdir()

    env = {"PATH": os.environ["PATH"], "PYTHONDONTWRITEBYTECODE": "1"}
    options = {"cwd": desk, "env": env | {"HOME": desk, "TMPDIR": desk}}
    probe = "import bentwood, sitecustomize; print(bentwood.__file__, sitecustomize.__file__)"
    assert all(Path(f).is_relative_to(site) for f in call(python, "-c", probe, **options).split())
    assert not list(site.glob("gradio*"))
    assert (site / "bentwood/studio/web/page.css").is_file()
    before = set(tmp_path.rglob("*"))
    sheets = call(home / "bin/bentwood", "demo", "--out", "sheets", **options).split()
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
