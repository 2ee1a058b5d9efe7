"""`bentwood shell`, and how a command's process ends."""

import gc
import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.fixtures.inputs import pixels

FACTORY = """
import atexit, sys, zipfile
from tests.fixtures.small import generator

log = open("log.txt", "w")
log.write("never closed")
archive = zipfile.ZipFile("log.zip", "w")
archive.writestr("a", "never closed")
sys.kept = log
atexit.register(print, "handled")
"""


@pytest.fixture
def shell(cli, monkeypatch):
    """The tests' own heap is large, and is not the shell's to collect or freeze."""
    monkeypatch.setattr(gc, "collect", int)
    monkeypatch.setattr(gc, "freeze", int)

    def call(*lines, typed=False, code=0):
        monkeypatch.setattr(sys, "stdin", stream := io.StringIO("\n".join(lines)))
        stream.isatty = lambda: typed
        return cli("shell", code=code)

    return call


def test_a_line_gives_what_its_command_gives(shell, cli):
    words = "generate", "a cat and a cat", "--model=builtin", "--steps=2", "--box=cat#2=0,0,.5,1"
    line = f"bentwood generate '{words[1]}' {' '.join(words[2:])} --out 'my folder'"
    (file, noun), _ = shell("\ufeff# it's a comment", "", line + "\r", "parse pear", "exit", "no")
    assert noun == "pear: pear"
    assert file.startswith("my folder")
    assert np.array_equal(pixels(file), pixels(cli(*words)[0][0]))


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [("generate", 1, "Say what"), ("paint", 2, "No such command"), ("parse 'a", 2, "open quote")],
)
def test_a_failure_ends_a_script_but_not_a_persons_turn(shell, line, code, cause):
    printed, said = shell(line, "parse pear", code=code)
    assert not printed
    assert cause in said
    printed, said = shell(line, "parse pear", typed=True)
    assert "pear: pear" in printed[0]
    assert cause in said


@pytest.mark.slow
def test_the_process_ends_quietly_with_its_status_and_loses_nothing(tmp_path, request):
    root = f"import sys; sys.path.append({str(request.config.rootpath)!r})"
    (tmp_path / "mine.py").write_text(root + FACTORY)
    lines = "bend layers --factory mine.py:generator", "bend layers --model builtin", "paint"
    command, given = [sys.executable, "-m", "bentwood", "shell"], "\n".join(lines)
    done = subprocess.run(command, input=given, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stdout.endswith("handled\n")
    assert "No such command" in done.stderr.splitlines()[-1]
    assert (tmp_path / "log.txt").read_text() == "never closed"
    assert zipfile.Path(tmp_path / "log.zip", "a").read_text() == "never closed"
